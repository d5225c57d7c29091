package engine

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake/formats"
	"github.com/tarn-db/tarn/tablet"
)

var (
	agedLake = []string{"1 11", "3 1", "4 1", "5 1"}
	agedRows = []string{"1 11", "3 6", "5 1", "6 1"}
)

// aged returns a table of sums whose first changelog has expired, with a deletion vector, a checkpoint and a tail.
func aged(t *testing.T) *fixture {
	f := newFixture(t, "id long, n long", api.TableSpec{Merge: "aggregate", Aggregates: map[string]string{"n": "sum"}})
	must(f.Write(ctx, textBatch(f.columns(), "1 1", "2 1", "3 1", "4 1"), api.Upsert, api.Identity{Writer: "w", Sequence: 1}))
	f.tier()
	f.collectAll()
	f.upsert("1 10", "5 1")
	f.remove("2")
	f.tier()
	must(f.Checkpoint(ctx))
	f.upsert("3 5", "6 1")
	f.remove("4")
	return f
}

// places names the files of each part of a table.
var places = map[string][2]string{
	"KV": {"/data/state", "kv/*.run"}, "KV's list": {"/data/state", "kv/runs"}, "row store": {"/data/state", "rows/*"},
	"origin": {"/data/state", "*/origin"}, "index": {"/data/state", "rowpos/*.sst"},
	"SSTs": {"/data/lake/_tarn", "rowpos/*"}, "checkpoint": {"/data/lake/_tarn/default/t/checkpoints", "0/*"},
	"round manifests": {"/data/lake/_tarn", "rounds/*"}, "readable": {"/data/lake/_tarn", "t/readable"},
	"data files": {"/data/lake/default", "data/*.parquet"}, "deletion vectors": {"/data/lake/default", "data/*.puffin"},
	"manifests": {"/data/lake/default", "metadata/*.avro"}, "lake table": {"/data/lake/default", "*/*"},
	"changelog": {"/data/changelog", "0/*.log"}, "state": {"/data/state", "*/*"},
}

// harm closes the table, and removes or spoils every file of some parts.
func (f *fixture) harm(flip bool, parts ...string) {
	check(f.engine.Close())
	for _, part := range parts {
		harmed, place := 0, places[part]
		if other, differs := paimonPlaces[part]; differs && f.isPaimon() {
			place = other
		} else if other, differs := version2Places[part]; differs && f.Definition().LakeOptions().FormatVersion == 2 {
			place = other
		}
		for _, file := range f.paths(place[0], "") {
			if !must(path.Match(place[1], path.Join(path.Base(path.Dir(file)), path.Base(file)))) {
				continue
			}
			if harmed++; flip && part != "state" && len(f.readFile(file)) > 0 {
				f.flipBit(file, spoilableByte(file, len(f.readFile(file))))
			} else {
				check(f.disk.Remove(file))
			}
		}
		expect.Equal(f, "there are files of the "+part, harmed > 0, true)
	}
	f.engine = f.start()
}

// spoilableByte returns a place that holds data.
func spoilableByte(file string, size int) int {
	switch {
	case strings.HasSuffix(file, ".log"):
		return size - 50
	case strings.HasSuffix(file, ".avro"):
		return size - 20
	}
	return min(20, size-1)
}

// neverWrong requires each read to fail as damage, or to be right.
func (f *fixture) neverWrong(rows ...string) {
	f.Helper()
	table, err := f.engine.Table(ctx, "t")
	if err != nil {
		wantError(f, err, errs.ErrCorrupt)
		return
	}
	if got, err := drain(table.Scan(ctx, api.Query{})); err != nil {
		wantError(f, err, errs.ErrCorrupt)
	} else {
		f.same("the union read", got, rows...)
	}
	if got, err := table.Lookup(ctx, f.typed(textBatch([]string{"id"}, numbered(1, 9, "%d")...))); err != nil {
		wantError(f, err, errs.ErrCorrupt)
	} else {
		f.same("lookups", linesOf(got), rows...)
	}
}

func (f *fixture) recover(options api.RecoverOptions) api.RecoverResult {
	f.Helper()
	r := must(f.engine.Recover(ctx, "t", options))
	if r.Done {
		f.Table = must(f.engine.Table(ctx, "t"))
	}
	return r
}

