package input

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/text"
)

// eventSource has the members of an event's "source" that say where it is from.
type eventSource struct {
	connector, database, schema, table, snapshot string
	// changedAt is the source's ts_ms, and sentAt the envelope's.
	changedAt, sentAt string
	// Postgres's place.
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

func (s *eventSource) set(name string, v cell) error {
	switch name {
	case "connector":
		s.connector = v.text
	case "db":
		s.database = v.text
	case "schema":
		s.schema = v.text
	case "table", "collection":
		s.table = v.text
	case "snapshot":
		s.snapshot = v.text
	case "ts_ms":
		s.changedAt = v.text
	case "lsn":
		s.lsn = v.text
	case "sequence":
		s.sequence = v.text
	case "txId":
		s.transaction = v.text
	case "file":
		s.file = v.text
	case "pos":
		s.pos = v.text
	case "row":
		s.row = v.text
	case "ord":
		s.ord = v.text
	}
	return nil
}

func (s *eventSource) isMongo() bool { return s.connector == mongo }

func (s *eventSource) isPostgres() bool {
	return s.connector == postgres || s.connector == "" && s.lsn != ""
}

// mayBePostgres is true unless the event says that it is from another database.
func (s *eventSource) mayBePostgres() bool {
	return s.connector == postgres || s.connector == "" && s.file == ""
}

// stopsAtMicros reports whether the database is known to have no time finer than a microsecond.
func (s *eventSource) stopsAtMicros() bool {
	return s.isPostgres() || s.connector == "mysql" || s.connector == "mariadb" || s.connector == "" && s.file != ""
}

func (s *eventSource) tableName() string {
	if within := cmp.Or(s.schema, s.database); within != "" && s.table != "" {
		return within + "." + s.table
	}
	return s.table
}

// startsSnapshot reports whether the event is the first row of its table in a snapshot.
func (s *eventSource) startsSnapshot() bool { return strings.HasPrefix(s.snapshot, "first") }

var errNoPosition = errors.New(`--source needs the event's position, and it has neither Postgres's "lsn", MySQL's "file" and "pos", nor MongoDB's "ord". ` +
	"Leave --source out, or for flattened rows have the transform add those fields (add.fields)")

// place reads where an event lies in its source's log. For a snapshot's row that is where the snapshot was taken.
func (s *eventSource) place() (p change.Position, err error) {
	number := func(s string) uint64 {
		n, bad := strconv.ParseUint(s, 10, 64)
		if bad != nil && s != "" {
			err = fmt.Errorf("%s is not a position in the source", text.Quote(s))
		}
		return n
	}
	// The sequence is the LSN of the last commit, and then the event's own.
	var sequence [2]json.Number
	if s.sequence != "" && json.Unmarshal([]byte(s.sequence), &sequence) != nil {
		return p, fmt.Errorf("%s is not a sequence of two LSNs", text.Quote(s.sequence))
	}
	switch lsn := number(cmp.Or(s.lsn, string(sequence[1]))); {
	case lsn != 0:
		p = change.Position{Commit: number(string(sequence[0])), Offset: lsn, Transaction: number(s.transaction)}
	case s.file != "" && s.pos != "":
		p = change.Position{Commit: number(s.file[strings.LastIndexByte(s.file, '.')+1:]), Offset: number(s.pos)}
	case s.ord != "" && s.ord != "-1" && s.changedAt != "":
		p = change.Position{Commit: number(s.changedAt) / 1000, Offset: number(s.ord)}
	case err == nil:
		err = errNoPosition
	}
	return p, err
}

func millis(s string) uint64 {
	n, _ := strconv.ParseUint(s, 10, 64) // Zero means unknown.
	return n
}

// position also reports whether the input has had the event before.
func (e *event) position(state *streamState, opt *Debezium) (p change.Position, repeat bool, err error) {
	s := &e.source
	p, err = s.place()
	hasLSN := s.lsn != "" || s.sequence != ""
	// Only a snapshot that is taken while the connector follows the log knows of a commit.
	blocking := e.op == "r" && hasLSN && p.Commit != 0 && p.Commit != p.Offset
	readAt := cmp.Or(millis(s.changedAt), millis(s.sentAt))
	switch {
	case s.snapshot == "incremental" || blocking || e.op == "r" && opt.Resnapshot == mergeRows:
		p = cmp.Or(state.counter.Last(), p)
		return change.Position{Commit: p.Commit, Offset: p.Offset, Transaction: p.Transaction, ReadAt: readAt, Flags: change.Reread}, false, nil
	case e.op == "r" && s.isMongo():
		p = change.Position{Commit: 1} // Its snapshots have no place, and come before every event.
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

func (s *eventSource) snapshotFlags(opt *Debezium) change.Flags {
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
