package input

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/text"
)

// Debezium says how to read Debezium's JSON events.
type Debezium struct {
	// Table, if set, picks one table's events, as "name" or "schema.name".
	Table string
	// Placeholder stands for a large value that an update left as it was. Empty means Debezium's default.
	Placeholder string
	// TimeUnit, "ms", "us" or "ns", and Decimals, "base64" or "text", settle what events leave open.
	TimeUnit, Decimals string
	// Resnapshot, "replace" or "merge", says what a source's second snapshot does to the table's other rows.
	Resnapshot string
	// RoundNanos rounds times down to microseconds.
	RoundNanos bool
	// TrustNulls takes a null for a null also where Debezium sends one for an unchanged value.
	TrustNulls bool
}

// The values of Resnapshot.
const (
	replaceRows = "replace"
	mergeRows   = "merge"
)

func (d *Debezium) check() error {
	switch _, known := unitsPerSecond[d.TimeUnit]; {
	case !known && d.TimeUnit != "":
		return errs.Invalidf("--time-unit is ms, us or ns, not %q", d.TimeUnit)
	case d.Decimals != "" && d.Decimals != asBase64 && d.Decimals != asText:
		return errs.Invalidf("--decimals is base64 or text, not %q", d.Decimals)
	case d.Resnapshot != "" && d.Resnapshot != replaceRows && d.Resnapshot != mergeRows:
		return errs.Invalidf("--resnapshot is replace or merge, not %q", d.Resnapshot)
	}
	return nil
}

// streamState is what one file or chunk of a change stream hands to the next.
type streamState struct {
	counter change.Counter
	history change.History
	// unpaired is the line of a last row that is a -U, which the next chunk reads again, or 0.
	unpaired int64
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
	learned  map[string]string
	adjusted Adjusted
	// columns is the last event's schema, and survey what examining the input found.
	columns *connectField
	survey  *eventSurvey
	names   nameHistory
}

// An event is one message about a row. Its texts last until the next is read.
type event struct {
	op, before, after, raw string
	source                 eventSource
	// columns is nil without a schema.
	columns *connectField
	line    int64
	// flat says that the row came without an envelope, and has what is left of that as members.
	flat bool
	// reused has the names that this event is the first to use for a new column.
	reused []string
}

// events reads the messages of one file, and skips those that are not about the table's rows.
type events struct {
	*jsonRows
	opt     *Debezium
	ignored []string
	state   streamState
	// schemaText is the last event's schema, and columns what it says about a row.
	schemaText string
	columns    *connectField
	message    message
}

func (in *Input) openEvents(f *file) (*events, error) {
	s, err := f.open()
	if err != nil {
		return nil, err
	}
	r := &events{jsonRows: newJSONRows(f, s), opt: in.opt.Debezium, ignored: in.opt.IgnoreColumns, state: in.before}
	if r.onNull = r.tombstone; f.before != nil {
		r.state = *f.before
	}
	r.state.learned = maps.Collect(maps.All(r.state.learned))
	return r, nil
}

// handOver passes the state at the end of a file on.
func (in *Input) handOver(f *file, state streamState) {
	if at := slices.Index(in.files, f); at+1 < len(in.files) {
		in.files[at+1].before = &state
	}
	in.after = state
}

var errTombstone = unsettled{errors.New("a tombstone says that a flattened row was deleted, but not which. " +
	"Set delete.tombstone.handling.mode=rewrite on the transform, so that deletes come as rows with __deleted")}

func (r *events) tombstone() error {
	if r.state.tombstonesDelete {
		return errTombstone
	}
	r.state.tombstoneFirst = r.state.tombstoneFirst || !r.state.sawEvent
	return nil
}

func (r *events) nextEvent() (event, error) {
	for {
		row, err := r.next()
		if err != nil {
			return event{}, err
		}
		r.message = r.message[:0]
		for i, v := range row {
			if v.form != absent {
				r.message = append(r.message, member{r.members[i], v})
			}
		}
		e := event{line: r.line, raw: r.raw}
		wanted, err := r.parse(&e)
		if err != nil {
			return e, r.file.malformed(e.line, "", e.raw, err)
		} else if wanted {
			return e, nil
		}
	}
}

// parse makes an event of the message that has just been read.
func (r *events) parse(e *event) (wanted bool, err error) {
	body, schemaText := e.raw, ""
	if payload := r.message.get("payload"); (payload.form == null || payload.isObject()) && r.message.within("schema", "payload") {
		if payload.form == null {
			return false, r.tombstone()
		}
		body, schemaText = payload.text, r.message.get("schema").object()
		if r.message, err = appendMembers(r.message[:0], body); err != nil {
			return false, err
		}
	}
	switch m := r.message; {
	case m.carriesNoRow():
		return false, nil
	case m.isEnvelope():
		err = e.readEnvelope(m)
	default:
		err = e.readFlat(m, body)
	}
	if err != nil || e.op == "m" {
		return false, err
	} else if wanted, err := r.isOfTable(&e.source); !wanted {
		return false, err
	} else if err := e.check(); err != nil {
		return false, err
	}
	r.state.tombstonesDelete = e.flat && e.op != "d" && r.message.get(deletedMember).form == absent
	if r.state.tombstonesDelete && r.state.tombstoneFirst && !r.state.sawEvent {
		return false, errTombstone
	}
	r.state.sawEvent = true
	if e.source.isMongo() && !e.flat {
		schemaText = "" // It says only that a document is a string.
	}
	if schemaText != r.schemaText {
		columns, err := parseRowSchema(schemaText, e.flat)
		if err != nil {
			return false, err
		}
		r.schemaText, r.columns = strings.Clone(schemaText), columns
		e.reused = r.state.names.advance(columns, e.source.logPlace())
	}
	e.columns, r.state.columns = r.columns, r.columns
	return true, nil
}

func (e *event) check() error {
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
func (r *events) isOfTable(source *eventSource) (bool, error) {
	name := source.tableName()
	switch {
	case name == "" || name == r.state.table:
	case r.opt.Table != "" && !strings.EqualFold(r.opt.Table, name) && !strings.EqualFold(r.opt.Table, source.table):
		if r.state.passedOver == "" {
			r.state.passedOver = strings.Clone(name)
		}
		return false, nil
	case r.state.table == "":
		r.state.table = strings.Clone(name)
	default:
		return false, unsettled{fmt.Errorf("the event is about %s, and earlier ones about %s. Pick one with --from-table", text.Quote(name), text.Quote(r.state.table))}
	}
	return true, nil
}

// Unmatched names a table that the events read so far were about, if none was about the one asked for.
func (in *Input) Unmatched() string {
	if in.after.table != "" {
		return ""
	}
	return in.after.passedOver
}

// Adjusted counts the values of the events so far that no column can hold as they are.
type Adjusted struct{ Infinite, Rounded int64 }

// Adjusted is for use after a read.
func (in *Input) Adjusted() Adjusted { return in.after.adjusted }
