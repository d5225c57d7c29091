package engine

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/unionread"
)

func (f *fixture) pin() string { return must(f.engine.Pin(ctx, "", api.PinOptions{})).ID }

// expectAt reads the table at a pin in each of Tarn's own ways, and as an Iceberg engine does.
func (f *fixture) expectAt(pin string, rows ...string) {
	f.Helper()
	f.same("the scan at the pin", f.scan(api.Query{At: pin}), rows...)
	expect.Equal(f, "the count at the pin", must(f.Count(ctx, api.Query{At: pin})), int64(len(rows)))
	plan := must(f.Plan(ctx, api.Query{At: pin}))
	defer plan.Release()
	var inSplits int64
	for _, split := range must(plan.Splits(3)) {
		inSplits += must(unionread.CountRows(must(f.ReadSplit(ctx, split))))
	}
	expect.Equal(f, "the rows of the splits at the pin", inSplits, int64(len(rows)))
	if !f.isPaimon() {
		f.same("the staged snapshot at the pin", f.stagedRows(must(f.PinnedMetadata(ctx, pin))), rows...)
	}
}

func (f *fixture) refusedAt(pin string, class error, phrases ...string) {
	f.Helper()
	_, err := f.tryScan(api.Query{At: pin})
	wantError(f, err, class, phrases...)
	if !f.isPaimon() {
		_, err = f.PinnedMetadata(ctx, pin)
		wantError(f, err, class, phrases...)
	}
}

func (f *fixture) createOfStrings(name string) *Table {
	spec := api.TableSpec{Schema: schema.ArrowSchema(must(schema.ParseColumns("id string, v string"))), Key: []string{"id"}, Buckets: 2}
	return must(f.engine.Create(ctx, name, must(catalog.FromSpec(spec))))
}

// keptByPins returns the kinds of thing that a gc says it keeps for pins.
func keptByPins(result api.GCResult) (kinds []string) {
	for _, kept := range result.Kept {
		for _, item := range kept.Items {
			if kept.Rule == "pinned" && !slices.Contains(kinds, item.Kind) {
				kinds = append(kinds, item.Kind)
			}
		}
	}
	return kinds
}

func TestR18PinOutlivesRoundsCompactionGCAndACrash(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"iceberg", "paimon"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			f := newPairs(t, api.TableSpec{Format: format, Buckets: 2})
			empty := f.pin()
			f.upsert("1 secret", "2 a", "3 a")
			untiered := f.pin()
			under := ids.SnapshotID(f.tier().SnapshotID)
			f.upsert("2 b", "4 b")
			f.remove("3")
			mixed := f.pin()
			check := func() {
				f.expectAt(empty)
				f.expectAt(untiered, "1 secret", "2 a", "3 a")
				f.expectAt(mixed, "1 secret", "2 b", "4 b")
				f.same("a filter at the pin", f.scan(api.Query{At: mixed, Where: "id = 2"}), "2 b")
			}
			f.upsert("1 c", "2 c", "5 c")
			f.crash()
			check()
			f.tier()
			expect.Equal(t, "whether the pin's snapshot is tagged", f.pinned(under), true)
			must(f.truncate())
			f.upsert("9 d")
			f.tier()
			must(f.Compact(ctx, api.CompactOptions{Full: true}))
			f.crash()
			kinds := keptByPins(f.collectAll())
			for _, kind := range []string{"snapshot", "data", "rowpos", "changelog"} {
				expect.Equal(t, "whether gc says that a pin keeps a "+kind, slices.Contains(kinds, kind), true)
			}
			f.loseState()
			check()
			f.expect("9 d")

			for _, pin := range []string{empty, untiered} {
				must(0, f.engine.Unpin(ctx, pin))
			}
			f.crash()
			f.collectAll()
			f.expectAt(mixed, "1 secret", "2 b", "4 b")
			f.refusedAt(untiered, errs.ErrInvalid, "released")
			f.elapsed.Add(int64(api.DefaultPinTerm))
			f.refusedAt(mixed, errs.ErrInvalid, "expired")
			f.same("what pins keep at the end", keptByPins(f.collectAll()))
			f.same("the files with an erased row", f.filesWith("secret"))
			f.same("the pins' files", f.paths("/data/changelog/default/transactions/pins", ""))
			expect.Equal(t, "whether the snapshot is still tagged", f.pinned(under), false)
		})
	}
}

