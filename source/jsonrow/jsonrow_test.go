package jsonrow

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/internal/testing/fuzzing"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
)

func collect(into *[]string) Visitor {
	return func(name string, v cell.Cell) error {
		*into = append(*into, fmt.Sprintf("%q=%d%q", name, v.Form, v.Text))
		return nil
	}
}

// Each trusts its text, so it must agree with Scan on everything that Scan takes.
func FuzzEachAgreesWithScan(f *testing.F) {
	samples := fuzzing.Texts(`{}`, `[ ]`, `{"a":1,"b" : [1,{"c":"]}\"\\"}],"":null}`, "[NaN,-Infinity,\n\t1e-3 ,true,\"\\u00322024\",[[]],{}] 7", `{"\u00e9:":"a, b"}`)
	fuzzing.Target{Samples: samples, Mutations: 2000, Parse: func(t *testing.T, data []byte) error {
		s := string(data)
		if s == "" || s[0] != '{' && s[0] != '[' {
			return nil
		}
		var scanned, cut []string
		rest, err := Scan(s, collect(&scanned))
		if err != nil {
			return err
		}
		if err := Each(s[:len(s)-len(rest)], collect(&cut)); err != nil || !slices.Equal(cut, scanned) {
			t.Fatalf("%s: Each gives %v and %v, and Scan %v", s, cut, err, scanned)
		}
		return nil
	}}.Run(f)
}

func TestADecoderKeepsEachMembersIndex(t *testing.T) {
	t.Parallel()
	var d Decoder
	decode := func(s string) error {
		d.Reset(s)
		_, err := d.Decode(s)
		return err
	}
	if err := decode(`{"a":1,"b":"x"}`); err != nil {
		t.Fatal(err)
	}
	for s, cause := range map[string]string{`{"lost":1,"a":`: source.ErrShort.Error(), `{"lost":1,"a":1,"a":2}`: "twice", `{"lost":1,}`: "malformed", `[1]`: "needs an object"} {
		if err := decode(s); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gives %v, want %q", s, err, cause)
		}
	}
	err := decode(`{"c":[NaN],"a":null}`)
	want := []cell.Cell{{Form: cell.Null}, {}, cell.Nested.Of("[NaN]")}
	if err != nil || !slices.Equal(d.Names, []string{"a", "b", "c"}) || !slices.Equal(d.Row, want) {
		t.Fatalf("got %v, the names %q and the row %v", err, d.Names, d.Row)
	}
}
