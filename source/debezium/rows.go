package debezium

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/convert"
)

// Row is one row of a change stream. Unless it is a delete, its texts last no longer than its event's.
type Row struct {
	// Cells has one for each of the table's columns, to be read by package convert. An absent one leaves its column as it is.
	Cells []cell.Cell
	Mark  change.Mark
	// Raw is the message that the row came from, and At where that is.
	Raw string
	At  source.Location
}

// Decoder turns events into rows. An event gives up to three, and a delete's comes only with the next event or a Flush.
type Decoder struct {
	converter
	state      *State
	table      source.Columns
	matcher    *conform.Matcher
	mapping    *Mapping
	positioned bool
	// targets caches where each member goes, for events with the schema targetsFor.
	targets    map[string]target
	targetsFor *connectField
	queue      []Row
	// deleted waits for the next event, because a change of key is a delete and then an insert.
	deleted *Row
}

// NewDecoder returns a decoder for the events of p. If positioned is set, each row's mark has its position in the source.
func NewDecoder(p *Parser, table source.Columns, mapping *Mapping, positioned bool) *Decoder {
	return &Decoder{
		converter: newConverter(p.opt, p.State.learned), state: &p.State, table: table, matcher: conform.NewMatcher(table.Fields),
		mapping: mapping, positioned: positioned, targets: map[string]target{},
	}
}

// Next returns the next row that is ready. Take them all before the next message is decoded.
func (d *Decoder) Next() (row Row, ok bool) {
	if len(d.queue) == 0 {
		return row, false
	}
	row = d.queue[0]
	d.queue = slices.Delete(d.queue, 0, 1)
	return row, true
}

// Flush makes a delete that waits for the next event ready.
func (d *Decoder) Flush() {
	if d.deleted != nil {
		d.queue = append(d.queue, *d.deleted)
		d.deleted = nil
	}
}

var errLateSnapshot = errors.New("a snapshot begins after other events, and says nothing of the rows that were deleted in between. " +
	"Pass --source NAME with --resnapshot replace to empty the table first, or --resnapshot merge to keep its other rows")

func (d *Decoder) mark(e *Event) (mark change.Mark, err error) {
	repeat := false
	if d.positioned {
		mark.Position, repeat, err = e.position(d.state, d.opt)
	} else if d.state.sawRows && e.source.startsSnapshot() && d.opt.Resnapshot != mergeRows {
		err = errLateSnapshot
	}
	d.state.sawRows = e.op != "t"
	if repeat {
		mark.Check = change.Repeat
	}
	return mark, err
}

// Add takes the next event.
func (d *Decoder) Add(e *Event) (err error) {
	row := Row{Cells: make([]cell.Cell, len(d.table.Fields)), Raw: e.raw, At: e.at}
	if row.Mark, err = d.mark(e); err != nil {
		return e.at.Fault("", err)
	}
	lastDeleted, lastDeletedAt := d.state.lastDeleted, d.state.lastDeletedAt
	d.state.lastDeleted = ""
	switch e.op {
	case "t":
		row.Mark.Op = change.Truncate
		d.Flush()
		d.queue = append(d.queue, row)
		return nil
	case "d":
		old, err := d.deletion(e, row, change.MustMatch)
		if err != nil {
			return err
		}
		d.Flush()
		old.Raw = strings.Clone(old.Raw)
		d.deleted = old
		d.state.lastDeleted, d.state.lastDeletedAt = strings.Clone(e.before), strings.Clone(e.source.lsn)
		return nil
	case "c":
		e.before = ""
		if lastDeletedAt == e.source.lsn {
			e.before = lastDeleted // It is the other half of a change of key.
		}
	}
	if err := d.fill(&row, e); err != nil {
		return err
	}
	var old *Row
	switch needsOld := e.op == "c" && row.Mark.Verifies() && e.before != ""; {
	case needsOld && d.deleted != nil:
		old, d.deleted = d.deleted, nil
	case needsOld, e.op == "u" && e.before != "":
		// For an insert, the delete was in the file or the chunk before.
		if old, err = d.deletion(e, row, change.MayMatch); err != nil {
			return err
		}
	}
	d.Flush()
	d.replace(old, row, e.op == "c")
	return nil
}