// expectSound checks a recovered table of sums, and that it still takes writes once.
func (f *fixture) expectSound(rows ...string) {
	f.Helper()
	f.expectRows(rows...)
	expect.Equal(f, "a retry", must(f.Write(ctx, textBatch(f.columns(), "1 1"), api.Upsert, api.Identity{Writer: "w", Sequence: 1})).Replayed, 1)
	f.upsert("1 100")
	rows = append([]string{"1 111"}, rows[1:]...)
	f.tier()
	f.expectLake(rows...)
	f.collectAll()
	f.loseState()
	f.expectRows(rows...)
}

func TestR13DamageThatLosesNothing(t *testing.T) {
	t.Parallel()
	for _, parts := range [][]string{
		{"KV"}, {"KV's list"}, {"row store"}, {"origin"}, {"index"}, {"state"}, {"checkpoint"}, {"state", "checkpoint"},
		{"SSTs"}, {"SSTs", "state"}, {"SSTs", "state", "checkpoint"}, {"round manifests"}, {"readable"},
		{"data files"}, {"data files", "state"}, {"deletion vectors"}, {"manifests"}, {"lake table"},
	} {
		for _, flip := range []bool{false, true} {
			if _, inLake := paimonPlaces[parts[0]]; formatOf(t) == "paimon" && !inLake && len(parts) < 3 {
				continue
			} else if !inLake && strings.HasPrefix(t.Name(), "TestVersion2") {
				continue
			} else if flip && parts[0] == "lake table" || testing.Short() && (flip || len(parts) == 1) {
				continue
			}
			t.Run(fmt.Sprint(parts, " flipped ", flip), func(t *testing.T) {
				t.Parallel()
				f := aged(t)
				f.harm(flip, parts...)
				findings := must(f.engine.Verify(ctx, "t", api.VerifyOptions{}))
				// What is derived and merely absent is made again, and no checkpoint is needed.
				if harmless := parts[0] == "state" && len(parts) == 1 || !flip && slices.Contains([]string{"state", "checkpoint", "origin"}, parts[0]); harmless == (len(findings) > 0) {
					t.Errorf("verify finds %v", findings)
				}
				expect.Equal(t, "a second verify", fmt.Sprint(must(f.engine.Verify(ctx, "t", api.VerifyOptions{}))), fmt.Sprint(findings))
				expect.Equal(t, "losses", len(f.recover(api.RecoverOptions{DryRun: true}).Losses), 0)
				f.neverWrong(agedRows...)
				expect.Equal(t, "done", f.recover(api.RecoverOptions{}).Done, true)
				if aside := must(f.Survey(ctx, f.Leadership.Term(), f.Policy(nil, false))).Aside; flip && len(findings) > 0 && len(aside) == 0 && parts[0] != "manifests" {
					t.Error("nothing was set aside")
				}
				f.expectSound(agedRows...)
			})
		}
	}
}

func TestR13LostSSTsGiveFreshOffsetsAndVoidLeases(t *testing.T) {
	t.Parallel()
	f := aged(t)
	leased, end := f.Readable(), must(f.Status(ctx)).Tablets[0].Visible
	f.harm(false, "SSTs", "state")
	f.recover(api.RecoverOptions{})
	expect.Equal(t, "the oldest offset", must(f.Status(ctx)).Tablets[0].Oldest, end+4)
	f.same("RowIds", f.scan(api.Query{RowID: true, Columns: []string{"id"}}), fmt.Sprint("1 ", end), fmt.Sprint("3 ", end+1), fmt.Sprint("5 ", end+2), fmt.Sprint("6 ", end+3))
	_, err := f.GetLakeDvSnapshot(ctx, leased, 0, nil, tablet.Now)
	wantError(t, err, errs.ErrRetry)
	expect.Equal(t, "checkpoint files", f.count("lake/_tarn/default/t/checkpoints", ""), 0)
}

func TestR13LossIsNamedAndNeedsConsent(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		parts []string
		flip  bool
		loss  string
		rows  []string
	}{
		{[]string{"changelog"}, false, "from offset 8 on", agedLake},
		{[]string{"changelog", "state", "checkpoint"}, false, "from offset 8 on", agedLake},
		{[]string{"changelog"}, true, "offsets 11 to 11", []string{"1 11", "3 6", "4 1", "5 1", "6 1"}},
		{[]string{"data files", "state", "checkpoint"}, false, "Up to 2 rows of", []string{"3 6", "6 1"}},
	} {
		t.Run(fmt.Sprint(c.parts, " flipped ", c.flip), func(t *testing.T) {
			t.Parallel()
			f := aged(t)
			f.harm(c.flip, c.parts...)
			f.neverWrong(agedRows...)
			refused := f.recover(api.RecoverOptions{})
			if refused.Done || !strings.Contains(fmt.Sprint(refused.Losses), c.loss) {
				t.Fatalf("without consent: %+v", refused)
			}
			expect.Equal(t, "it is still damaged", len(must(f.engine.Verify(ctx, "t", api.VerifyOptions{}))) > 0, true)
			expect.Equal(t, "done", f.recover(api.RecoverOptions{AcceptLoss: true}).Done, true)
			if c.parts[0] == "changelog" {
				f.expectSound(c.rows...)
			} else {
				f.expectRows(c.rows...)
			}
		})
	}
}