func TestR18ReadAtAPinHasItsColumns(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"iceberg", "paimon"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, "id long, n int, old string, v string", api.TableSpec{Format: format})
			f.upsert("1 1 x a")
			untiered := f.pin()
			f.tier()
			tiered := f.pin()
			f.alter(catalog.RenameColumn("v", "w"))
			f.upsert("2 2 y b")
			renamed := f.pin()
			f.alter(catalog.WidenColumn("n", must(schema.ParseType("long"))))
			f.alter(catalog.DropColumn("old"))
			f.alter(addColumn("extra string"))
			f.upsert("1 5000000000 c e")
			f.tier()
			f.collectAll()
			for pin, last := range map[string]string{untiered: "v", tiered: "v", renamed: "w"} {
				rows := must(f.Scan(ctx, api.Query{At: pin, Limit: api.NoRows}))
				expect.Equal(t, "the type of n", rows.Schema().Field(1).Type.String(), "int32")
				expect.Equal(t, "the last column", rows.Schema().Field(3).Name, last)
				rows.Release()
				f.same("a filter on a dropped column", f.scan(api.Query{At: pin, Where: "old = 'x'", Columns: []string{last}}), "a")
				if !f.isPaimon() {
					staged := f.openStaged(must(f.PinnedMetadata(ctx, pin))).Schema()
					expect.Equal(t, "the staged columns", fmt.Sprintf("%s %s", staged.Field(1).Type, staged.Field(3).Name), "int "+last)
				}
			}
			f.expectAt(untiered, "1 1 x a")
			f.expectAt(tiered, "1 1 x a")
			f.expectAt(renamed, "1 1 x a", "2 2 y b")
		})
	}
}

func TestR18PinsAreStagedOnDemandAndShared(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Format: "iceberg"})
	f.upsert("1 a")
	first, second := f.pin(), must(f.engine.Pin(ctx, "", api.PinOptions{Term: 5 * time.Hour})).ID
	f.upsert("1 b")
	later := f.pin()
	expect.Equal(t, "the bytes staged before any load", f.collectStaged(false), 0)
	shared, own := must(f.PinnedMetadata(ctx, first)), must(f.PinnedMetadata(ctx, later))
	expect.Equal(t, "the metadata of an equal pin", must(f.PinnedMetadata(ctx, second)).Location, shared.Location)
	both := f.collectStaged(true)
	f.same("the later view", f.stagedRows(own), "1 b")
	check(f.engine.Unpin(ctx, later))
	check(f.engine.Unpin(ctx, first))
	if left := f.collectStaged(false); left == 0 || left >= both {
		t.Errorf("%d of %d staged bytes are left, with one of two views in use", left, both)
	}
	// An engine loads a table once, and may read it for the pin's whole term.
	f.crash()
	f.tier()
	f.outlive(3)
	expect.Equal(t, "whether gc says that a pin keeps staged files", slices.Contains(keptByPins(f.collectAll()), "staged"), true)
	f.same("the view after a crash", f.stagedRows(shared), "1 a")
	f.outlive(2)
	expect.Equal(t, "the bytes staged at the end", f.collectStaged(false), 0)
}

func TestR18PinsHoldWholeTransactions(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Buckets: 2})
	other := f.createOfStrings("u")
	write := func(version int) error {
		tables := []string{"t", "u"}
		_, err := f.engine.Transact(ctx, api.TransactionRequest{}, func() (w api.TableWrite, _ error) {
			if len(tables) == 0 {
				return w, io.EOF
			}
			w.Table, tables = tables[0], tables[1:]
			batch := textBatch([]string{"id", "v"}, numberedPairs(0, 6, fmt.Sprint(version))...)
			if w.Table == "t" {
				batch = f.typed(batch)
			}
			w.Rows = readerOf(batch)
			return w, nil
		})
		return err
	}
	check(write(0))
	writing, stop := context.WithCancel(ctx)
	done := make(chan error)
	go func() {
		var err error
		for version := 1; err == nil && writing.Err() == nil; version++ {
			err = write(version)
		}
		done <- err
	}()
	for seen := map[string]bool{}; len(seen) < 30 && !t.Failed(); {
		pin := f.pin()
		rows := f.scan(api.Query{At: pin})
		_, version, _ := strings.Cut(rows[0], " ")
		seen[version] = true
		f.same("the first table", rows, numberedPairs(0, 6, version)...)
		expect.Equal(t, "the second table's rows of that version", must(other.Count(ctx, api.Query{At: pin, Where: "v = '" + version + "'"})), 6)
		check(f.engine.Unpin(ctx, pin))
		if len(seen)%10 == 0 {
			f.tier()
		}
	}
	stop()
	check(<-done)
}

