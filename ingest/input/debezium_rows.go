package input

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// An eventRow has a cell for each of the table's columns. The last is for its mark.
type eventRow struct {
	cells []cell
	mark  change.Mark
	raw   string
	line  int64
}

// eventRows turns events into the rows of a change stream.
type eventRows struct {
	*events
	decoder
	in      *Input
	plan    *plan
	header  []string
	matcher *conform.Matcher
	// targets caches where the columns of the schema targeted go.
	targets  map[string]target
	targeted *connectField
	current  eventRow
	queue    []eventRow
	// deleted waits for the next event, because a change of key is a delete and then an insert.
	deleted *eventRow
	encoded []byte
}

func (in *Input) openEventRows(f *file, p *plan) (rows, error) {
	r, err := in.openEvents(f)
	if err != nil {
		return nil, err
	}
	return &eventRows{
		events: r, decoder: newDecoder(r.opt, r.state.learned), in: in, plan: p, targets: map[string]target{},
		header: schema.Names(p.table), matcher: conform.NewMatcher(p.table[:len(p.table)-1]),
	}, nil
}

func (r *eventRows) names() []string { return r.header }
func (r *eventRows) number() int64   { return r.current.line }

func (r *eventRows) next() ([]cell, error) {
	for len(r.queue) == 0 {
		e, err := r.nextEvent()
		switch {
		case err == io.EOF && r.deleted != nil:
			r.release()
		case err == io.EOF:
			r.in.handOver(r.file, r.state)
			return nil, err
		case err != nil:
			return nil, err
		default:
			if err := r.add(&e); err != nil {
				return nil, err
			}
		}
	}
	r.current = r.queue[0]
	r.queue = slices.Delete(r.queue, 0, 1)
	r.encoded = r.current.mark.Append(r.encoded[:0])
	r.current.cells[len(r.header)-1] = cell{hex.EncodeToString(r.encoded), written}
	return r.current.cells, nil
}

func (r *eventRows) release() {
	if r.deleted != nil {
		r.queue, r.deleted = append(r.queue, *r.deleted), nil
	}
}

var errUnplacedSnapshot = errors.New("a snapshot begins after other events, and says nothing of the rows that were deleted in between. " +
	"Pass --source NAME with --resnapshot replace to empty the table first, or --resnapshot merge to keep its other rows")

func (r *eventRows) mark(e *event) (mark change.Mark, err error) {
	repeat := false
	if r.plan.changes.Placed {
		mark.Position, repeat, err = e.position(&r.state, r.opt)
	} else if r.state.sawRows && e.source.startsSnapshot() && r.opt.Resnapshot != mergeRows {
		err = errUnplacedSnapshot
	}
	if r.state.sawRows = e.op != "t"; repeat {
		mark.Check = change.Repeat
	}
	return mark, err
}

func (r *eventRows) add(e *event) (err error) {
	row := eventRow{cells: make([]cell, len(r.header)), raw: e.raw, line: e.line}
	if row.mark, err = r.mark(e); err != nil {
		return r.file.rowError(e.line, "", err)
	}
	lastDeleted, lastDeletedAt := r.state.lastDeleted, r.state.lastDeletedAt
	switch r.state.lastDeleted = ""; e.op {
	case "t":
		row.mark.Op = change.Truncate
		r.release()
		r.queue = append(r.queue, row)
		return nil
	case "d":
		old, err := r.deletion(e, e.before, row, change.MustMatch)
		if err != nil {
			return err
		}
		r.release()
		old.raw, r.deleted = strings.Clone(old.raw), old
		r.state.lastDeleted, r.state.lastDeletedAt = strings.Clone(e.before), strings.Clone(e.source.lsn)
		return nil
	case "c":
		if e.before = ""; lastDeletedAt == e.source.lsn {
			e.before = lastDeleted // It is the other half of a change of key.
		}
	}
	if err := r.fill(&row, e); err != nil {
		return err
	}
	var old *eventRow
	switch needsOld := e.op == "c" && row.mark.Verifies() && e.before != ""; {
	case needsOld && r.deleted != nil:
		old, r.deleted = r.deleted, nil
	case needsOld, e.op == "u" && e.before != "":
		// For an insert, the delete was in the file or the chunk before.
		if old, err = r.deletion(e, e.before, row, change.MayMatch); err != nil {
			return err
		}
	}
	r.release()
	r.replace(old, row, e.op == "c")
	return nil
}

