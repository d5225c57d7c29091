package simulation

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/fuzzing"
)

// stoppedTable has tombstones, deletion vectors and a tail.
func stoppedTable(f *testing.F, more func(*history)) *history {
	h := newHistory(2)
	if err := h.play(func() { h.populate(); h.collectAll(); more(h); h.stop() }); err != nil {
		f.Fatal(err)
	}
	return h
}

// useEverything may fail, but not panic.
func useEverything(h *history, use func(*engine.Table) error) (err error) {
	h.start()
	defer func() { err = errors.Join(err, h.engine.Close()) }()
	if h.table, err = h.engine.Table(ctx, tableName); err != nil {
		return err
	}
	return use(h.table)
}

func readAndTier(table *engine.Table) error {
	ignore := func(arrow.RecordBatch) {}
	err := errors.Join(visit(table.Scan(ctx, api.Query{RowID: true}))(ignore), visit(table.GetPrefix(ctx, []any{"1"}))(ignore))
	_, compactErr := table.Compact(ctx, api.CompactOptions{Full: true})
	return errors.Join(err, compactErr)
}

// fuzzSealed gives the newest file of a kind the input as its payload, under a right checksum.
func fuzzSealed(f *testing.F, kind string, more func(*history)) {
	origin, format := stoppedTable(f, more), checksummed.Format{Kind: kind, Version: 1}
	var path string
	var sample []byte
	check(store.NewFolder(origin.disk, "/", origin.env).Walk(ctx, "data", func(key string, _ store.Entry) error {
		if file := must(disk.ReadFile(origin.disk, "/"+key)); bytes.HasPrefix(file, []byte("tarn "+kind+" ")) && "/"+key > path {
			path, sample = "/"+key, must(format.Decode(key, file))
		}
		return nil
	}))
	if path == "" {
		f.Fatal("the table has no such file")
	}
	fuzzing.Target{Samples: [][]byte{sample}, Mutations: 20, Parse: func(_ *testing.T, payload []byte) error {
		h := origin.fork()
		check(disk.WriteFile(h.disk, path, format.Encode(payload)))
		if !strings.HasPrefix(path, stateArea) {
			check(h.disk.RemoveAll(stateArea))
		}
		return useEverything(h, readAndTier)
	}}.Run(f)
}

func nothing(*history) {}

func rebuild(h *history) {
	h.loseState()
	h.lookUpAll()
}

func FuzzRoundManifest(f *testing.F) { fuzzSealed(f, "round", nothing) }
func FuzzReadable(f *testing.F)      { fuzzSealed(f, "readable", nothing) }
func FuzzOrigin(f *testing.F)        { fuzzSealed(f, "origin", rebuild) }
func FuzzCheckpoint(f *testing.F)    { fuzzSealed(f, "checkpoint", (*history).checkpoint) }

func FuzzSplit(f *testing.F) {
	format := checksummed.Format{Kind: "split", Version: 1}
	check(useEverything(stoppedTable(f, nothing).fork(), func(table *engine.Table) error {
		plan := must(table.Plan(ctx, api.Query{Where: "id > 1", Columns: []string{"n"}, RowID: true}))
		defer plan.Release()
		sample := must(format.Decode("the split", must(plan.Splits(1))[0]))
		fuzzing.Target{Samples: [][]byte{sample}, Mutations: 1000, Parse: func(_ *testing.T, payload []byte) error {
			return visit(table.ReadSplit(ctx, format.Encode(payload)))(func(arrow.RecordBatch) {})
		}}.Run(f)
		return nil
	}))
}
