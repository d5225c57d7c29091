package input

import (
	"cmp"
	"context"
	"encoding/hex"
	"io"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/debezium"
)

// eventReader reads one file of Debezium's messages.
type eventReader struct {
	*jsonRows
	parser *debezium.Parser
}

func (in *Input) openEvents(f *file, state debezium.State) (eventReader, error) {
	s, err := f.open()
	if err != nil {
		return eventReader{}, err
	}
	r := eventReader{newJSONRows(f, s), debezium.NewParser(in.opt.debezium, state)}
	r.onNull = r.parser.Tombstone
	return r, nil
}

// readEvent gives add the next message, if that is about the table's rows.
func (r eventReader) readEvent(add func(*debezium.Event) error) error {
	if _, err := r.next(); err != nil {
		return err
	}
	e, err := r.parser.Parse(&r.json, r.file.at(r.line))
	if e == nil {
		return err
	}
	return add(e)
}

// examineEvents surveys all the files, and returns the columns of a new table.
func (in *Input) examineEvents(ctx context.Context) (found []column, _ error) {
	state := in.before.events
	in.events = debezium.NewSurvey(in.opt.debezium, state)
	for _, f := range in.files {
		r, err := in.openEvents(f, state)
		if err != nil {
			return nil, f.classify(err)
		}
		for err == nil || in.skippable(err) != nil {
			err = cmp.Or(ctx.Err(), r.readEvent(in.events.Add))
		}
		_ = r.Close() // It was only read.
		if err != io.EOF {
			return nil, f.classify(err)
		}
		in.report(f, f.size)
		state = r.parser.State
		in.after.events = state
	}
	for _, c := range in.events.Columns() {
		found = append(found, column{Column: c})
	}
	return found, nil
}

// SurveyEvents returns what Debezium's events say about their columns.
func (in *Input) SurveyEvents(ctx context.Context) (*debezium.Survey, error) {
	_, err := in.examineAll(ctx)
	return in.events, err
}

// EventState returns the state after the events that have been read so far.
func (in *Input) EventState() *debezium.State { return &in.after.events }

// eventRows yields the table's columns, and then each row's mark in hex.
type eventRows struct {
	eventReader
	plan    *plan
	decoder *debezium.Decoder
	header  []string
	current debezium.Row
	// row and mark are reused.
	row  []cell.Cell
	mark []byte
}

func openEventRows(f *file, p *plan) (rows, error) {
	r, err := p.in.openEvents(f, p.events)
	if err != nil {
		return nil, err
	}
	table := p.Columns
	table.Fields = table.Fields[:len(table.Fields)-1]
	decoder := debezium.NewDecoder(r.parser, table, p.Changes.Mapping, p.Changes.Positioned)
	return &eventRows{eventReader: r, plan: p, decoder: decoder, header: schema.Names(p.Fields)}, nil
}

func (r *eventRows) names() []string { return r.header }
func (r *eventRows) number() int64   { return r.current.At.Number }

func (r *eventRows) next() ([]cell.Cell, error) {
	for atEnd := false; ; {
		if row, ready := r.decoder.Next(); ready {
			r.current = row
			r.mark = row.Mark.Append(r.mark[:0])
			r.row = append(append(r.row[:0], row.Cells...), cell.Written.Of(hex.EncodeToString(r.mark)))
			return r.row, nil
		} else if atEnd {
			r.plan.events, r.plan.in.after.events = r.parser.State, r.parser.State
			return nil, io.EOF
		}
		err := r.readEvent(r.decoder.Add)
		if atEnd = err == io.EOF; atEnd {
			r.decoder.Flush()
		} else if err != nil {
			return nil, err
		}
	}
}
