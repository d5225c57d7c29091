package text

import (
	"errors"
	"testing"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/fuzzing"
)

func FuzzParse(f *testing.F) {
	fields, err := schema.ParseColumns(`a boolean, b int, c long, d float, e double, f decimal(9,2), g decimal(38,10),
		h date, i time, j timestamp, k timestamptz, l uuid, m fixed[3], n binary`)
	if err != nil {
		f.Fatal(err)
	}
	samples := fuzzing.Texts("true", "-1234", "12.50", "1.5e-3", "2024-02-29", "23:59:59.999999", "2024-01-02 03:04:05.25",
		"1960-01-02T03:04:05+05:30", "f79c3e09-677c-4bbd-a479-3f349cb785e7")
	fuzzing.Target{Samples: samples, Mutations: 500, Parse: func(t *testing.T, data []byte) error {
		refusal := errors.New("no type takes it")
		for _, field := range fields {
			if value, err := Parse(field.Type, string(data)); err == nil {
				printed := string(Append(nil, field.Type, value))
				if again, err := Parse(field.Type, printed); err != nil || string(Append(nil, field.Type, again)) != printed {
					t.Fatalf("as a %v it prints as %s, which parses as %v, %v", field.Type, printed, again, err)
				}
				refusal = nil
			}
		}
		return refusal
	}}.Run(f)
}
