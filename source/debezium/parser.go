package debezium

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/jsonrow"
)

// State is what the messages so far mean for the next ones. The zero State is that of a new stream, and a copy can start a Parser again.
type State struct {
	// Adjusted counts the values that no column can hold as they are.
	Adjusted Adjusted

	counter change.Counter
	history change.History
	// table is the one that the events are about, and passedOver the first other.
	table, passedOver string
	// lastDeleted is the "before" of the last event, if that was a delete, and lastDeletedAt its LSN.
	lastDeleted, lastDeletedAt string
	// tombstonesDelete says that the last row was flat, and that such rows have no way to say that they are deleted.
	tombstonesDelete bool
	// tombstoneFirst says that a tombstone came before any event, so the first event must show whether it was a delete.
	tombstoneFirst, sawEvent bool
	// sawRows is for an input without positions, in which a snapshot may only come first.
	sawRows bool
	// learned has the unit of each column's times, or the form of its decimals, once a value has shown it.
	learned map[string]string
	// columns is the last event's schema.
	columns *connectField
	names   nameHistory
}

// Adjusted counts the infinite dates and times that were made finite, and the times that were rounded.
type Adjusted struct{ Infinite, Rounded int64 }

// Unmatched names a table that the events so far were about, if none was about Options.Table.
func (s *State) Unmatched() string {
	if s.table != "" {
		return ""
	}
	return s.passedOver
}

// Event is one message about a row.
type Event struct {
	op, before, after, raw string
	source                 sourceInfo
	// columns is the part of schemaText that describes a row. It is nil without a schema.
	columns    *connectField
	schemaText string
	at         source.Location
	// flat says that the row came without an envelope, and has what is left of that as members.
	flat bool
	// reused has the names that this event is the first to use for a new column.
	reused []string
}

// Parser makes events of the messages of one stream, in order.
type Parser struct {
	State State
	opt   *Options
	// columns is the last schema, parsed from schemaText.
	columns    *connectField
	schemaText string
	// message and event are reused.
	message message
	event   Event
}

// NewParser returns a parser for the messages that follow state.
func NewParser(opt *Options, state State) *Parser {
	state.learned = maps.Collect(maps.All(state.learned))
	return &Parser{State: state, opt: opt}
}

var errTombstone = source.NeedsChoice(errors.New("a tombstone says that a flattened row was deleted, but not which. " +
	"Set delete.tombstone.handling.mode=rewrite on the transform, so that deletes come as rows with __deleted"))

// Tombstone takes a message that is null. It fails if that message is the only sign of a delete.
func (p *Parser) Tombstone() error {
	if p.State.tombstonesDelete {
		return errTombstone
	}
	p.State.tombstoneFirst = p.State.tombstoneFirst || !p.State.sawEvent
	return nil
}

// Parse takes the message that json has just decoded. It returns nil for one that is not about the table's rows.
// The event lasts until the next call, and no longer than the message's text.
func (p *Parser) Parse(json *jsonrow.Decoder, at source.Location) (*Event, error) {
	p.message = p.message[:0]
	for i, v := range json.Row {
		if v.Form != cell.Absent {
			p.message = append(p.message, member{json.Names[i], v})
		}
	}
	p.event = Event{at: at, raw: json.Raw}
	if wanted, err := p.parse(&p.event); err != nil {
		return nil, at.BadRow("", json.Raw, err)
	} else if !wanted {
		return nil, nil
	}
	return &p.event, nil
}

func (p *Parser) parse(e *Event) (wanted bool, err error) {
	body := e.raw
	if payload := p.message.get("payload"); (payload.Form == cell.Null || payload.IsObject()) && p.message.within("schema", "payload") {
		if payload.Form == cell.Null {
			return false, p.Tombstone()
		}
		body, e.schemaText = payload.Text, objectText(p.message.get("schema"))
		if p.message, err = appendMembers(p.message[:0], body); err != nil {
			return false, err
		}
	}
	switch m := p.message; {
	case m.carriesNoRow():
		return false, nil
	case m.isEnvelope():
		err = e.readEnvelope(m)
	default:
		err = e.readFlat(m, body)
	}
	if err != nil || e.op == "m" {
		return false, err
	} else if wanted, err := p.isOfTable(&e.source); !wanted {
		return false, err
	} else if err := e.check(); err != nil {
		return false, err
	}
	p.State.tombstonesDelete = e.flat && e.op != "d" && !p.message.has(deletedMember)
	if p.State.tombstonesDelete && p.State.tombstoneFirst && !p.State.sawEvent {
		return false, errTombstone
	}
	p.State.sawEvent = true
	if e.source.isMongo() && !e.flat {
		e.schemaText = "" // It says only that a document is a string.
	}
	if e.schemaText != p.schemaText {
		columns, err := parseRowSchema(e.schemaText, e.flat)
		if err != nil {
			return false, err
		}
		p.schemaText, p.columns = strings.Clone(e.schemaText), columns
		e.reused = p.State.names.advance(columns, e.source.logOrder())
	}
	e.columns, p.State.columns = p.columns, p.columns
	return true, nil
}

func (e *Event) check() error {
	switch mongo := e.source.isMongo(); {
	case !slices.Contains([]string{"c", "r", "u", "d", "t"}, e.op):
		return fmt.Errorf("%s is not one of Debezium's operations: c, r, u, d, t and m", text.Quote(e.op))
	case e.op == "d" && e.before == "" && mongo:
		return errors.New(`the event is a delete, and it has no "before" to say of what. Set the connector's capture.mode to change_streams_update_full_with_pre_image, ` +
			"and enable changeStreamPreAndPostImages on the collection")
	case e.op == "d" && e.before == "":
		return errors.New(`the event is a delete, and it has no "before" to say of what. Have the source log whole rows, as REPLICA IDENTITY FULL does`)
	case e.op == "u" && e.after == "" && mongo:
		return errors.New(`the event is an update, and it has no "after". Set the connector's capture.mode to change_streams_update_full_with_pre_image`)
	case e.op != "d" && e.op != "t" && e.after == "":
		return fmt.Errorf(`the event's op is %q, and it has no "after". To leave such events out, pass --on-error skip`, e.op)
	}
	return nil
}

// isOfTable keeps the events of two tables from going into one.
func (p *Parser) isOfTable(from *sourceInfo) (bool, error) {
	name := from.tableName()
	switch {
	case name == "" || name == p.State.table:
	case p.opt.Table != "" && !strings.EqualFold(p.opt.Table, name) && !strings.EqualFold(p.opt.Table, from.table):
		if p.State.passedOver == "" {
			p.State.passedOver = strings.Clone(name)
		}
		return false, nil
	case p.State.table == "":
		p.State.table = strings.Clone(name)
	default:
		return false, source.NeedsChoice(fmt.Errorf("the event is about %s, and earlier ones about %s. Pick one with --from-table", text.Quote(name), text.Quote(p.State.table)))
	}
	return true, nil
}
