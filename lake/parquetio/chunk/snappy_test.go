package chunk

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"

	"github.com/tarn-db/tarn/internal/testing/fuzzing"
)

// FuzzSnappy requires the library's verdict on every input, and its bytes.
func FuzzSnappy(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 1))
	var mixed []byte
	for len(mixed) < 3000 {
		piece := make([]byte, 1+random.IntN([]int{3, 12, 300}[random.IntN(3)]))
		for i := range piece {
			piece[i] = byte(random.IntN(1 + len(piece)))
		}
		mixed = append(mixed, bytes.Repeat(piece, 1+random.IntN(3))...)
		at := random.IntN(len(mixed))
		mixed = append(mixed, mixed[at:min(len(mixed), at+random.IntN(20))]...)
	}
	// The last is a literal and then a copy with a four-byte distance, which the encoder does not write here.
	samples := [][]byte{s2.EncodeSnappy(nil, mixed), s2.EncodeSnappy(nil, make([]byte, 500)), []byte("\x06\x04ab\x0f\x02\x00\x00\x00")}
	fuzzing.Target{Samples: samples, Mutations: 3000, Parse: func(t *testing.T, data []byte) error {
		size, _ := binary.Uvarint(data)
		if size > 1<<20 {
			return errPageSize
		}
		const guard = 64
		want, wantErr := snappy.DecodeStrict(nil, data)
		var err error
		for _, short := range []func(_, _ []byte, _, _ int) (int, int){expandShort, expandShortPortably} {
			got := make([]byte, size+guard)
			err = expandSnappy(got[:size], data, short)
			if wantErr == nil && (err != nil || !bytes.Equal(got[:size], want)) || !bytes.Equal(got[size:], make([]byte, guard)) {
				t.Fatalf("got %v, or other bytes than the library's", err)
			} else if _, n := binary.Uvarint(data); wantErr != nil && err == nil && n <= binary.MaxVarintLen32 {
				t.Fatalf("it passes, and the library says %v", wantErr)
			}
		}
		return err
	}}.Run(f)
}
