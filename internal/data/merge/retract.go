package merge

import (
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// Negate turns the fields of a row into those of a partial row that takes it out
// of an aggregate's sums. It leaves the columns for which a value met twice does
// no harm, such as max. On an error it returns the place of the column.
func (c Config) Negate(layout *row.Layout, fields [][]byte) (column int, err error) {
	for column, plain := range fields {
		f := &layout.Schema.Fields[column]
		switch function := c.Function(f.ID); {
		case slices.Contains(layout.KeyColumns(), column):
		case plain == nil || row.IsAbsent(plain):
			fields[column] = row.Absent
		case function == "sum":
			if fields[column], err = negative(f.Type, plain); err != nil {
				return column, err
			}
		case function == "product" || function == "listagg":
			return column, fmt.Errorf("a -U row cannot be taken out of a %s", function)
		default:
			fields[column] = row.Absent
		}
	}
	return 0, nil
}

func negative(t schema.Type, plain []byte) ([]byte, error) {
	value := schema.FromPlain(t, plain)
	switch v := value.(type) {
	case int64:
		if v == math.MinInt64 || t.Kind == schema.Int && v == math.MinInt32 {
			return nil, fmt.Errorf("taking %d away overflows %s", v, text.Article(t))
		}
		value = -v
	case float64:
		value = -v
	case decimal128.Num:
		value = v.Negate()
	}
	return schema.AppendPlain(nil, t, value), nil
}