func TestR18ScanOutlivesItsPin(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.upsert("1 a", "2 a")
	f.tier()
	f.upsert("2 b")
	pin := f.pin()
	plan := must(f.Plan(ctx, api.Query{At: pin}))
	check(f.engine.Unpin(ctx, pin))
	must(f.truncate())
	f.tier()
	f.collectAll()
	expect.Equal(t, "the rows", must(unionread.CountRows(plan.Scan(ctx, func() {}))), 2)
}

func TestR18BadPinsAreRefused(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.createOfStrings("sales.t")
	f.createOfStrings("gone")
	pin := f.pin()
	for _, term := range []time.Duration{-time.Second, api.LongestPinTerm + time.Second} {
		_, err := f.engine.Pin(ctx, "", api.PinOptions{Term: term})
		wantError(t, err, errs.ErrInvalid, "7 days")
	}
	_, err := f.engine.Pin(ctx, "absent", api.PinOptions{})
	wantError(t, err, errs.ErrNotFound, "no table to pin")
	_, err = f.engine.Pin(ctx, "a.b", api.PinOptions{})
	wantError(t, err, errs.ErrInvalid, "not a namespace")

	unknown := must(api.ParsePinID(pin))
	unknown.Random++
	f.refusedAt(unknown.String(), errs.ErrInvalid, "no pin")
	wantError(t, f.engine.Unpin(ctx, unknown.String()), errs.ErrInvalid, "no pin")
	for _, text := range []string{"x", pin + "/..", " " + pin[7:] + " ", "../" + pin} {
		f.refusedAt(text, errs.ErrInvalid, "not the id of a pin")
		wantError(t, f.engine.Unpin(ctx, text), errs.ErrInvalid, "not the id of a pin")
	}
	f.refusedAt(must(f.engine.Pin(ctx, "sales", api.PinOptions{})).ID, errs.ErrNotFound, "namespace sales")
	for _, query := range []api.Query{{At: pin, LakeOnly: true}, {At: pin, SnapshotID: 1}, {At: pin, AsOf: time.Now()}} {
		_, err := f.tryScan(query)
		wantError(t, err, errs.ErrInvalid, "at a pin cannot")
	}
	scan := func(name string) (array.RecordReader, error) {
		reader, err := f.engine.Reader(ctx, name)
		if err != nil {
			return nil, err
		}
		return reader.Scan(ctx, api.Query{At: pin})
	}
	_, err = scan("t$files")
	wantError(t, err, errs.ErrInvalid, "system table")
	check(f.engine.Drop(ctx, "gone"))
	_, err = scan("gone")
	wantError(t, err, errs.ErrNotFound, "gone")
	f.createOfStrings("gone")
	_, err = scan("gone")
	wantError(t, err, errs.ErrNotFound, "made after pin")
	f.expectAt(pin)
}

// A recovery that loses the changelog gives its offsets to other rows.
func TestR18RecoveryTakesATableOutOfItsPins(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Buckets: 1})
	other := f.createOfStrings("u").Definition().Table
	f.upsert("1 a")
	f.tier()
	f.upsert("2 a")
	pin := f.pin()
	f.reopen(func() {
		check(f.disk.RemoveAll("/data/changelog/default/t." + f.Definition().UUID))
		check(f.disk.RemoveAll("/data/state"))
	})
	f.recover(api.RecoverOptions{AcceptLoss: true})
	f.upsert("3 b")
	f.refusedAt(pin, errs.ErrInvalid, "has been recovered")
	must(must(f.engine.Table(ctx, other)).Count(ctx, api.Query{At: pin}))
	f.expectAt(f.pin(), "1 a", "3 b")
}

func TestR18PinsAreBounded(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{Buckets: 1})
	f.upsert("1 a")
	pins := make([]string, api.MostPins)
	for i := range pins {
		pins[i] = f.pin()
	}
	f.reopen()
	_, err := f.engine.Pin(ctx, "", api.PinOptions{})
	wantError(t, err, errs.ErrInvalid, "2000 pins", "tarn unpin")
	check(f.engine.Unpin(ctx, pins[7]))
	f.pin()
	f.expectAt(pins[0], "1 a")
	f.elapsed.Add(int64(api.DefaultPinTerm))
	f.expectAt(f.pin(), "1 a")
}
