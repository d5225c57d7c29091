package server_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server"
)

// keyVersions is the newest version of a key that its writer has begun, and has had acknowledged.
type keyVersions struct{ begun, acknowledged atomic.Int64 }

// Every fifth version of a key is its deletion.
const deleteEvery = 5

func (k *keyVersions) writeNext(r *rig, table *tarn.Table, id int64) (err error) {
	version := k.begun.Add(1)
	if row := pairBatch(id, id+1, version); version%deleteEvery == 0 {
		_, err = table.Delete(r.ctx, row)
	} else {
		_, err = table.Upsert(r.ctx, row)
	}
	k.acknowledged.Store(version)
	return err
}

func checkUnionRead(r *rig, table *tarn.Table, keys []keyVersions) error {
	oldest := make([]int64, len(keys))
	for id := range keys {
		oldest[id] = keys[id].acknowledged.Load()
	}
	got, err := readPairs(table.Scan(r.ctx, tarn.Query{}))
	if err != nil {
		return err
	}
	for id := range keys {
		newest := keys[id].begun.Load()
		version, found := got[int64(id)]
		if !found {
			version = newest - newest%deleteEvery
		}
		if version < oldest[id] || version > newest {
			return fmt.Errorf("a read gave %v, and key %d must be at a version from %d to %d", got, id, oldest[id], newest)
		}
	}
	return nil
}

func TestUnionReadsAreExactDuringWritesAndRounds(t *testing.T) {
	const readers, writers, writesPerBurst = 4, 2, 12
	reads, bursts := 10_000, 50
	if testing.Short() {
		reads, bursts = 400, 8
	}
	r := newRig(t, server.Config{})
	table := r.create(tarn.TableSpec{Buckets: 2})
	direct, streamed := r.open(tarn.WithRetryFor(0)), r.open(tarn.WithRetryFor(0), tarn.WithScansViaServer())
	keys := make([]keyVersions, 6)

	// Reads set the pace of writes, and writes that of rounds, which bounds the lake's metadata on any machine.
	mayWrite, mayTier := make(chan struct{}, bursts), make(chan struct{}, 1)
	var reading, writing, tiering errgroup.Group
	for reader := range readers {
		reading.Go(func() error {
			for i := reader; i < reads; i += readers {
				from := direct
				if i%7 == 0 {
					from = streamed
				}
				if i%(reads/bursts) == 0 {
					mayWrite <- struct{}{}
				}
				if err := checkUnionRead(r, from, keys); err != nil {
					return fmt.Errorf("read %d: %w", i, err)
				}
			}
			return nil
		})
	}
	for writer := range writers {
		writing.Go(func() error {
			random := rand.New(rand.NewPCG(1, uint64(writer)))
			for range mayWrite {
				for range writesPerBurst {
					id := random.IntN(len(keys)/writers)*writers + writer
					if err := keys[id].writeNext(r, table, int64(id)); err != nil {
						return err
					}
					select {
					case mayTier <- struct{}{}:
					default:
					}
				}
			}
			return nil
		})
	}
	rounds := 0
	tiering.Go(func() error {
		for range mayTier {
			if _, err := table.Tier(r.ctx); err != nil {
				return err
			}
			rounds++
		}
		return nil
	})
	readErr := reading.Wait()
	close(mayWrite)
	writeErr := writing.Wait()
	close(mayTier)
	for _, err := range []error{tiering.Wait(), writeErr, readErr, checkUnionRead(r, direct, keys)} {
		r.ok(err)
	}
	t.Logf("%d reads beside %d rounds", reads, rounds)
}

// counterCall adds to a key, or looks it up if it adds nothing.
type counterCall struct{ key, add int64 }

const counterKeys = 3

var counterModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byKey := make([][]porcupine.Operation, counterKeys)
		for _, op := range history {
			key := op.Input.(counterCall).key
			byKey[key] = append(byKey[key], op)
		}
		return byKey
	},
	Init: func() any { return int64(0) },
	Step: func(sum, input, output any) (bool, any) {
		add := input.(counterCall).add
		return add != 0 || output == sum, sum.(int64) + add
	},
}

func (c counterCall) run(r *rig, table *tarn.Table) (sum int64, err error) {
	if c.add != 0 {
		_, err := table.Upsert(r.ctx, pairBatch(c.key, c.key+1, c.add))
		return 0, err
	}
	row, err := table.Get(r.ctx, c.key)
	if err != nil {
		return 0, err
	}
	defer row.Release()
	if row.NumRows() > 0 {
		sum = longsOf(row, 1)[0]
	}
	return sum, nil
}