// replace queues a row, and the deletion of the one that it was before, if any, as far as that is needed.
func (r *eventRows) replace(old *eventRow, row eventRow, wasDeleted bool) {
	if old == nil || !r.differInKey(old.cells, row.cells) {
		if old != nil && wasDeleted {
			r.queue = append(r.queue, *old)
		}
		r.queue = append(r.queue, row)
		return
	}
	lacks := row.mark.Verifies() || slices.ContainsFunc(row.cells[:len(row.cells)-1], func(v cell) bool { return v.form == absent })
	if lacks && (wasDeleted || old.mark.Check != change.MayMatch) {
		row.mark.Op = change.Arrive
		r.queue = append(r.queue, eventRow{cells: slices.Clone(old.cells), mark: change.Mark{Op: change.Origin}, raw: old.raw, line: old.line})
	}
	old.mark.Position = row.mark.Position.Behind()
	r.queue = append(r.queue, row, *old)
}

// deletion returns the row that deletes the key in an event's "before".
//
// Postgres logs only the columns of the table's replica identity there, and Debezium fills the
// others with their defaults or with zeros. A version that may be such filler is left out. A key that may be,
// while other values are real, gets the check doubt, and takes those values along to be compared.
func (r *eventRows) deletion(e *event, before string, row eventRow, doubt change.Check) (*eventRow, error) {
	row.cells, row.mark = make([]cell, len(r.header)), change.Mark{Op: change.Delete, Position: row.mark.Position, Check: row.mark.Check}
	filled := e.source.mayBePostgres()
	var taken, others message
	keyMayBeFiller, anyReal := false, false
	_ = eachMember(before, func(name string, v cell) error { // It has been checked.
		to := r.target(e, name)
		if v.form <= null || r.isPlaceholder(v) || e.flat && describesChange(name) && to.at < 0 {
			return nil
		}
		declared := e.columns.member(name)
		filler := filled && declared.mayBeFiller(v)
		switch anyReal = anyReal || !filler && !describesChange(name); {
		case to.at < 0:
		case r.isKey(to.at):
			taken, keyMayBeFiller = append(taken, member{name, v}), keyMayBeFiller || filler
		case filler:
		case r.plan.table[to.at].ID == r.plan.changes.Version:
			// Without a schema, any value may be the column's default.
			if !filled || declared != nil || e.flat && describesChange(name) {
				taken = append(taken, member{name, v})
			}
		case filled && !describesChange(name):
			others = append(others, member{name, v})
		}
		return nil
	})
	if keyMayBeFiller && anyReal && row.mark.Check != change.Repeat {
		row.mark.Check, taken = doubt, append(taken, others...)
	}
	r.counts = new(Adjusted) // These values are not stored.
	for _, m := range taken {
		to := r.target(e, m.name)
		v, err := r.convert(e, to, m)
		if err != nil {
			return nil, r.file.malformed(e.line, m.name, e.raw, err)
		}
		row.cells[to.at] = cell{strings.Clone(v.text), v.form}
	}
	for at, f := range r.plan.table {
		if e.op == "d" && r.isKey(at) && row.cells[at].form <= null {
			return nil, r.file.malformed(e.line, f.Name, e.raw, errors.New(`the delete's "before" lacks this key column. Have the source log whole rows, as REPLICA IDENTITY FULL does`))
		}
	}
	return &row, nil
}

func (r *eventRows) isKey(at int) bool {
	return slices.Contains(r.plan.changes.Key, r.plan.table[at].ID)
}

// differInKey is false if old lacks the key, as it does when the source's replica identity is another index.
func (r *eventRows) differInKey(old, row []cell) (differ bool) {
	for at, f := range r.plan.table {
		if r.isKey(at) {
			if old[at].form <= null {
				return false
			}
			differ = differ || !r.in.sameValue(f, old[at], row[at])
		}
	}
	return differ
}

