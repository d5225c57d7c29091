package parquetio

import (
	"bytes"
	"maps"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/fuzzing"
)

// The samples have no checksums, so damage reaches every decoder.
func FuzzFile(f *testing.F) {
	fields := columns(f, "a boolean, b int, c long, d float, n string, q binary, f decimal(20,2), u map<string, struct<x: list<int>, y: float>>")
	batch := buildBatch(arrow.NewSchema(withIDs(fields), nil), newGenerator(1, 10, 0.2).rows(fields, 20))
	var samples [][]byte
	for _, options := range append(slices.Collect(maps.Values(foreignOptions)), nil) {
		var out bytes.Buffer
		w, err := pqarrow.NewFileWriter(batch.Schema(), &out, parquet.NewWriterProperties(options...), pqarrow.DefaultWriterProps())
		check(f, err)
		check(f, w.Write(batch))
		check(f, w.Close())
		samples = append(samples, out.Bytes())
	}
	fuzzing.Target{Samples: samples, Mutations: 300, Class: errs.ErrCorrupt, Parse: func(t *testing.T, data []byte) error {
		if _, err := readRows(data, fields, nil); err != nil {
			return err
		}
		file := open(t, data)
		for group := range file.RowGroups() {
			for _, field := range fields {
				file.Stats(group, field)
			}
		}
		return nil
	}}.Run(f)
}
