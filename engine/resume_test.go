package engine

import (
	"fmt"
	"sync"
	"testing"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/tablet"
)

func TestALoadsWriterIsListedUntilItFinishesAndNoCallerCanUseIt(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	result := must(f.Load(ctx, readerOf(textBatch(f.columns(), "1 a")), api.LoadRequest{ID: 7}))
	writers := must(f.Loads.Unfinished())
	wantEqual(t, "unfinished loads", len(writers), 1)
	for writer := range writers {
		wantEqual(t, "known as a load's", resume.IsLoadWriter(writer), true)
		wantEqual(t, "its sequence", must(f.Anyone().At(0).LastWrite(ctx, writer)).Sequence, 1)
		_, err := f.Write(ctx, textBatch(f.columns(), "2 b"), api.Upsert, api.Identity{Writer: writer, Sequence: 2})
		wantError(t, err, errs.ErrInvalid, "cannot start with #")
	}
	must(f.Loads.FinishLoad(result.Receipt))
	wantEqual(t, "unfinished loads", len(must(f.Loads.Unfinished())), 0)
}

func TestR3AnAbandonedTryOfALoadChangesNothing(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]api.LoadRequest{
		"an upsert": {}, "an export": {LoadOptions: api.LoadOptions{DeleteMissing: true}},
		"a delete": {LoadOptions: api.LoadOptions{Delete: true}}, "an update": {Update: true, Where: "TRUE"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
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
					must(f.Loads.FinishLoad(result.Receipt))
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
			wantEqual(t, "notes", len(must(f.Shared.Logs.List(ctx, f.Shared.LogsDirOf(f.Definition())+"/loads-retried"))), 1)
		})
	}
}

func TestR3ABatchThatAnEarlierTryHasOvertakenDoesNotPassForAReplay(t *testing.T) {
	t.Parallel()
	f := newCounter(t, 1)
	must(f.Write(ctx, textBatch(f.columns(), "1 1"), api.Upsert, api.Identity{Writer: "w", Sequence: 1}))
	// The retry has the same sequence number, and may have more events.
	_, err := f.Anyone().Write(ctx, 0, table.Write{Identity: api.Identity{Writer: "w", Sequence: 1}, Follows: new(uint64(0))})
	wantError(t, err, tablet.ErrOvertaken)
	must(f.Anyone().Write(ctx, 0, table.Write{Identity: api.Identity{Writer: "w", Sequence: 2}, Follows: new(uint64(1))}))
}

func TestR3ALoadThatAnEarlierTryOvertakesStopsAndResumesAfterIt(t *testing.T) {
	t.Parallel()
	const rows = 200
	f := newCounter(t, 1, tiny)
	input, options := f.typed(textBatch(f.columns(), numbered(1, rows, "%d 1")...)), api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true}, ID: 7}
	var late sync.Once
	options.Progress = func(applied, _ int64) {
		// A batch of an earlier try, cut to hold only the next row, lands between two of this one's.
		late.Do(func() {
			next := f.encode(fmt.Sprint(applied+1, " 1"))
			for writer := range must(f.Loads.Unfinished()) {
				must(f.Anyone().Write(ctx, 0, table.Write{Rows: next, Identity: api.Identity{Writer: writer, Sequence: uint64(applied) + 1}}))
			}
		})
	}
	_, err := f.Load(ctx, readerOf(input), options)
	wantError(t, err, tablet.ErrOvertaken)
	must(f.Load(ctx, readerOf(input), options))
	f.expect(numbered(1, rows, "%d 1")...)
}