func TestHistoryIsLinearizableThroughDropsAndRestarts(t *testing.T) {
	const clients, callsPerFault = 4, 25
	faults := 48
	if testing.Short() {
		faults = 12
	}
	r := newRig(t, server.Config{})
	table := r.create(summing(2))
	var clock, calls atomic.Int64
	var over atomic.Bool
	var running errgroup.Group
	defer func() { over.Store(true); _ = running.Wait() }()
	histories := make([][]porcupine.Operation, clients)
	for client := range clients {
		own, random := r.open(), rand.New(rand.NewPCG(2, uint64(client)))
		running.Go(func() error {
			defer over.Store(true)
			for !over.Load() {
				call, began := counterCall{random.Int64N(counterKeys), random.Int64N(2) * random.Int64N(1<<30)}, clock.Add(1)
				sum, err := call.run(r, own)
				if err != nil {
					return err
				}
				histories[client] = append(histories[client], porcupine.Operation{ClientId: client, Input: call, Call: began, Output: sum, Return: clock.Add(1)})
				calls.Add(1)
			}
			return nil
		})
	}
	for fault := 0; fault < faults && !over.Load(); fault++ {
		switch fault % 6 {
		case 0, 2:
			r.relay.drop()
		case 1, 3:
			r.relay.toClient.Store(int64(50 * fault))
		case 4:
			r.tier(table)
		case 5:
			r.restart()
		}
		next := calls.Load() + callsPerFault
		r.await("calls to go on", func() bool { return calls.Load() >= next || over.Load() })
	}
	over.Store(true)
	r.ok(running.Wait())

	history := slices.Concat(histories...)
	sums, err := readPairs(table.Scan(r.ctx, tarn.Query{}))
	r.ok(err)
	for key := range int64(counterKeys) {
		history = append(history, porcupine.Operation{Input: counterCall{key: key}, Call: clock.Add(1), Output: sums[key], Return: clock.Add(1)})
	}
	if result := porcupine.CheckOperationsTimeout(counterModel, history, ample); result != porcupine.Ok {
		t.Fatalf("the history of %d calls is %s", len(history), result)
	}
}

func TestLoadIsAppliedOnceWhereverItsConnectionBreaks(t *testing.T) {
	const rows = 600
	r := newRig(t, server.Config{Adjust: func(c *engine.Config) { c.Limits.LoadBatchBytes = 2 << 10 }})
	table := r.create(summing(2))
	var loads, replayed int64
	load := func(options tarn.LoadOptions) {
		t.Helper()
		var batches []arrow.RecordBatch
		for from := int64(0); from < rows; from += rows / 4 {
			batches = append(batches, pairBatch(from, from+rows/4, 1))
		}
		input, err := array.NewRecordReader(pairSchema, batches)
		r.ok(err)
		result, err := table.Load(r.ctx, input, options)
		r.ok(err)
		loads, replayed = loads+1, replayed+result.Replayed
		r.relay.toClient.Store(0)
		r.wantRows(table, pairMap(0, rows, loads))
	}
	for _, bytes := range []int64{20, 3000, 9000} {
		r.relay.toServer.Store(bytes)
		load(tarn.LoadOptions{})
	}
	// These fall in the progress reports, the result, and the reply to FinishLoad.
	for bytes := int64(1); bytes < 450; bytes += 20 {
		r.relay.toClient.Store(bytes)
		load(tarn.LoadOptions{})
	}
	// The rows are reported done twice: as progress, and with the result.
	for _, fault := range []func(){r.relay.drop, r.restart} {
		for _, atDoneReport := range []int{0, 1, 2} {
			struck, doneReports := false, 0
			load(tarn.LoadOptions{Progress: func(applied, total int64) {
				if applied == total {
					doneReports++
				}
				if !struck && doneReports >= atDoneReport {
					struck = true
					fault()
				}
			}})
		}
	}
	if replayed == 0 {
		t.Error("no load had to be resumed")
	}
}

func TestFirstTryOfALoadIsRefusedIfItArrivesLast(t *testing.T) {
	const rows = 600
	r := newRig(t, server.Config{})
	table := r.create(summing(2))
	input, err := array.NewRecordReader(pairSchema, []arrow.RecordBatch{pairBatch(0, rows, 1)})
	r.ok(err)
	r.relay.toServer.Store(rows)
	r.done(table.Load(r.ctx, input, tarn.LoadOptions{}))

	notes, err := filepath.Glob(filepath.Join(r.config.Dir, "changelog", "*", "*", "loads-retried", "*"))
	if r.ok(err); len(notes) != 1 {
		t.Fatalf("the retry left the notes %q", notes)
	}
	first := &tarnv1.LoadRequest{Table: "t"}
	r.done(fmt.Sscanf(filepath.Base(notes[0]), "%x-", &first.LoadId))
	first.ArrowIpc, err = arrowwire.Whole(pairSchema, pairBatch(0, rows, 1))
	r.ok(err)
	call, err := tarnv1.NewRowServiceClient(r.dial()).Load(r.ctx)
	r.ok(err)
	r.ok(errors.Join(call.Send(first), call.CloseSend()))
	r.wantCode(endOf(call.Recv), codes.InvalidArgument)
	r.wantRows(table, pairMap(0, rows, 1))
}

func TestSequenceNumberOutlastsARestart(t *testing.T) {
	r := newRig(t, server.Config{})
	table := r.create(summing(3))
	for _, replayed := range []int64{0, 10} {
		result, err := table.Upsert(r.ctx, pairBatch(0, 10, 1), tarn.WithSequence("w", 1))
		if r.ok(err); result.Replayed != replayed {
			t.Fatalf("got %+v, want %d rows replayed", result, replayed)
		}
		r.tier(table)
		r.restart()
	}
	r.wantRows(table, pairMap(0, 10, 1))
}
