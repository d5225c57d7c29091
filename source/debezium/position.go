package debezium

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/jsonrow"
)

// sourceInfo has the members of an event's "source" that say where it is from.
type sourceInfo struct {
	connector, database, schema, table, snapshot string
	// changedAt is the source's ts_ms, and sentAt the envelope's.
	changedAt, sentAt string
	// Postgres's position.
	lsn, sequence, transaction string
	// MySQL's and MariaDB's.
	file, pos, row string
	// MongoDB's, with changedAt.
	ord string
}

const (
	postgres = "postgresql"
	mongo    = "mongodb"
)

// sourceMembers are those that a flattened row may have under their own names, after "__".
var sourceMembers = []string{"connector", "db", "schema", "table", "collection", "snapshot", "lsn", "sequence", "txId", "file", "pos", "row", "ord"}

func (s *sourceInfo) set(name string, v cell.Cell) error {
	switch name {
	case "connector":
		s.connector = v.Text
	case "db":
		s.database = v.Text
	case "schema":
		s.schema = v.Text
	case "table", "collection":
		s.table = v.Text
	case "snapshot":
		s.snapshot = v.Text
	case "ts_ms":
		s.changedAt = v.Text
	case "lsn":
		s.lsn = v.Text
	case "sequence":
		s.sequence = v.Text
	case "txId":
		s.transaction = v.Text
	case "file":
		s.file = v.Text
	case "pos":
		s.pos = v.Text
	case "row":
		s.row = v.Text
	case "ord":
		s.ord = v.Text
	}
	return nil
}

func (s *sourceInfo) isMongo() bool { return s.connector == mongo }

func (s *sourceInfo) isPostgres() bool {
	return s.connector == postgres || s.connector == "" && s.lsn != ""
}

// mayBePostgres is true unless the event says that it is from another database.
func (s *sourceInfo) mayBePostgres() bool {
	return s.connector == postgres || s.connector == "" && s.file == ""
}

// stopsAtMicros reports whether the database is known to have no time finer than a microsecond.
func (s *sourceInfo) stopsAtMicros() bool {
	return s.isPostgres() || s.connector == "mysql" || s.connector == "mariadb" || s.connector == "" && s.file != ""
}

func (s *sourceInfo) tableName() string {
	if within := cmp.Or(s.schema, s.database); within != "" && s.table != "" {
		return within + "." + s.table
	}
	return s.table
}

// startsSnapshot reports whether the event is the first row of its table in a snapshot.
func (s *sourceInfo) startsSnapshot() bool { return strings.HasPrefix(s.snapshot, "first") }

var errNoPosition = errors.New(`--source needs the event's position, and it has neither Postgres's "lsn", MySQL's "file" and "pos", nor MongoDB's "ord". ` +
	"Leave --source out, or for flattened rows have the transform add those fields (add.fields)")

// logPosition reads where an event lies in its source's log. For a snapshot's row that is where the snapshot was taken.
func (s *sourceInfo) logPosition() (p change.Position, err error) {
	number := func(s string) uint64 {
		n, bad := strconv.ParseUint(s, 10, 64)
		if bad != nil && s != "" {
			err = fmt.Errorf("%s is not a position in the source", text.Quote(s))
		}
		return n
	}
	commit, own, ok := parseSequence(s.sequence)
	if !ok {
		return p, fmt.Errorf("%s is not a sequence of two LSNs", text.Quote(s.sequence))
	}
	switch lsn := number(cmp.Or(s.lsn, own)); {
	case lsn != 0:
		p = change.Position{Commit: number(commit), Offset: lsn, Transaction: number(s.transaction)}
	case s.file != "" && s.pos != "":
		p = change.Position{Commit: number(s.file[strings.LastIndexByte(s.file, '.')+1:]), Offset: number(s.pos)}
	case s.ord != "" && s.ord != "-1" && s.changedAt != "":
		p = change.Position{Commit: number(s.changedAt) / 1000, Offset: number(s.ord)}
	case err == nil:
		err = errNoPosition
	}
	return p, err
}

// parseSequence reads a JSON array of the LSN of the last commit, and then the event's own. Either may be null, or in quotes.
func parseSequence(s string) (commit, own string, ok bool) {
	if s = strings.TrimSpace(s); s == "" || s == "null" {
		return "", "", true
	}
	lsns := make([]string, 0, 4)
	rest, err := jsonrow.Scan(s, func(_ string, v cell.Cell) error {
		if len(lsns) < 2 && !v.IsNull() && !jsonrow.IsNumber(v.Text) {
			return strconv.ErrSyntax
		}
		lsns = append(lsns, v.Text)
		return nil
	})
	lsns = append(lsns, "", "")
	return lsns[0], lsns[1], s[0] == '[' && err == nil && rest == ""
}

func millis(s string) uint64 {
	n, _ := strconv.ParseUint(s, 10, 64) // Zero means unknown.
	return n
}

// position numbers the next event of a stream, and reports whether the stream has had it before.
func (e *Event) position(state *State, opt *Options) (p change.Position, repeat bool, err error) {
	s := &e.source
	p, err = s.logPosition()
	hasLSN := s.lsn != "" || s.sequence != ""
	// Only a snapshot that is taken while the connector follows the log knows of a commit.
	blocking := e.op == "r" && hasLSN && p.Commit != 0 && p.Commit != p.Offset
	readAt := cmp.Or(millis(s.changedAt), millis(s.sentAt))
	switch {
	case s.snapshot == "incremental" || blocking || e.op == "r" && opt.Resnapshot == mergeRows:
		p = cmp.Or(state.counter.Last(), p)
		return change.Position{Commit: p.Commit, Offset: p.Offset, Transaction: p.Transaction, ReadAt: readAt, Flags: change.Reread}, false, nil
	case e.op == "r" && s.isMongo():
		p = change.Position{Commit: 1} // Its snapshots have no position, and come before every event.
	case err != nil:
		return p, false, err
	case e.op == "r" && hasLSN:
		p = change.Position{Commit: p.Offset}
	}
	if e.op == "r" {
		p.ReadAt, p.Flags = readAt, s.snapshotFlags(opt)
	} else {
		p.Time = millis(s.changedAt)
	}
	hash := xxh3.HashStringSeed(cmp.Or(e.after, e.before), uint64(e.op[0]))
	counter := state.counter
	p = counter.Next(p, func() uint64 { return hash })
	if repeat, err = state.history.Admit(p, xxh3.HashStringSeed(s.row+e.before, hash)); err == nil && !repeat {
		state.counter = counter
	}
	return p, repeat, err
}

func (s *sourceInfo) snapshotFlags(opt *Options) change.Flags {
	flags := change.Snapshot
	if s.startsSnapshot() {
		flags |= change.First
	} else if strings.HasPrefix(s.snapshot, "last") {
		flags |= change.Last
	}
	if opt.Resnapshot == replaceRows {
		flags |= change.Replaces
	}
	return flags
}