// replace queues a row. old, if not nil, deletes the row as it was before, and is queued only if the source deleted
// that row or the key has changed. A row that moves to a new key and lacks some values takes them from its old key.
func (d *Decoder) replace(old *Row, row Row, wasDeleted bool) {
	if old == nil || !d.differInKey(old.Cells, row.Cells) {
		if old != nil && wasDeleted {
			d.queue = append(d.queue, *old)
		}
		d.queue = append(d.queue, row)
		return
	}
	lacks := row.Mark.Verifies() || slices.ContainsFunc(row.Cells, func(v cell.Cell) bool { return v.Form == cell.Absent })
	if lacks && (wasDeleted || old.Mark.Check != change.MayMatch) {
		row.Mark.Op = change.Arrive
		d.queue = append(d.queue, Row{Cells: old.Cells, Mark: change.Mark{Op: change.Origin}, Raw: old.Raw, At: old.At})
	}
	old.Mark.Position = row.Mark.Position.Behind()
	d.queue = append(d.queue, row, *old)
}

// deletion returns the row that deletes the key in an event's "before".
//
// Postgres logs only the columns of the table's replica identity there, and Debezium fills the
// others with their defaults or with zeros. A version that may be such filler is left out. If the key may be filler
// while other values are real, the row gets the check doubt and keeps those values, for the table to compare with its row.
func (d *Decoder) deletion(e *Event, row Row, doubt change.Check) (*Row, error) {
	row.Cells, row.Mark = make([]cell.Cell, len(d.table.Fields)), change.Mark{Op: change.Delete, Position: row.Mark.Position, Check: row.Mark.Check}
	filled := e.source.mayBePostgres()
	var taken, others message
	keyMayBeFiller, anyReal := false, false
	for _, m := range membersOf(e.before) {
		to, fromEnvelope := d.target(e, m.name), describesChange(m.name)
		if m.IsNull() || d.isPlaceholder(m.Cell) || e.flat && fromEnvelope && to.at < 0 {
			continue
		}
		declared := e.columns.member(m.name)
		filler := filled && declared.mayBeFiller(m.Cell)
		anyReal = anyReal || !filler && !fromEnvelope
		switch {
		case to.at < 0:
		case d.isKey(to.at):
			taken = append(taken, m)
			keyMayBeFiller = keyMayBeFiller || filler
		case filler:
		case d.table.Fields[to.at].ID == d.table.Version:
			// Without a schema, any value may be the column's default.
			if !filled || declared != nil || e.flat && fromEnvelope {
				taken = append(taken, m)
			}
		case filled && !fromEnvelope:
			others = append(others, m)
		}
	}
	if keyMayBeFiller && anyReal && row.Mark.Check != change.Repeat {
		row.Mark.Check, taken = doubt, append(taken, others...)
	}
	d.counts = new(Adjusted) // These values are not stored.
	for _, m := range taken {
		to := d.target(e, m.name)
		v, err := d.convertMember(e, to, m)
		if err != nil {
			return nil, e.at.BadRow(m.name, e.raw, err)
		}
		row.Cells[to.at] = v.Form.Of(strings.Clone(v.Text))
	}
	for at, f := range d.table.Fields {
		if e.op == "d" && d.isKey(at) && row.Cells[at].IsNull() {
			return nil, e.at.BadRow(f.Name, e.raw, errors.New(`the delete's "before" lacks this key column. Have the source log whole rows, as REPLICA IDENTITY FULL does`))
		}
	}
	return &row, nil
}

func (d *Decoder) isKey(at int) bool {
	return slices.Contains(d.table.Key, d.table.Fields[at].ID)
}

// differInKey is false if old lacks the key, as it does when the source's replica identity is another index.
func (d *Decoder) differInKey(old, row []cell.Cell) (differ bool) {
	for at, f := range d.table.Fields {
		if d.isKey(at) {
			if old[at].IsNull() {
				return false
			}
			differ = differ || !convert.Same(f, old[at], row[at], d.opt.Cells.Spelling)
		}
	}
	return differ
}

