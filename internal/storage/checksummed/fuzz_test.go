package checksummed

import (
	"bytes"
	"testing"

	"github.com/tarn-db/tarn/internal/testing/fuzzing"
)

func FuzzOpen(f *testing.F) {
	format := Format{Kind: "round", Version: 1}
	samples := [][]byte{format.Encode(nil), format.Encode([]byte("{}\n"))}
	fuzzing.Target{Samples: samples, Mutations: 2000, Parse: func(t *testing.T, file []byte) error {
		payload, err := format.Decode("file", file)
		if _, want, _ := bytes.Cut(file, []byte("\n")); err == nil && !bytes.Equal(payload, want) {
			t.Fatalf("the payload is %q", payload)
		}
		return err
	}}.Run(f)
}