// fill converts the members of an event's "after".
func (r *eventRows) fill(row *eventRow, e *event) error {
	column := ""
	r.counts = &r.state.adjusted
	err := eachMember(e.after, func(name string, v cell) (err error) {
		to := r.target(e, name)
		switch {
		case to.at < 0:
			return to.refusal
		case row.cells[to.at].form != absent:
			return unsettled{fmt.Errorf("the row has two values for the column %q. Leave one out with --ignore-columns", r.header[to.at])}
		case e.op != "r" && r.isPlaceholder(v):
			row.mark.Unchanged = row.mark.Unchanged.With(r.header[to.at])
			return nil
		case v.form == null && to.unmarked && r.mayBeUnchanged(e, name):
			row.mark.Blank = row.mark.Blank.With(r.header[to.at])
		}
		if row.cells[to.at], err = r.convert(e, to, member{name, v}); err != nil {
			column = name
		}
		return err
	})
	if err != nil {
		return r.file.malformed(e.line, column, e.raw, err)
	}
	for at := range row.cells {
		if row.cells[at].form == absent && e.source.isMongo() {
			row.cells[at].form = null // A document is whole, so a field that it lacks has been removed.
		}
	}
	return nil
}

// mayBeUnchanged reports whether Postgres may have left a value out. It has not if the value is in "before".
func (r *eventRows) mayBeUnchanged(e *event, name string) bool {
	if r.opt.TrustNulls || !e.source.isPostgres() || e.op == "r" || e.op == "c" && e.before == "" {
		return false
	} else if e.before == "" {
		return true
	}
	before, _ := appendMembers(nil, e.before) // It has been checked.
	old := before.get(name)
	return old.form <= null || e.columns.member(name).mayBeFiller(old)
}

func (r *eventRows) convert(e *event, to target, m member) (cell, error) {
	if m.form <= null {
		return m.cell, nil
	} else if to.refusal != nil {
		return cell{}, to.refusal
	}
	f := &r.plan.table[to.at]
	r.inKey, r.stopsAtMicros = r.isKey(to.at), e.source.stopsAtMicros()
	declared := e.columns.member(m.name)
	v, err := r.value(declared, f.Type, f.Name, m.cell)
	if errors.Is(err, errNeedsType) {
		err = fmt.Errorf("%w. %s", err, r.plan.changes.Mapping.retypeAdvice(f.Name, declared.widerType(f.Type)))
	}
	return v, err
}

// A target is the place of the table's column that a member of an event feeds, or -1.
type target struct {
	at int
	// refusal is the error for a value, or nil.
	refusal error
	// unmarked says that Debezium has no placeholder for the column's type.
	unmarked bool
}

func (r *eventRows) target(e *event, name string) target {
	if e.columns != r.targeted || len(r.targets) > 2*schema.MaxColumns {
		clear(r.targets)
		r.targeted = e.columns
	}
	to, known := r.targets[name]
	if !known {
		to = r.findTarget(e, name)
		r.targets[strings.Clone(name)] = to
	}
	return to
}

func (r *eventRows) findTarget(e *event, name string) target {
	mapping, declared := &r.plan.changes.Mapping, e.columns.member(name)
	if slices.Contains(r.ignored, name) {
		return target{at: -1}
	}
	at := mapping.place(r.matcher, e.columns, name, e.source.isMongo())
	if mapping.isFormer(e, name) {
		if at = r.matcher.Index(mapping.Former[name]); at < 0 {
			return target{at: -1}
		}
	}
	if at < 0 {
		if e.flat && describesChange(name) || slices.Contains(mapping.outdated, name) {
			return target{at: -1}
		}
		_, err := r.matcher.Find(name)
		hint := "To add new columns, pass --evolve. To leave this one out, pass --ignore-columns"
		if e.flat {
			hint += ". If it has each row's operation, use --op-column instead of --debezium"
		}
		return target{at: -1, refusal: unsettled{fmt.Errorf("%w %s", err, hint)}}
	}
	var refusal error
	if f := r.plan.table[at]; declared != nil && !declared.fits(f.Type, r.opt) {
		// Events from before a change of type go to the column that was set aside for them.
		if former := r.matcher.Index(mapping.Former[name]); former >= 0 && declared.fits(r.plan.table[former].Type, r.opt) {
			at = former
		} else {
			refusal = unsettled{mapping.typeRefusal(f, declared)}
		}
	}
	return target{at: at, refusal: refusal, unmarked: lacksPlaceholder(declared, r.plan.table[at].Type)}
}
