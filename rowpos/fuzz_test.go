package rowpos

import (
	"testing"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/testing/fuzzing"
)

// The input is the payload, and gets a right checksum.
func FuzzSST(f *testing.F) {
	ssts, run := newStore(), make([]ids.RowID, 300)
	for i := range run {
		run[i] = ids.RowID(65500 + i)
	}
	var samples [][]byte
	for _, rowIDs := range [][]ids.RowID{{7}, {9, 1 << 40, 3, 70000, 5}, run} {
		check(ssts.Write(f.Context(), 1, rowIDs))
		samples = append(samples, must(sstFormat.Read(f.Context(), ssts.Store, ssts.Key(1))))
	}
	fuzzing.Target{Samples: samples, Mutations: 2000, Class: errs.ErrCorrupt, Parse: func(t *testing.T, payload []byte) error {
		check(ssts.Store.Put(t.Context(), ssts.Key(1), sstFormat.Encode(payload)))
		sst, err := ssts.Read(t.Context(), 1)
		if err != nil {
			return err
		}
		if _, err := sst.Locate(append([]ids.RowID{3, 5, 7, 9}, run...)); err != nil {
			return err
		}
		_, err = sst.RowIDs(int64(sst.rows + min(sst.holes, 1<<16)))
		return err
	}}.Run(f)
}
