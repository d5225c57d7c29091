package warehouse

import (
	"testing"

	"github.com/tarn-db/tarn/internal/catalog"
	"github.com/tarn-db/tarn/internal/errs"
)

func TestALoadsWriterIsListedUntilItFinishesAndNoCallerCanUseIt(t *testing.T) {
	f := newPairs(t, catalog.Spec{})
	result := must(f.Load(ctx, readerOf(textBatch(f.columns(), "1 a")), LoadOptions{ID: 7}))
	writers := must(f.loads.unfinished())
	wantEqual(t, "unfinished loads", len(writers), 1)
	for writer := range writers {
		wantEqual(t, "known as a load's", isLoadWriter(writer), true)
		wantEqual(t, "its sequence", must(f.bucket(0).lastWrite(ctx, writer)).Sequence, 1)
		_, err := f.Write(ctx, textBatch(f.columns(), "2 b"), Upsert, Identity{Writer: writer, Sequence: 2})
		wantError(t, err, errs.ErrInvalid, "cannot start with #")
	}
	must(f.FinishLoad(result.Receipt))
	wantEqual(t, "unfinished loads", len(must(f.loads.unfinished())), 0)
}
