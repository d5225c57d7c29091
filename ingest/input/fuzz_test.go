package input

import (
	"bytes"
	"testing"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/fuzzing"
)

// fuzzInput infers a table from what wrap makes of the input, and reads it.
func fuzzInput(f *testing.F, mutations int, wrap func(string) string, samples ...string) {
	fuzzing.Target{Samples: fuzzing.Texts(samples...), Mutations: mutations, Class: errs.ErrInvalid, Parse: func(t *testing.T, data []byte) error {
		_, _, err := load{paths: []string{"-"}, opt: Options{Stdin: bytes.NewReader([]byte(wrap(string(data))))}}.run(t)
		return err
	}}.Run(f)
}

func asItIs(content string) string { return content }

func FuzzText(f *testing.F) {
	fuzzInput(f, 100, asItIs, cleanCSV, cleanJSON, "sep=;\r\na;b\r\n\"x\"\"\ny\";1.234,5\r\n", `[{"a":{"b":[1,null,2e3]},"c":"\u00e9\n"}]`)
}

func FuzzArrowAndParquet(f *testing.F) {
	forms := binaryForms(foreignBatch())
	fuzzInput(f, 100, asItIs, forms["parquet"], forms["arrow file"], forms["arrow stream"])
}

// The input is a sheet, inside a sound archive.
func FuzzSheet(f *testing.F) {
	fuzzInput(f, 100, func(rows string) string { return workbookOf(false, rows) }, cleanSheet)
}
