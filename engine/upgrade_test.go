package engine

import (
	"path"
	"testing"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

// These tests store what earlier releases did, by writing to each tablet by itself.

// writeAsBefore applies a row to its bucket as a writer's next batch. It adds one to the writer's sequence number there.
func (f *fixture) writeAsBefore(writer string, position []byte, r string) {
	rows := f.encode(r)
	target := f.Anyone().At(f.Version().BucketOf(rows[0]))
	last := must(target.LastWrite(ctx, writer))
	must(target.Write(ctx, table.Write{Rows: rows, Identity: api.Identity{Writer: writer, Sequence: last.Sequence + 1}, Position: position}))
}

func (f *fixture) bucketOf(r string) int { return f.Version().BucketOf(f.encode(r)[0]) }

func TestPositionsByBucketAreTakenOver(t *testing.T) {
	t.Parallel()
	const events = 40
	rows := numbered(1, events, "%d 1")
	for name, reached := range map[string][3]int{"finished": {30, 30, 30}, "unfinished": {30, 10, 0}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newCounter(t, 3)
			for i, r := range rows {
				if i < reached[f.bucketOf(r)] {
					const releasedBytes = 40
					f.writeAsBefore("#source-s/0", change.Position{Offset: uint64(i + 1), Order: 1}.Append(nil)[:releasedBytes], r)
				}
			}
			for range 2 {
				for from := 0; from < events; from += 4 {
					must(f.Load(ctx, readerOf(f.stream(from+1, numbered(from+1, from+4, "put %d 1")...)), api.LoadRequest{LoadOptions: api.LoadOptions{Source: "s", NoTier: from != 8}}))
					if from == 12 {
						f.loseState()
					}
				}
				f.expect(rows...)
			}
			expect.Equal(t, "the table's position", must(change.ParsePosition(must(f.SourcePosition(ctx, "s", 0)))).Offset, events)
		})
	}
}

func TestAnInputWithoutPositionsIsStillKnownByItsDigest(t *testing.T) {
	t.Parallel()
	// The last release gave this name to these rows.
	const writer = "#source-s/015f2a79665fabe4169a121576b01316"
	rows := numbered(1, 6, "%d 1")
	load := func(f *fixture) (api.LoadResult, error) {
		input := f.events(func(int) change.Position { return change.Position{} }, numbered(1, 6, "put %d 1")...)
		return f.Load(ctx, readerOf(input), api.LoadRequest{LoadOptions: api.LoadOptions{Source: "s"}})
	}
	f := newCounter(t, 3)
	for _, r := range rows[:4] {
		f.writeAsBefore(writer, nil, r)
	}
	_, err := load(f)
	wantError(t, err, errs.ErrInvalid, "applied 4 of this input's 6 rows", errs.NothingWritten)
	f.expect(rows[:4]...)
	for _, r := range rows[4:] {
		f.writeAsBefore(writer, nil, r)
	}
	expect.Equal(t, "the counts", must(load(f)).WriteResult, api.WriteResult{Replayed: 6})
	f.expect(rows...)
}

func TestAnInterruptedTruncateIsFinished(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Buckets: 2})
	f.upsert(numbered(1, 10, "%d a")...)
	f.tier()
	f.remove("1", "2", "3")
	f.alter(func(d *catalog.Definition) error {
		d.Truncating = true
		return nil
	})
	_, err := f.try(api.Upsert, "id v", "11 a")
	wantError(t, err, errs.ErrRetry, "being truncated")
	_, err = f.Get(ctx, []any{"4"})
	wantError(t, err, errs.ErrRetry, "being truncated")
	f.crash()
	f.expect()
	f.upsert("3 b")
	f.crash()
	f.expectAlways("3 b")
}

func TestAnUnfinishedLoadKeepsItsRowsAndLosesItsNotes(t *testing.T) {
	t.Parallel()
	const writer = "#load-0123456789abcdef0123456789abcdef-0000000000000007"
	f := newCounter(t, 1)
	f.writeAsBefore(writer, nil, "1 1")
	for _, dir := range []string{"loads", "loads-taken", "loads-retried"} {
		check(f.Shared.Logs.Put(ctx, path.Join(f.Shared.LogsDirOf(f.Definition()), dir, writer), nil))
	}
	f.reopen()
	f.expectAlways("1 1")
	must(f.GC(ctx, api.GCOptions{}))
	f.same("notes", f.paths("/data/changelog", writer))
	f.loseState()
	expect.Equal(t, "the load's sequence number", must(f.Anyone().At(0).LastWrite(ctx, writer)).Sequence, 0)
	f.expect("1 1")
	_, err := f.Write(ctx, textBatch(f.columns(), "2 1"), api.Upsert, api.Identity{Writer: writer, Sequence: 2})
	wantError(t, err, errs.ErrInvalid, "cannot start with #")
}
