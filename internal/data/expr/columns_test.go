package expr

import (
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
)

func TestMultiplyIsExact(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		v, factor := decimal128.New(int64(rng.Uint64())>>rng.IntN(64), rng.Uint64()), powerOfTen(rng.IntN(39))
		p, got := multiply(v, factor), new(big.Int)
		for _, word := range p.magnitude {
			got.Lsh(got, 64).Or(got, new(big.Int).SetUint64(word))
		}
		got.Mul(got, big.NewInt(int64(p.sign)))
		if want := new(big.Int).Mul(v.BigInt(), factor.BigInt()); got.Cmp(want) != 0 {
			t.Fatalf("%v times %v gave %v, want %v", v.BigInt(), factor.BigInt(), got, want)
		}
	}
}