func TestConsentCoversOnlyTheLossesThatWereNamed(t *testing.T) {
	t.Parallel()
	f := aged(t)
	f.harm(false, "KV", "checkpoint", "data files")
	expect.Equal(t, "losses at first", len(f.recover(api.RecoverOptions{DryRun: true}).Losses), 0)
	expect.Equal(t, "done after one consent", f.recover(api.RecoverOptions{AcceptLoss: true}).Done, false)
	expect.Equal(t, "done after two", f.recover(api.RecoverOptions{AcceptLoss: true}).Done, true)
}

func TestRecoveryKeepsTheOnlySourceOfRows(t *testing.T) {
	t.Parallel()
	f := aged(t)
	check(f.engine.Close())
	// The byte is in the first frame's index, which no lookup reads.
	f.flipBit(f.paths("/data/changelog", ".log")[0], 85)
	f.harm(false, "data files")
	expect.Equal(t, "done", f.recover(api.RecoverOptions{}).Done, true)
	f.expectSound(agedRows...)

	f.harm(false, "changelog", "lake table")
	before := f.paths("/data", "")
	_, err := f.engine.Recover(ctx, "t", api.RecoverOptions{AcceptLoss: true})
	wantError(t, err, errs.ErrCorrupt, "from a backup")
	expect.Equal(t, "what was set aside", strings.Count(fmt.Sprint(f.paths("/data", "")), disk.AsidePrefix), strings.Count(fmt.Sprint(before), disk.AsidePrefix))
}

func TestEveryFlippedBitOfAManifestIsNoticed(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	f.remove("2")
	f.tier()
	f.collectAll()
	for _, path := range f.paths("/data/lake", ".avro") {
		for at := len(f.readFile(path)) - 17; at > len(f.readFile(path))-120; at -= 9 {
			f.flipBit(path, at)
			_, err := formats.All(f.Shared.Store, f.config.Env)["iceberg"].Open(f.Definition().Layout()).Files(ctx, f.Readable(), f.Definition().Schema())
			wantError(t, err, errs.ErrCorrupt, path)
			f.flipBit(path, at)
		}
	}
}

func TestLostDefinitionIsNoticed(t *testing.T) {
	t.Parallel()
	f := tiered(t, 1)
	f.alter(addColumn("w int"))
	f.upsert("2 a 1")
	check(f.engine.Close())
	check(f.disk.Remove(f.paths("/data/lake/_tarn/default/t/definitions", "1")[0]))
	wantError(t, f.restartOn(f.disk), errs.ErrCorrupt, "definition 1 of table", "is missing")
}

func TestR14DamageToTieredChangelogLosesNoRow(t *testing.T) {
	t.Parallel()
	// The bytes are in the segment's header, in the first frame's header, and in its rows.
	for _, at := range []int{10, 45, 125} {
		f := aged(t)
		if at > 100 {
			must(f.Compact(ctx, api.CompactOptions{Full: true})) // The newest file is then empty.
		}
		check(f.engine.Close())
		f.flipBit(f.paths("/data/changelog", ".log")[0], at)
		f.engine = f.start()
		f.neverWrong(agedRows...)
		expect.Equal(t, "the part", must(f.engine.Verify(ctx, "t", api.VerifyOptions{}))[0].Part, "changelog")
		expect.Equal(t, "done", f.recover(api.RecoverOptions{}).Done, true)
		f.expectSound(agedRows...)
	}
}

func TestVerifyNamesAKeyThatDiffers(t *testing.T) {
	t.Parallel()
	f, other := tiered(t, 2), newPairs(t, api.TableSpec{})
	other.upsert("1 a", "2 b")
	other.tier()
	file := f.headFiles()[0].Path
	check(f.Shared.Store.Put(ctx, must(f.Shared.Store.Key(file)), other.readFile(other.headFiles()[0].Path)))
	expect.Equal(t, "findings", fmt.Sprint(must(f.engine.Verify(ctx, "t", api.VerifyOptions{}))), `[{kv bucket 0: key ("2") has other values in the KV than in the lake}]`)
}

