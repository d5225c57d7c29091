package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/internal/base/errs"
)

var spellings = map[string]string{
	"a BIGINT NOT NULL,b:text , c Bool required":  "a long not null, b string, c boolean not null",
	"p numeric( 15 , 2 ), q decimal(38)":          "p decimal(15,2), q decimal(38,0)",
	"f fixed(3), g fixed[4]":                      "f fixed[3], g fixed[4]",
	"\"unit \"\"price\"\"\" double, `a,b` uuid":   `"unit ""price""" double, "a,b" uuid`,
	"größe int, not date, 1st time":               "größe int, not date, 1st time",
	"m map<string,array<struct<x:int required>>>": "m map<string, list<struct<x int not null>>>",
}

func TestParseColumns(t *testing.T) {
	for text, want := range spellings {
		if fields, err := ParseColumns(text); err != nil || FormatColumns(fields) != want {
			t.Errorf("%s: got %s and error %v, want %s", text, FormatColumns(fields), err, want)
		}
	}
}

func TestParseColumnsSaysWhatIsWrong(t *testing.T) {
	for text, words := range map[string]string{
		"":                                     "a column name at the end",
		"a":                                    "a type at the end",
		"a int,":                               "a column name",
		"a int b int":                          `a comma at "b int"`,
		"a strng":                              `Did you mean "string"?`,
		`"a int`:                               "a closing",
		`" " int`:                              "needs a name",
		"\"\xff\" int":                         "UTF-8",
		"a int, A long":                        "the same name",
		"s int, ſ long":                        "the same name",
		"a decimal":                            `"("`,
		"a decimal(39,0)":                      "precision",
		"a decimal(2,3)":                       "scale",
		"a fixed[0]":                           "length",
		"a fixed[99999999999999999999]":        "a number",
		"a list<int":                           `">"`,
		"a map<int>":                           `","`,
		"a struct<x int, x int>":               `column "a"`,
		"a " + strings.Repeat("list<", 100000): "deep",
		strings.Repeat("a int,", MaxColumns) + "a int": "the limit",
	} {
		if _, err := ParseColumns(text); !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), words) {
			t.Errorf("%.40q: got error %v, want one that says %s", text, err, words)
		}
	}
}

func FuzzFormatUndoesParse(f *testing.F) {
	for text := range spellings {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		fields, err := ParseColumns(text)
		if err != nil {
			return
		}
		if again, err := ParseColumns(FormatColumns(fields)); err != nil || !reflect.DeepEqual(again, fields) {
			t.Fatalf("%q came back as %v, %v", text, again, err)
		}
	})
}

func TestAssignIDsAndFind(t *testing.T) {
	fields, _ := ParseColumns("a map<int, list<int>>, Price int")
	numbered, last := AssignIDs(fields, 10)
	parts := numbered[0].Type.Fields
	if got := fmt.Sprint(numbered[0].ID, numbered[1].ID, parts[0].ID, parts[1].ID, parts[1].Type.Fields[0].ID, last); got != "11 12 13 14 15 15" {
		t.Errorf("the ids are %s", got)
	}
	if fields[0].ID != 0 || fields[0].Type.Fields[0].ID != 0 {
		t.Error("the caller's fields were changed")
	}
	s := &Schema{Fields: numbered}
	if f, err := s.Find("PRICE"); err != nil || s.Index(f.ID) != 1 || s.Index(13) != -1 {
		t.Errorf("found %v, %v", f, err)
	}
	if _, err := s.Find("prise"); !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), `"Price"`) {
		t.Errorf("got error %v", err)
	}
}

func TestEmptyDefaultIsNotNullAfterJSON(t *testing.T) {
	for want, plain := range map[Value][]byte{nil: nil, "": {}, "x": []byte("x")} {
		var read Field
		text, err := json.Marshal(Field{Type: Type{Kind: String}, Default: plain})
		if err = errors.Join(err, json.Unmarshal(text, &read)); err != nil || read.DefaultValue() != want {
			t.Errorf("the default %#v came back as %#v, %v", want, read.DefaultValue(), err)
		}
	}
}