// fill converts the members of an event's "after".
func (d *Decoder) fill(row *Row, e *Event) error {
	column := ""
	d.counts = &d.state.Adjusted
	err := eachMember(e.after, func(name string, v cell.Cell) (err error) {
		to := d.target(e, name)
		switch {
		case to.at < 0:
			return to.refusal
		case row.Cells[to.at].Form != cell.Absent:
			return source.NeedsChoice(fmt.Errorf("the row has two values for the column %q. Leave one out with --ignore-columns", d.table.Fields[to.at].Name))
		case e.op != "r" && d.isPlaceholder(v):
			row.Mark.Unchanged = row.Mark.Unchanged.With(d.table.Fields[to.at].Name)
			return nil
		case v.Form == cell.Null && to.lacksPlaceholder && d.mayBeUnchanged(e, name):
			row.Mark.Blank = row.Mark.Blank.With(d.table.Fields[to.at].Name)
		}
		if row.Cells[to.at], err = d.convertMember(e, to, member{name, v}); err != nil {
			column = name
		}
		return err
	})
	if err != nil {
		return e.at.BadRow(column, e.raw, err)
	}
	for at := range row.Cells {
		if row.Cells[at].Form == cell.Absent && e.source.isMongo() {
			row.Cells[at].Form = cell.Null // A document is whole, so a field that it lacks has been removed.
		}
	}
	return nil
}

// mayBeUnchanged reports whether Postgres may have left a value out. It has not if the value is in "before".
func (d *Decoder) mayBeUnchanged(e *Event, name string) bool {
	if d.opt.TrustNulls || !e.source.isPostgres() || e.op == "r" || e.op == "c" && e.before == "" {
		return false
	} else if e.before == "" {
		return true
	}
	old := membersOf(e.before).get(name)
	return old.IsNull() || e.columns.member(name).mayBeFiller(old)
}

func (d *Decoder) convertMember(e *Event, to target, m member) (cell.Cell, error) {
	if m.IsNull() {
		return m.Cell, nil
	} else if to.refusal != nil {
		return cell.Cell{}, to.refusal
	}
	f := &d.table.Fields[to.at]
	d.inKey, d.stopsAtMicros = d.isKey(to.at), e.source.stopsAtMicros()
	declared := e.columns.member(m.name)
	v, err := d.value(declared, f.Type, f.Name, m.Cell)
	if errors.Is(err, errNeedsType) {
		err = fmt.Errorf("%w. %s", err, d.mapping.retypeAdvice(f.Name, declared.widerType(f.Type)))
	}
	return v, err
}

// A target is the table's column that a member of an event feeds.
type target struct {
	// at is the column's index, or -1.
	at int
	// refusal is the error for a value, or nil.
	refusal error
	// lacksPlaceholder says that Debezium sends null for an unchanged value of the column's type.
	lacksPlaceholder bool
}

func (d *Decoder) target(e *Event, name string) target {
	if e.columns != d.targetsFor || len(d.targets) > 2*schema.MaxColumns {
		clear(d.targets)
		d.targetsFor = e.columns
	}
	to, known := d.targets[name]
	if !known {
		to = d.findTarget(e, name)
		d.targets[strings.Clone(name)] = to
	}
	return to
}

func (d *Decoder) findTarget(e *Event, name string) target {
	mapping, declared := d.mapping, e.columns.member(name)
	if d.opt.ignores(name) {
		return target{at: -1}
	}
	at := mapping.index(d.matcher, e.columns, name, e.source.isMongo())
	if mapping.isFormer(e, name) {
		if at = d.matcher.Index(mapping.former[name]); at < 0 {
			return target{at: -1}
		}
	}
	if at < 0 {
		if e.flat && describesChange(name) || slices.Contains(mapping.outdated, name) {
			return target{at: -1}
		}
		_, err := d.matcher.Find(name)
		hint := "To add new columns, pass --evolve. To leave this one out, pass --ignore-columns"
		if e.flat {
			hint += ". If it has each row's operation, use --op-column instead of --debezium"
		}
		return target{at: -1, refusal: source.NeedsChoice(fmt.Errorf("%w %s", err, hint))}
	}
	var refusal error
	if f := d.table.Fields[at]; declared != nil && !declared.fits(f.Type, d.opt) {
		// Events from before a change of type go to the column that was set aside for them.
		if former := d.matcher.Index(mapping.former[name]); former >= 0 && declared.fits(d.table.Fields[former].Type, d.opt) {
			at = former
		} else {
			refusal = source.NeedsChoice(mapping.typeRefusal(f, declared))
		}
	}
	return target{at: at, refusal: refusal, lacksPlaceholder: lacksPlaceholder(declared, d.table.Fields[at].Type)}
}
