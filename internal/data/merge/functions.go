package merge

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// Function names how the aggregate engine combines one column.
type Function string

// DefaultFunction combines the columns that were given none.
const DefaultFunction Function = "last_non_null"

// fold combines a stored plain value with an incoming one. Nil is null. It changes neither.
type fold func(stored, incoming []byte, isNew bool) ([]byte, error)

// combiner is a fold of two values that are not null.
type combiner func(t schema.Type, stored, incoming []byte) ([]byte, error)

type function struct {
	// kinds is nil if any type will do.
	kinds []schema.Kind
	// Either fold is set, or combine, in which case nulls are skipped.
	fold      fold
	combine   combiner
	canRefuse bool
}

var (
	numbers = []schema.Kind{schema.Int, schema.Long, schema.Float, schema.Double, schema.Decimal}
	ordered = append([]schema.Kind{
		schema.Boolean, schema.Date, schema.Time, schema.Timestamp, schema.TimestampTZ,
		schema.String, schema.UUID, schema.Fixed, schema.Binary,
	}, numbers...)
)

var functions = map[Function]function{
	"sum":            {kinds: numbers, combine: sum, canRefuse: true},
	"product":        {kinds: numbers, combine: product, canRefuse: true},
	"min":            {kinds: ordered, combine: extreme(-1)},
	"max":            {kinds: ordered, combine: extreme(+1)},
	"first":          {fold: first},
	"last":           {fold: func(_, incoming []byte, _ bool) ([]byte, error) { return incoming, nil }},
	"first_non_null": {combine: func(_ schema.Type, stored, _ []byte) ([]byte, error) { return stored, nil }},
	DefaultFunction:  {combine: func(_ schema.Type, _, incoming []byte) ([]byte, error) { return incoming, nil }},
	"listagg":        {kinds: []schema.Kind{schema.String}},
	"bool_and":       {kinds: []schema.Kind{schema.Boolean}, combine: extreme(-1)},
	"bool_or":        {kinds: []schema.Kind{schema.Boolean}, combine: extreme(+1)},
	"roaring32":      {kinds: []schema.Kind{schema.Binary}, fold: unionRoaring32, canRefuse: true},
	"roaring64":      {kinds: []schema.Kind{schema.Binary}, fold: unionRoaring64, canRefuse: true},
}

// Function returns the function that combines a column.
func (c Config) Function(fieldID int) Function {
	return cmp.Or(c.Functions[fieldID], DefaultFunction)
}

// ParseFunction returns the function of that name, if it can combine this column.
func ParseFunction(name string, f schema.Field) (Function, error) {
	parsed := Function(strings.ToLower(name))
	spec, known := functions[parsed]
	if !known {
		var names []string
		for _, other := range slices.Sorted(maps.Keys(functions)) {
			names = append(names, string(other))
		}
		return "", errs.Invalidf("%q is not an aggregate function.%s",
			name, cmp.Or(errs.Suggest(name, names), " They are "+strings.Join(names, ", ")))
	}
	if spec.kinds != nil && !slices.Contains(spec.kinds, f.Type.Kind) {
		return "", errs.Invalidf("%s cannot combine column %q, whose type is %s", parsed, f.Name, f.Type)
	}
	return parsed, nil
}

func (f Function) fold(t schema.Type, options Options) fold {
	spec := functions[f]
	if f == "listagg" {
		spec.combine = func(_ schema.Type, stored, incoming []byte) ([]byte, error) {
			return bytes.Join([][]byte{stored, incoming}, []byte(options.ListDelimiter)), nil
		}
	}
	if spec.fold != nil {
		return spec.fold
	}
	return func(stored, incoming []byte, _ bool) ([]byte, error) {
		switch {
		case stored == nil:
			return incoming, nil
		case incoming == nil:
			return stored, nil
		}
		return spec.combine(t, stored, incoming)
	}
}

func first(stored, incoming []byte, isNew bool) ([]byte, error) {
	if isNew {
		return incoming, nil
	}
	return stored, nil
}

// extreme takes the incoming value if it compares to the stored one as sign says.
func extreme(sign int) combiner {
	return func(t schema.Type, stored, incoming []byte) ([]byte, error) {
		if schema.Compare(schema.FromPlain(t, incoming), schema.FromPlain(t, stored)) == sign {
			return incoming, nil
		}
		return stored, nil
	}
}
