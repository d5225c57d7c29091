package engine

import (
	"sync"
	"testing"
	"testing/synctest"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/tablet"
)

func TestALoadsWriterIsListedUntilItFinishesAndNoCallerCanUseIt(t *testing.T) {
	f := newPairs(t, api.TableSpec{})
	result := must(f.Load(ctx, readerOf(textBatch(f.columns(), "1 a")), api.LoadRequest{ID: 7}))
	writers := must(f.loads.unfinished())
	wantEqual(t, "unfinished loads", len(writers), 1)
	for writer := range writers {
		wantEqual(t, "known as a load's", isLoadWriter(writer), true)
		wantEqual(t, "its sequence", must(f.bucket(0).lastWrite(ctx, writer)).Sequence, 1)
		_, err := f.Write(ctx, textBatch(f.columns(), "2 b"), api.Upsert, api.Identity{Writer: writer, Sequence: 2})
		wantError(t, err, errs.ErrInvalid, "cannot start with #")
	}
	must(f.FinishLoad(result.Receipt))
	wantEqual(t, "unfinished loads", len(must(f.loads.unfinished())), 0)
}

func TestR3AnAbandonedTryOfALoadChangesNothing(t *testing.T) {
	for name, options := range map[string]api.LoadRequest{
		"an upsert": {}, "an export": {LoadOptions: api.LoadOptions{DeleteMissing: true}},
		"a delete": {LoadOptions: api.LoadOptions{Delete: true}}, "an update": {Update: true, Where: "TRUE"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newPairs(t, api.TableSpec{})
			input := textBatch(f.columns(), "1 loaded")
			if options.Update {
				input = textBatch(f.columns()[1:], "loaded")
			}
			try := func(id uint64, earlier uint32) (api.LoadReply, error) {
				options.ID, options.EarlierTries = id, earlier
				return f.Load(ctx, readerOf(input), options)
			}
			finish := func(result api.LoadReply, err error) {
				if check(err); result.Receipt != "" {
					must(f.FinishLoad(result.Receipt))
				}
			}
			f.upsert("1 first")
			must(try(7, 2))
			finish(try(7, 16))
			finish(try(8, 0))
			f.upsert("1 later", "2 later")
			f.crash()
			for _, earlier := range []uint32{0, 2, 15} {
				_, err := try(7, earlier)
				wantError(t, err, errs.ErrInvalid, "a later try of this load has begun")
			}
			f.expect("1 later", "2 later")
			wantEqual(t, "notes", len(must(f.loads.names(f.loads.retriesDir()))), 1)
		})
	}
}

func TestR3ARetryWaitsForTheTryThatIsRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loads := loadRegistry{store: store.NewMemory(env.System()), dir: "loads"}
		release := must(loads.holdTry(t.Context(), 7, 0))
		must(loads.holdTry(t.Context(), 8, 0))()
		retried := make(chan error, 1)
		go func() {
			_, err := loads.holdTry(t.Context(), 7, 1)
			retried <- err
		}()
		synctest.Wait()
		wantEqual(t, "retries beside the first try", len(retried), 0)
		release()
		check(<-retried)
	})
}

func TestR3ABatchThatAnEarlierTryHasOvertakenDoesNotPassForAReplay(t *testing.T) {
	f := newCounter(t, 1)
	must(f.Write(ctx, textBatch(f.columns(), "1 1"), api.Upsert, api.Identity{Writer: "w", Sequence: 1}))
	// The retry has the same sequence number, and may have more events.
	_, err := f.writeBucket(ctx, 0, writeRows{Identity: api.Identity{Writer: "w", Sequence: 1}, Follows: 0, Strict: true})
	wantError(t, err, tablet.ErrOvertaken)
	must(f.writeBucket(ctx, 0, writeRows{Identity: api.Identity{Writer: "w", Sequence: 2}, Follows: 1, Strict: true}))
}

func TestR3ALoadThatAnEarlierTryOvertakesStopsAndResumesAfterIt(t *testing.T) {
	const rows = 200
	f := newCounter(t, 1, tiny)
	input, options := f.typed(textBatch(f.columns(), numbered(1, rows, "%d 1")...)), api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true}, ID: 7}
	var late sync.Once
	options.Progress = func(applied, _ int64) {
		// A batch of an earlier try, cut to hold only the next row, lands between two of this one's.
		late.Do(func() {
			e := must(newEncoder(f.version.Load(), input.Schema(), api.Upsert))
			next := must(e.encodeParts([]arrow.RecordBatch{input.NewSlice(applied, applied+1)}))[0]
			defer next.Release()
			for writer := range must(f.loads.unfinished()) {
				must(f.writeBucket(ctx, 0, e.order(next.Rows, api.Identity{Writer: writer, Sequence: uint64(applied) + 1})))
			}
		})
	}
	_, err := f.Load(ctx, readerOf(input), options)
	wantError(t, err, tablet.ErrOvertaken)
	must(f.Load(ctx, readerOf(input), options))
	f.expect(numbered(1, rows, "%d 1")...)
}
