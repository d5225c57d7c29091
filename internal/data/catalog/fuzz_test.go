package catalog

import (
	"strings"
	"testing"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/fuzzing"
)

// The input's lines are a table's name, a column to add, partition terms, a merge engine and an option.
func FuzzSpec(f *testing.F) {
	samples := fuzzing.Texts(
		"db.t\nm decimal(9,2) default 1.5\nday(at), \"unit, name\"\nversioned:n\ntombstone.retention=7d",
		"t\nm map<string, list<int>>\ntruncate(4, n)\naggregate\ntier.max-bytes=2GB")
	fuzzing.Target{Samples: samples, Mutations: 2000, Class: errs.ErrInvalid, Parse: func(_ *testing.T, data []byte) error {
		lines := strings.Split(string(data)+"\n\n\n\n", "\n")
		if _, err := ParseName(lines[0]); err != nil {
			return err
		}
		field, fallback, err := schema.ParseColumn(lines[1])
		if err != nil {
			return err
		}
		option, value, _ := strings.Cut(lines[4], "=")
		d, err := tryDefine(api.TableSpec{PartitionBy: schema.SplitList(lines[2]), Merge: lines[3], Options: settings{option: value}})
		if err == nil {
			_, err = d.Alter(AddColumns(NewColumn{Field: field, DefaultText: fallback}))
		}
		return err
	}}.Run(f)
}
