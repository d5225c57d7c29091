package merge

import (
	"encoding/hex"
	"errors"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// aggregated writes the values, one after another, to one key.
func aggregated(function, typeName, values string) (string, error) {
	fields, _ := schema.AssignIDs(must(schema.ParseColumns("id boolean, v "+typeName)), 0)
	codec, typ := row.NewCodec([]*schema.Schema{{Fields: fields}}, []int{1}), fields[1].Type
	config := Config{Kind: Aggregate, Functions: map[int]Function{2: must(ParseFunction(function, fields[1]))}}
	engine := config.New(codec.Layout, Options{ListDelimiter: ";"})
	var stored Stored
	for _, value := range strings.Fields(values) {
		var plain []byte
		if value != "null" {
			plain = schema.AppendPlain([]byte{}, typ, must(text.Parse(typ, value)))
		}
		decision, err := engine(stored, Change{Row: codec.Join([][]byte{{1}, plain})})
		if err != nil {
			return "", err
		}
		stored.Row = decision.Row
	}
	if v := codec.Value(stored.Row, 1); v != nil {
		return string(text.Append(nil, typ, v)), nil
	}
	return "null", nil
}

func set32(members ...uint32) string {
	return hex.EncodeToString(must(roaring.BitmapOf(members...).ToBytes()))
}

func set64(members ...uint64) string {
	return hex.EncodeToString(must(roaring64.BitmapOf(members...).ToBytes()))
}

func TestFunctions(t *testing.T) {
	nines := strings.Repeat("9", 38)
	for _, c := range [][4]string{
		{"sum", "int", "null 2 null -5", "-3"},
		{"sum", "int", "null null", "null"},
		{"sum", "long", "9223372036854775806 1", "9223372036854775807"},
		{"sum", "float", "0.1 0.2", "0.3"},
		{"sum", "double", "Infinity 1", "Infinity"},
		{"sum", "decimal(4,2)", "99.98 0.01 -100e-2", "98.99"},
		{"sum", "decimal(38,0)", nines + " -" + nines, "0"},
		{"product", "long", "3 null -4", "-12"},
		{"product", "int", "0 5", "0"},
		{"product", "double", "1.5 4", "6"},
		{"product", "decimal(9,2)", "1.50 2.00", "3.00"},
		{"product", "decimal(9,2)", "-0.05 0.50", "-0.03"},
		{"min", "string", "b null a c", "a"},
		{"min", "double", "NaN 2", "2"},
		{"max", "decimal(20,1)", "-3 -20", "-3.0"},
		{"max", "date", "1969-01-01 2001-02-03 null", "2001-02-03"},
		{"first", "int", "null 1", "null"},
		{"first", "int", "1 2", "1"},
		{"last", "int", "1 null", "null"},
		{"first_non_null", "int", "null 1 2", "1"},
		{"last_non_null", "int", "1 2 null", "2"},
		{"listagg", "string", "null a null b a", "a;b;a"},
		{"bool_and", "boolean", "true null false true", "false"},
		{"bool_or", "boolean", "false true false", "true"},
		{"roaring32", "binary", "null " + set32(1, 9) + " null " + set32(9, 70000), set32(1, 9, 70000)},
		{"roaring64", "binary", set64(1<<40) + " " + set64(3), set64(3, 1<<40)},
	} {
		if got, err := aggregated(c[0], c[1], c[2]); err != nil || got != c[3] {
			t.Errorf("%s of %s %s: got %s, %v, want %s", c[0], c[1], c[2], got, err, c[3])
		}
	}
}

func TestOverflowAndBadBitmapsAreBadInput(t *testing.T) {
	nines := strings.Repeat("9", 38)
	for _, c := range [][3]string{
		{"sum", "int", "2147483647 1"},
		{"sum", "long", "-9223372036854775808 -1"},
		{"sum", "float", "3e38 3e38"},
		{"sum", "decimal(4,2)", "-99.99 -0.01"},
		{"sum", "decimal(38,0)", nines + " " + nines},
		{"product", "int", "65536 32768"},
		{"product", "long", "4294967296 4294967296"},
		{"product", "long", "-1 -9223372036854775808"},
		{"product", "long", "-9223372036854775808 -1"},
		{"product", "double", "1e200 1e200"},
		{"product", "decimal(38,0)", nines + " " + nines},
		{"roaring32", "binary", "00ff"},
		{"roaring32", "binary", set32(1) + "00"},
		{"roaring64", "binary", "ffffffffffffff7f"},
		{"roaring64", "binary", set64(1) + " " + set32(1)},
	} {
		if got, err := aggregated(c[0], c[1], c[2]); !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), `key (true), column "v"`) {
			t.Errorf("%s of %s %s: got %s, %v", c[0], c[1], c[2], got, err)
		}
	}
}
