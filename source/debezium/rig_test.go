package debezium_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/convert"
	"github.com/tarn-db/tarn/source/debezium"
	"github.com/tarn-db/tarn/source/jsonrow"
)

// table is an empty table that can only be described. With no columns, it takes them from the events.
type table struct {
	source.Table
	fields []schema.Field
	key    string
}

func (t *table) Describe() api.Description {
	return api.Description{Name: "default.t", Key: []string{t.key}}
}
func (t *table) Schema() *arrow.Schema                           { return schema.ArrowSchema(t.fields) }
func (t *table) Count(context.Context, api.Query) (int64, error) { return 0, nil }

// A stream reads messages one at a time, as a source without files does.
type stream struct {
	debezium.Options
	// columns is empty for a new table. The key is id unless it is named.
	columns, key string
}

type outcome struct {
	columns string
	// rows has each row's values in JSON, with spaces between them.
	rows  []string
	marks []change.Mark
	state debezium.State
}

func each(p *debezium.Parser, messages []string, add func(*debezium.Event) error) error {
	var json jsonrow.Decoder
	for i, message := range messages {
		json.Reset(message)
		if _, err := json.Decode(message); err != nil {
			return err
		}
		e, err := p.Parse(&json, source.Location{Input: "topic", Unit: "message", Number: int64(i + 1)})
		if e != nil {
			err = add(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s stream) read(t *testing.T, messages ...string) (out outcome, err error) {
	survey := debezium.NewSurvey(&s.Options, debezium.State{})
	if err := each(debezium.NewParser(&s.Options, debezium.State{}), messages, survey.Add); err != nil {
		return out, err
	}
	target := &table{key: cmp.Or(s.key, "id")}
	if s.columns == "" {
		for _, c := range survey.Columns() {
			target.fields = append(target.fields, schema.Field{Name: c.Name, Type: c.Type(c.Name == target.key)})
		}
	} else if target.fields, err = schema.ParseColumns(s.columns); err != nil {
		t.Fatal(err)
	}
	columns, err := source.ColumnsOf(target)
	if err != nil {
		t.Fatal(err)
	}
	mapping, err := survey.Evolve(t.Context(), target, &columns, false)
	if err != nil {
		return out, err
	}
	parser := debezium.NewParser(&s.Options, debezium.State{})
	decoder := debezium.NewDecoder(parser, columns, mapping, false)
	if err := each(parser, messages, decoder.Add); err != nil {
		return out, err
	}
	decoder.Flush()
	for row, ok := decoder.Next(); ok; row, ok = decoder.Next() {
		var line []byte
		for i, f := range columns.Fields {
			c := convert.New(f, cell.Options{})
			if err := c.Put(row.Cells[i]); err != nil {
				return out, row.At.Fault(f.Name, err)
			}
			line = append(text.AppendJSON(line, f.Type, c.Builder.NewArray(), 0), ' ')
		}
		out.rows, out.marks = append(out.rows, strings.TrimSpace(string(line))), append(out.marks, row.Mark)
	}
	out.columns, out.state = schema.FormatColumns(columns.Fields), parser.State
	return out, nil
}

// gives checks the rows, which have | between them.
func (s stream) gives(t *testing.T, want string, messages ...string) outcome {
	t.Helper()
	out, err := s.read(t, messages...)
	if got := strings.Join(out.rows, "|"); err != nil || got != want {
		t.Fatalf("got error %v and the rows %s, want %s", err, got, want)
	}
	return out
}

func (s stream) refuses(t *testing.T, message string, phrases ...string) {
	t.Helper()
	_, err := s.read(t, message)
	for _, phrase := range phrases {
		if !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), phrase) {
			t.Fatalf("got error %v for %s, want a refusal with %q", err, message, phrase)
		}
	}
}

// event returns a message without a schema.
func event(connector, op, before, after string) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"connector":%q,"lsn":2},"op":%q}`, before, after, connector, op)
}

func insert(after string) string { return event("postgresql", "c", "null", after) }

// typed returns an insert whose schema has the column id and these others.
func typed(fields, after string) string {
	return fmt.Sprintf(`{"schema":{"type":"struct","fields":[{"type":"struct","field":"after","fields":[{"type":"int32","field":"id"},%s]}]},"payload":%s}`,
		fields, insert(after))
}
