package infer_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/convert"
	"github.com/tarn-db/tarn/source/infer"
	"github.com/tarn-db/tarn/source/jsonrow"
)

// surveyed is a column that has been read to its end.
type surveyed struct{ *infer.Survey }

func (s surveyed) SurveyUntil(func(*infer.Survey) bool) (*infer.Survey, error) { return s.Survey, nil }
func (s surveyed) HoldsNumbers(int) bool                                       { return true }

// wantColumn checks the inferred type, and the values as that type holds them, in JSON with | between them.
func wantColumn(t *testing.T, cells []cell.Cell, wantType, wantValues string) {
	t.Helper()
	names := []string{"v"}
	s := &infer.Survey{Options: &cell.Options{}, Locate: func(n int64) source.Location { return source.Location{Number: n} }}
	for i, c := range cells {
		s.Observe(names, []cell.Cell{c}, int64(i+1))
	}
	s.Finish(names)
	inferred, err := s.Column(0, "v")
	if err != nil {
		t.Fatal(err)
	}
	field := schema.Field{Name: "v", Type: inferred.Type(false)}
	column := convert.New(field, cell.Options{})
	column.LookAhead(surveyed{s}, 0)
	for _, c := range cells {
		if err := column.Put(c); err != nil {
			t.Fatalf("%s is inferred, and refuses a value: %v", field.Type, err)
		}
	}
	built := column.Builder.NewArray()
	defer built.Release()
	var values []string
	for i := range built.Len() {
		values = append(values, string(text.AppendJSON(nil, field.Type, built, i)))
	}
	if got := strings.Join(values, "|"); field.Type.String() != wantType || got != wantValues {
		t.Errorf("got %.200s as %.200s, want %.200s as %s", got, field.Type, wantValues, wantType)
	}
}

func jsonCells(t *testing.T, values string) (cells []cell.Cell) {
	t.Helper()
	_, err := jsonrow.Scan("["+strings.ReplaceAll(values, "|", ",")+"]", func(_ string, c cell.Cell) error {
		cells = append(cells, c)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return cells
}

func TestInferenceLosesNothing(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ values, typ, rows string }{
		{"1|-2|NA", "long", "1|-2|null"},
		{"1|00501", "string", `"1"|"00501"`},
		{"+15551234567", "string", `"+15551234567"`},
		{"555 123 456", "string", `"555 123 456"`},
		{"192.168.100.200", "string", `"192.168.100.200"`},
		{"12e3|7", "string", `"12e3"|"7"`},
		{"(1)|(2)", "string", `"(1)"|"(2)"`},
		{"9223372036854775807|-9223372036854775808", "long", "9223372036854775807|-9223372036854775808"},
		{"1|9223372036854775808", "decimal(38,0)", "1|9223372036854775808"},
		{strings.Repeat("9", 39), "string", `"` + strings.Repeat("9", 39) + `"`},
		{"0.30000000000000004|1e-07|-inf", "double", `0.30000000000000004|1e-07|"-Infinity"`},
		{"1|NaN", "double", `1|"NaN"`},
		{"0.5|9007199254740993", "decimal(38,1)", "0.5|9007199254740993.0"},
		{"0.12345678901234567890", "decimal(38,20)", "0.12345678901234567890"},
		{"0.12345678901234567890|inf", "string", `"0.12345678901234567890"|"inf"`},
		{"1.5e+999", "string", `"1.5e+999"`},
		{"NA|None", "string", `"NA"|"None"`},
		{"|", "string", "null|null"},
		{"true|1", "string", `"true"|"1"`},
		{"2024-01-02|2024-01-02 03:04", "timestamp", `"2024-01-02T00:00:00"|"2024-01-02T03:04:00"`},
		{"2024-01-02T03:04:05+01:00", "timestamptz", `"2024-01-02T02:04:05Z"`},
		{"2024-01-02T03:04Z|2024-01-02T03:04", "string", `"2024-01-02T03:04Z"|"2024-01-02T03:04"`},
		{"2024-01-02T03:04:05.123456789", "string", `"2024-01-02T03:04:05.123456789"`},
		{"13/01/2024|01/13/2024", "string", `"13/01/2024"|"01/13/2024"`},
		{"0044-03-15 BC|12000-01-02|+12000-01-02", "date", `"-0043-03-15"|"+12000-01-02"|"+12000-01-02"`},
		{"12000-01-02", "string", `"12000-01-02"`},
		{"1.2.10", "string", `"1.2.10"`},
		{"13:05|1:05 AM", "time", `"13:05:00"|"01:05:00"`},
	} {
		var cells []cell.Cell
		for value := range strings.SplitSeq(c.values, "|") {
			if value == "" {
				cells = append(cells, cell.Cell{Form: cell.Null})
			} else {
				cells = append(cells, cell.Written.Of(value))
			}
		}
		wantColumn(t, cells, c.typ, c.rows)
	}
}

func TestInferenceOfJSON(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ values, typ, rows string }{
		{`"1"|"2"`, "string", `"1"|"2"`},
		{`1|"x"`, "string", `"1"|"x"`},
		{`"true"`, "string", `"true"`},
		{`1e3|"NaN"`, "double", `1000|"NaN"`},
		{`[]|[1,null]|[2.5]`, "list<double>", `[]|[1,null]|[2.5]`},
		{`[]`, "list<string>", `[]`},
		{`{"a":1}|{"b":["2024-01-02"]}`, "struct<a long, b list<date>>", `{"a":1,"b":null}|{"a":null,"b":["2024-01-02"]}`},
		{`{"a":1}|[1]`, "string", `"{\"a\":1}"|"[1]"`},
		{`{"a":1,"A":2}`, "string", `"{\"a\":1,\"A\":2}"`},
		{`{}`, "string", `"{}"`},
	} {
		wantColumn(t, jsonCells(t, c.values), c.typ, c.rows)
	}
}

func TestObjectsWithDataForNamesStayText(t *testing.T) {
	t.Parallel()
	var objects, texts []string
	for i := range 1001 {
		objects = append(objects, fmt.Sprintf(`{"user%d":1}`, i))
		texts = append(texts, strconv.Quote(objects[i]))
	}
	wantColumn(t, jsonCells(t, strings.Join(objects, "|")), "string", strings.Join(texts, "|"))
}

func TestTheQuickReadingAgreesWithInference(t *testing.T) {
	t.Parallel()
	words := strings.Fields("NA n/a NaN NaT nil None NULL Err:502 TRUE false inf Infinity")
	for i := range 12 {
		words = append(words, time.Date(2024, time.Month(i+1), 1, 0, 0, 0, 0, time.UTC).Format("January 2 2006"),
			time.Date(2024, 1, i+1, 0, 0, 0, 0, time.UTC).Format("Mon, 2 Jan 2006"))
	}
	for _, s := range words {
		if !infer.ShareType(cell.Written.Of(s)) || infer.ReadingOf(s) == infer.AsString {
			t.Errorf("%q is taken for a string", s)
		}
	}
}
