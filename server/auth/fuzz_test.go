package auth

import (
	"testing"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/fuzzing"
)

func FuzzTokens(f *testing.F) {
	samples := fuzzing.Texts("# who may call\nadmin 0123456789abcdef0123\nread fedcba9876543210fedc\n")
	fuzzing.Target{Samples: samples, Mutations: 2000, Class: errs.ErrInvalid, Parse: func(t *testing.T, data []byte) error {
		tokens, err := Parse("tokens", string(data))
		if err == nil && len(tokens) == 0 {
			t.Fatal("a file with no token was taken")
		}
		return err
	}}.Run(f)
}
