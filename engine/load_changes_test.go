package engine

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

var opNames = map[string]change.Op{
	"put": change.Upsert, "delete": change.Delete, "retract": change.Retract, "from": change.Origin, "to": change.Arrive, "truncate": change.Truncate,
}

// stream makes a batch of events, each an operation and a row. They have the positions from first on.
func (f *fixture) stream(first int, events ...string) arrow.RecordBatch {
	return f.events(func(i int) change.Position { return change.Position{Offset: uint64(first + i), Order: 1} }, events...)
}

func (f *fixture) events(position func(i int) change.Position, events ...string) arrow.RecordBatch {
	marks := array.NewBinaryBuilder(memory.DefaultAllocator, arrow.BinaryTypes.Binary)
	var rows []string
	for i, event := range events {
		op, r, _ := strings.Cut(event, " ")
		marks.Append(change.Mark{Op: opNames[op], Position: position(i)}.Append(nil))
		rows = append(rows, r)
	}
	batch := textBatch(f.columns(), rows...)
	return array.NewRecordBatch(arrow.NewSchema(append(batch.Schema().Fields(), change.MarkField), nil), append(batch.Columns(), marks.NewArray()), batch.NumRows())
}

// randomStream returns events for a table of sums, and the rows that they leave.
func randomStream(random *rand.Rand) (events, rows []string) {
	model := map[int]int{}
	for moved := 100; len(events) < 150; {
		key, n := random.IntN(12), random.IntN(9)+1
		_, exists := model[key]
		switch choice := random.IntN(60); {
		case choice == 0:
			events = append(events, "truncate _ _")
			clear(model)
		case choice < 6:
			events = append(events, fmt.Sprintf("delete %d _", key))
			delete(model, key)
		case choice < 12 && exists:
			moved++
			events = append(events, fmt.Sprintf("from %d _", key), fmt.Sprintf("to %d _", moved), fmt.Sprintf("delete %d _", key))
			model[moved] = model[key]
			delete(model, key)
		case choice < 20:
			events, model[key] = append(events, fmt.Sprintf("retract %d %d", key, n)), model[key]-n
		default:
			events, model[key] = append(events, fmt.Sprintf("put %d %d", key, n)), model[key]+n
		}
	}
	for _, key := range slices.Sorted(maps.Keys(model)) {
		rows = append(rows, fmt.Sprintf("%d %d", key, model[key]))
	}
	return events, rows
}

// applyInChunks loads events from their start, in loads of random sizes.
func (f *fixture) applyInChunks(random *rand.Rand, events []string) error {
	for done := 0; done < len(events); {
		end := min(done+1+random.IntN(40), len(events))
		if strings.HasPrefix(events[end-1], "from") {
			end++
		}
		if _, err := f.Load(ctx, readerOf(f.stream(done+1, events[done:end]...)), api.LoadRequest{LoadOptions: api.LoadOptions{Source: "s", NoTier: true}}); err != nil {
			return err
		}
		done = end
	}
	return nil
}

func TestAStreamKilledAtRandomPointsEndsAsOneCleanRun(t *testing.T) {
	t.Parallel()
	kills := 0
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 8))
		events, want := randomStream(random)
		f := newCounter(t, 3, tiny)
		for {
			var left atomic.Int64
			left.Store(random.Int64N(10) + 1)
			f.watch(func(op errorfs.Op) error {
				if syncsChangelog(op) && left.Add(-1) < 0 {
					return errInjected
				}
				return nil
			})
			err := f.applyInChunks(random, events)
			if err == nil {
				break
			} else if kills++; !strings.Contains(err.Error(), errInjected.Error()) {
				t.Fatalf("seed %d: %v", seed, err)
			}
			if random.IntN(2) == 0 {
				f.crash()
			} else {
				check(f.restartOn(f.afterKill()))
			}
		}
		f.watch(nil)
		f.expect(want...)
		f.loseState()
		logged := len(f.changes())
		check(f.applyInChunks(random, events))
		expect.Equal(t, "records after one more run", len(f.changes()), logged)
	}
	if kills < 8 {
		t.Errorf("the streams were killed only %d times", kills)
	}
}

func TestAnEventThatComesTwiceInOneInputIsAppliedOnce(t *testing.T) {
	t.Parallel()
	f := newCounter(t, 2)
	f.upsert("9 9")
	events := f.stream(1, "put 1 1", "truncate _ _", "put 1 2", "put 2 3")
	foreseen := must(f.Load(ctx, readerOf(events, events), api.LoadRequest{LoadOptions: api.LoadOptions{Source: "s", DryRun: true}}))
	result := must(f.Load(ctx, readerOf(events, events), api.LoadRequest{LoadOptions: api.LoadOptions{Source: "s"}}))
	expect.Equal(t, "the counts", result.WriteResult, api.WriteResult{Inserted: 2, Deleted: 1, Replayed: 4})
	expect.Equal(t, "the dry run", foreseen.WriteResult, result.WriteResult)
	f.expect("1 2", "2 3")
	must(f.Load(ctx, readerOf(f.stream(3, "put 1 2")), api.LoadRequest{LoadOptions: api.LoadOptions{Source: "other"}}))
	f.expect("1 4", "2 3")
}

func TestAStreamHeedsTheTablesRules(t *testing.T) {
	t.Parallel()
	apply := func(f *fixture, options api.LoadRequest, events ...string) error {
		_, err := f.Load(ctx, readerOf(f.stream(1, events...)), options)
		return err
	}
	f := newPairs(t, api.TableSpec{Options: map[string]string{"delete.behavior": "error"}})
	wantError(t, apply(f, api.LoadRequest{}, "put 1 a", "truncate _ _"), errs.ErrInvalid, "refuses deletes")
	wantError(t, apply(f, api.LoadRequest{}, "put 1 a", "delete 2 _"), errs.ErrInvalid, "refuses deletes")
	f.expect()

	f = newPairs(t, api.TableSpec{Merge: "first", Options: map[string]string{"delete.behavior": "ignore"}})
	check(apply(f, api.LoadRequest{}, "put 1 _", "put 1 b", "delete 1 _", "truncate _ _"))
	f.expect("1 null")

	f = newPairs(t, api.TableSpec{})
	wantError(t, apply(f, api.LoadRequest{CheckTruncate: func() error { return errInjected }}, "put 1 a", "truncate _ _"), errInjected)
	_, err := f.Write(ctx, f.stream(1, "truncate _ _"), api.Upsert, api.Identity{})
	wantError(t, err, errs.ErrInvalid, "needs a load")
	f.expect()

	f = newPairs(t, api.TableSpec{Merge: "aggregate", Aggregates: map[string]string{"v": "listagg"}})
	wantError(t, apply(f, api.LoadRequest{}, "put 1 a", "retract 1 a"), errs.ErrInvalid, "row 2", "listagg")
}