func TestOpeningUsesTheFastestSoundSource(t *testing.T) {
	t.Parallel()
	f := aged(t)
	for _, c := range []struct {
		lost              []string
		checkpoint, files bool
	}{{nil, false, false}, {[]string{"state"}, true, false}, {[]string{"state", "checkpoint"}, false, true}} {
		f.harm(false, c.lost...)
		var checkpoint, files bool
		f.watch(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpOpen && strings.HasPrefix(op.Path, "/data/lake") {
				checkpoint = checkpoint || strings.Contains(op.Path, "checkpoints") && !strings.HasSuffix(op.Path, "newest")
				files = files || strings.HasSuffix(op.Path, ".parquet")
			}
			return nil
		})
		f.Table = must(f.engine.Table(ctx, "t"))
		f.same("a lookup", linesOf(must(f.Get(ctx, []any{3}))), "3 6")
		f.watch(nil)
		expect.Equal(t, fmt.Sprint("the sources without ", c.lost), fmt.Sprint(checkpoint, files), fmt.Sprint(c.checkpoint, c.files))
	}
}

func TestCheckpointUploadsOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	f := tiered(t, 5000)
	f.collectAll()
	first := must(f.Checkpoint(ctx))
	f.upsert("1 b")
	second := must(f.Checkpoint(ctx))
	if first.NewBytes < 100_000 || second.Bytes < first.Bytes || second.NewBytes > first.NewBytes/10 {
		t.Errorf("the first checkpoint is %+v, and the second %+v", first, second)
	}
	expect.Equal(t, "stored files", f.count("lake/_tarn/default/t/checkpoints", "") <= second.Files+1, true)
}

func TestCopiedFolderStandsAloneAndSparesTheOriginal(t *testing.T) {
	t.Parallel()
	f := aged(t)
	check(f.engine.Close())
	must(vfs.Clone(f.disk, f.disk, "/data", "/copy"))
	f.config.Dir = "/copy"
	f.watch(func(op errorfs.Op) error {
		if strings.HasPrefix(op.Path, "/data") {
			t.Errorf("the copy touches %s", op.Path)
		}
		return nil
	})
	f.engine = f.start()
	f.Table = must(f.engine.Table(ctx, "t"))
	_, writeErr := f.try(api.Upsert, "id n", "1 1")
	_, gcErr := f.GC(ctx, api.GCOptions{})
	for _, err := range []error{writeErr, gcErr} {
		wantError(t, err, errs.ErrCorrupt, "copied or moved", "tarn recover")
	}
	expect.Equal(t, "done", f.recover(api.RecoverOptions{}).Done, true)
	check(f.disk.RemoveAll("/data"))
	f.expectLake(agedLake...)
	f.expectSound(agedRows...)
}

func TestRecoveryCanBeInterruptedAnywhere(t *testing.T) {
	t.Parallel()
	f := aged(t)
	check(f.engine.Close())
	for _, dir := range []string{"state", "lake/_tarn/default/t/checkpoints", "lake/_tarn/default/t/rowpos"} {
		check(disk.RemoveAll(f.disk, "/data/"+dir))
	}
	damaged, step := f.afterPowerLoss(), int64(2)
	if testing.Short() {
		step = 10
	}
	for renames := int64(1); ; renames += step {
		check(f.restartOn(damaged.CrashClone(vfs.CrashCloneCfg{})))
		var killed atomic.Pointer[vfs.MemFS]
		var seen atomic.Int64
		f.watch(func(op errorfs.Op) error {
			if op.Kind == errorfs.OpRename && seen.Add(1) == renames {
				killed.Store(f.afterPowerLoss())
			}
			return nil
		})
		expect.Equal(t, "done", f.recover(api.RecoverOptions{}).Done, true)
		if killed.Load() == nil {
			expect.Equal(t, "it was interrupted a few times", renames > 9, true)
			return
		}
		if err := f.restartOn(killed.Load()); errors.Is(err, errs.ErrCorrupt) {
			f.engine = f.start()
		}
		f.neverWrong(agedRows...)
		expect.Equal(t, "done at the second try", f.recover(api.RecoverOptions{}).Done, true)
		f.expectSound(agedRows...)
	}
}
