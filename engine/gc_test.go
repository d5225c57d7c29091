package engine

import (
	"bytes"
	"compress/flate"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/engine/datadir"
	"github.com/tarn-db/tarn/engine/local"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake/iceberg"
	"github.com/tarn-db/tarn/lake/parquetio"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/unionread"
)

func (f *fixture) collectAll() api.GCResult {
	return must(f.GC(ctx, api.GCOptions{OlderThan: new(time.Duration)}))
}

// kept lists, once each, the rules that keep things of a kind. "gone" stands for none.
func kept(verdicts api.GCResult, kind string) string {
	var rules []string
	for _, group := range append(verdicts.Kept, api.KeptItems{Rule: "gone", Items: verdicts.Removed}) {
		if slices.ContainsFunc(group.Items, func(item api.StoredItem) bool { return item.Kind == kind }) {
			rules = append(rules, group.Rule)
		}
	}
	slices.Sort(rules)
	return strings.Join(slices.Compact(rules), " ")
}

func (f *fixture) count(dir, suffix string) int { return len(f.paths("/data/"+dir, suffix)) }

// expectRows is expect for a table whose changelog no longer replays to it.
func (f *fixture) expectRows(rows ...string) {
	f.Helper()
	f.same("the union read", f.scan(api.Query{}), rows...)
	var keys []string
	for _, r := range rows {
		keys = append(keys, strings.Join(strings.Fields(r)[:len(f.keyColumns())], " "))
	}
	f.same("lookups", linesOf(must(f.Lookup(ctx, textBatch(f.keyColumns(), keys...)))), rows...)
	if findings := must(f.engine.Verify(ctx, "t", api.VerifyOptions{})); len(findings) > 0 {
		f.Fatalf("verify finds %v", findings)
	}
}

func TestAnotherEnginesUncommittedFileStaysForThreeDays(t *testing.T) {
	t.Parallel()
	f := tiered(t, 1)
	own := f.Lake.NewDataKey(f.Definition().Schema(), 0, nil)
	foreign := strings.Replace(own, "-8a17-", "-4a17-", 1)
	check(errors.Join(f.Shared.Store.Put(ctx, own, []byte("x")), f.Shared.Store.Put(ctx, foreign, []byte("x"))))
	for _, c := range []struct {
		later        time.Duration
		own, foreign bool
	}{{0, true, true}, {2 * time.Hour, false, true}, {71 * time.Hour, false, true}, {73 * time.Hour, false, false}} {
		f.elapsed.Store(int64(c.later))
		must(f.GC(ctx, api.GCOptions{}))
		for key, stays := range map[string]bool{own: c.own, foreign: c.foreign} {
			_, err := f.Shared.Store.Get(ctx, key)
			expect.Equal(t, fmt.Sprint(key, " is there after ", c.later), err == nil, stays)
		}
	}
}

func TestEachRetentionTimeFreesItsOwn(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	f.remove("2")
	must(f.Compact(ctx, api.CompactOptions{Full: true}))
	check(f.Shared.Store.Put(ctx, f.Lake.NewDataKey(f.Definition().Schema(), 0, nil), []byte("x")))
	f.upsert("4 a")
	before := f.paths("/data", "")
	verdicts := must(f.GC(ctx, api.GCOptions{DryRun: true, OlderThan: new(time.Duration)}))
	expect.Equal(t, "a dry run's data files", kept(verdicts, "data"), "gone readable")
	f.same("files after a dry run", f.paths("/data/lake", ""), slices.DeleteFunc(before, func(p string) bool { return !strings.HasPrefix(p, "/data/lake") })...)

	verdicts = must(f.GC(ctx, api.GCOptions{}))
	expect.Equal(t, "data files", kept(verdicts, "data"), "gc.grace readable snapshot.retention")
	expect.Equal(t, "SSTs", kept(verdicts, "rowpos"), "gone readable")
	expect.Equal(t, "changelog", kept(verdicts, "changelog"), "changelog.retention untiered")
	f.elapsed.Add(int64(2 * time.Hour))
	verdicts = must(f.GC(ctx, api.GCOptions{}))
	expect.Equal(t, "data files after two hours", kept(verdicts, "data"), "gone readable")
	expect.Equal(t, "what is left", fmt.Sprint(f.count("lake", ".parquet"), f.count("lake", ".puffin"), len(must(f.Lake.Snapshots(ctx)))), "1 0 1")
	f.expect("1 a", "3 a", "4 a")

	f.elapsed.Add(int64(24 * time.Hour))
	expect.Equal(t, "changelog after a day", kept(must(f.GC(ctx, api.GCOptions{})), "changelog"), "gone untiered")
	f.expectRows("1 a", "3 a", "4 a")
	f.crash()
	f.upsert("1 b")
	f.expectRows("1 b", "3 a", "4 a")
}

func TestExpiredOffsetNamesTheOldest(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	start := f.config.Env.Now().Add(-time.Minute)
	f.collectAll()
	f.elapsed.Add(int64(time.Minute))
	f.upsert("4 a")
	f.elapsed.Add(int64(time.Minute))
	f.upsert("5 a")
	wantError(t, f.Subscribe(ctx, 0, 1, func(arrow.RecordBatch) error { return nil }), errs.ErrInvalid, "offset 1 has expired", "oldest offset in the changelog is 3")
	_, err := f.OffsetAt(ctx, 0, start)
	wantError(t, err, errs.ErrInvalid, "oldest offset in the changelog is 3")
	for after, want := range map[time.Duration]uint64{90 * time.Second: 3, 150 * time.Second: 4, time.Hour: 5} {
		expect.Equal(t, "the offset", uint64(must(f.OffsetAt(ctx, 0, start.Add(after)))), want)
	}
}

func TestR12LeaseKeepsItsSnapshotSSTsAndChangelog(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	point, release, err := f.Lease(ctx, unionread.Wanted{})
	check(err)
	old := point.Snapshot
	path := f.headFiles()[0].Path
	f.remove("2")
	must(f.Compact(ctx, api.CompactOptions{Full: true}))
	verdicts := f.collectAll()
	for _, kind := range []string{"data", "rowpos"} {
		expect.Equal(t, kind, kept(verdicts, kind), "leased readable")
	}
	expect.Equal(t, "changelog", kept(verdicts, "changelog"), "leased")
	expect.Equal(t, "masks", fmt.Sprint(must(f.GetLakeDvSnapshot(ctx, old, 0, []string{path}, tablet.Now)).Lake[path]), "{1}")
	expect.Equal(t, "tagged", f.pinned(old), true)
	release()
	f.collectAll()
	expect.Equal(t, "tagged after the lease", f.pinned(old), false)
	expect.Equal(t, "files", fmt.Sprint(f.count("lake", ".parquet"), f.count("lake", ".sst")), "1 1")
	_, err = f.GetLakeDvSnapshot(ctx, old, 0, nil, tablet.Now)
	wantError(t, err, errs.ErrRetry)
}

func TestGCSparesReadsThatAreUnderWay(t *testing.T) {
	t.Parallel()
	f := tiered(t, 3)
	past := f.Readable()
	f.upsert("1 b")
	f.tier()
	f.upsert("4 a")
	fresh, old := must(f.Plan(ctx, api.Query{})), must(f.Plan(ctx, api.Query{SnapshotID: int64(past)}))
	target := must(f.Tablets.(*local.Tablets).Open(ctx, 0))
	cursor := must(target.Prefix(ctx, f.Version().Codec, nil, tablet.Now))
	f.remove("1", "4")
	must(f.Compact(ctx, api.CompactOptions{Full: true}))
	f.collectAll()
	f.same("the fresh read", must(drain(fresh.Scan(ctx, func() {}), nil)), "1 b", "2 a", "3 a", "4 a")
	f.same("the past read", must(drain(old.Scan(ctx, func() {}), nil)), "1 a", "2 a", "3 a")
	expect.Equal(t, "changelog", kept(f.collectAll(), "changelog"), "leased")
	check(cursor.Each(func(rows [][]byte) error {
		f.same("the prefix read", linesOf(f.Version().Decoder.Decode(rows)), "1 b", "2 a", "3 a", "4 a")
		return nil
	}))
	cursor.Close()
	expect.Equal(t, "changelog after the reads", kept(f.collectAll(), "changelog"), "gone")
	expect.Equal(t, "KVs", f.count("state", "origin"), 1)
}

func TestGCSparesAPendingRoundAndACompaction(t *testing.T) {
	t.Parallel()
	f := tiered(t, 2)
	f.upsert("3 a")
	f.crashAfter(snapshot.Commit)
	expect.Equal(t, "SSTs", kept(f.collectAll(), "rowpos"), "current readable")
	must(f.compactWhile(func() { expect.Equal(t, "SSTs", kept(f.collectAll(), "rowpos"), "readable work-in-progress") }))
	f.collectAll()
	expect.Equal(t, "files", fmt.Sprint(f.count("lake", ".parquet"), f.count("lake", ".sst")), "1 1")
	f.loseState()
	f.expectRows("1 a", "2 a", "3 a")
}

func TestGCKeepsUsersTagsAndOutsideCommits(t *testing.T) {
	t.Parallel()
	f := tiered(t, 2)
	tagged := f.Readable()
	f.editMetadata(func(_, refs map[string]any) { refs["audit"] = map[string]any{"snapshot-id": tagged, "type": "tag"} })
	f.remove("1")
	must(f.Compact(ctx, api.CompactOptions{Full: true}))
	f.outsideRewrite(nil)
	f.outsideRewrite(nil)
	expect.Equal(t, "snapshots", kept(f.collectAll(), "snapshot"), "current gone pending readable tagged")
	f.same("the tagged snapshot", f.scan(api.Query{SnapshotID: int64(tagged)}), "1 a", "2 a")
	f.tier()
	f.expectLake("2 a")
}

func TestGCDeletesNothingOutsideItsFolders(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	w := Open(FolderConfig(must(datadir.Open(filepath.Join(dir, "data"), nil, false))))
	defer func() { check(w.Close()) }()
	table := must(w.Create(ctx, "t", must(catalog.FromSpec(api.TableSpec{Schema: schema.ArrowSchema(must(schema.ParseColumns("id long"))), Key: []string{"id"}}))))
	must(table.Load(ctx, readerOf((&fixture{Table: table}).typed(textBatch([]string{"id"}, "1"))), api.LoadRequest{}))
	mine := []string{filepath.Join(dir, "mine.parquet"), filepath.Join(dir, "data/lake/default/t/notes.txt")}
	for _, path := range mine {
		check(os.WriteFile(path, nil, 0o600))
	}
	check(os.Symlink(dir, filepath.Join(dir, "data/lake/default/t/data/link")))
	must(table.GC(ctx, api.GCOptions{OlderThan: new(time.Duration)}))
	for _, path := range mine {
		must(os.Stat(path))
	}
}

func TestR3WritersAndTombstonesOutliveTheChangelog(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, version int", api.TableSpec{Merge: "versioned:version"})
	write := func(writer string, rows ...string) int64 {
		return must(f.Write(ctx, textBatch(f.columns(), rows...), api.Upsert, api.Identity{Writer: writer, Sequence: 1})).Replayed
	}
	write("named", "1 5", "2 5", "3 5")
	write(api.LentWriterPrefix+"lent", "4 5")
	for _, key := range []string{"1 6", "2 6", "3 6"} {
		must(f.try(api.Delete, "id version", key))
		f.tier()
	}
	// Key 2 is written again, and then deleted with no tombstone.
	f.upsert("2 7")
	f.remove("2")
	f.tier()
	write("idle", "4 1")
	must(f.try(api.Delete, "id version", "9 6"))
	expect.Equal(t, "changelog", kept(f.collectAll(), "changelog"), "gone")
	f.loseState()
	for _, writer := range []string{"named", api.LentWriterPrefix + "lent", "idle"} {
		expect.Equal(t, "the retry of "+writer, write(writer, "8 8"), 1)
	}
	f.upsert("1 5", "2 5", "3 5", "9 5")
	f.expectRows("2 5", "4 5")

	f.elapsed.Add(int64(8 * 24 * time.Hour))
	f.tier()
	f.collectAll()
	expect.Equal(t, "files of tombstones", f.count("lake/_tarn/default/t/tombstones", ""), 0)
	expect.Equal(t, "the retry of a lent writer, a week on", write(api.LentWriterPrefix+"lent", "4 5"), 0)
	expect.Equal(t, "that of a named one", write("named", "8 8"), 1)
}

func TestErasureLeavesNoTraceOfAKey(t *testing.T) {
	t.Parallel()
	const secret = "zqxjsecret"
	for name, spec := range map[string]api.TableSpec{
		"plain":       {},
		"partitioned": {PartitionBy: []string{"v"}, Buckets: 2},
		"versioned":   {Merge: "versioned:n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if formatOf(t) == "paimon" && spec.PartitionBy != nil {
				spec.Key, spec.PartitionBy, spec.BucketKey = []string{"id", "v"}, []string{"id"}, "v"
			}
			f := newFixture(t, "id string, v string, n int", spec)
			f.upsert("a a 1", secret+" "+secret+" 1")
			must(f.Checkpoint(ctx))
			f.inFiles(secret+" "+secret+"2 2", "b a 1")
			f.upsert(secret + " " + secret + "3 3")
			if !f.isPaimon() {
				f.stage()
			}
			f.reopen()
			expect.Equal(t, "the secret is found at first", len(f.filesWith(secret)) > 4, true)

			for _, v := range []string{secret, secret + "2", secret + "3"} {
				must(f.try(api.Delete, "id v n", secret+" "+v+" 4"))
			}
			if spec.Merge != "" {
				f.alter(catalog.SetOptions(map[string]string{"tombstone.retention": "0s"}))
			}
			must(f.Compact(ctx, api.CompactOptions{Full: true}))
			f.upsert("c a 1")
			f.collectAll()
			f.same("files that hold the secret", f.filesWith(secret))
			f.expectRows("a a 1", "b a 1", "c a 1")
		})
	}
}

func TestErasureReachesWhatOutlivedItsChangelog(t *testing.T) {
	t.Parallel()
	const secret = "zqxjsecret"
	for name, erase := range map[string]func(*fixture){
		"a dropped column": func(f *fixture) {
			f.upsert("b " + secret + " 1")
			must(f.Compact(ctx, api.CompactOptions{Full: true}))
			f.collectAll()
			must(f.Checkpoint(ctx))
			f.alter(catalog.DropColumn("v"))
		},
		"a tombstone": func(f *fixture) {
			must(f.try(api.Delete, "id n", secret+" 2"))
			f.inFiles("b b 1")
			f.collectAll()
		},
		"a tombstone that ends the changelog": func(f *fixture) {
			must(f.try(api.Delete, "id n", secret+" 2"))
			f.collectAll()
		},
		"half a checkpoint": func(f *fixture) {
			f.upsert(secret + " b 1")
			must(f.Checkpoint(ctx))
			check(f.disk.Remove(f.paths("/data/lake", "newest")[0]))
			f.remove(secret)
		},
	} {
		f := newFixture(t, "id string, v string, n int", api.TableSpec{Merge: "versioned:n"})
		f.inFiles("a a 1")
		erase(f)
		expect.Equal(t, name+" is found at first", len(f.filesWith(secret)) > 0, true)
		f.alter(catalog.SetOptions(map[string]string{"tombstone.retention": "0s"}))
		must(f.Compact(ctx, api.CompactOptions{Full: true}))
		f.collectAll()
		f.same("files that hold "+name, f.filesWith(secret))
	}
}

// filesWith lists the files with text in their names or their bytes, or in the rows of a Parquet file, or in a manifest.
func (f *fixture) filesWith(text string) (found []string) {
	for _, path := range f.paths("/data", "") {
		data, err := disk.ReadFile(f.disk, path)
		check(errs.Ignore(err, fs.ErrNotExist)) // As in paths.
		if strings.HasSuffix(path, ".avro") {
			data = inflateAvro(data)
		} else if strings.HasSuffix(path, ".parquet") {
			data = append(data, f.parquetText(data)...)
		}
		if strings.Contains(path, text) || bytes.Contains(data, []byte(text)) {
			found = append(found, path)
		}
	}
	return found
}

// inflateAvro returns a file's bytes, and whatever inflates from any place in it.
func inflateAvro(data []byte) []byte {
	all := bytes.NewBuffer(slices.Clone(data))
	marker := data[len(data)-16:]
	for _, block := range bytes.Split(data, marker)[1:] {
		for skip := range min(len(block), 8) {
			_, _ = all.ReadFrom(flate.NewReader(bytes.NewReader(block[skip:])))
		}
	}
	return all.Bytes()
}

func (f *fixture) parquetText(data []byte) (text string) {
	file := must(parquetio.Open(bytes.NewReader(data), int64(len(data))))
	if deletes := must(iceberg.InspectPositions(ctx, file)); deletes != nil {
		return fmt.Sprint(deletes)
	}
	for group := range file.RowGroups() {
		check(file.Read(group, f.Definition().Schema().Fields, nil, func(batch arrow.RecordBatch) error {
			text += fmt.Sprint(linesOf(batch))
			return nil
		}))
	}
	return text
}

func TestStorageSaysWhyDeletingFreedNothing(t *testing.T) {
	t.Parallel()
	f := tiered(t, 400)
	usage := func() map[string]int64 {
		bytes := map[string]int64{}
		for _, u := range must(f.Storage(ctx)) {
			bytes[u.Reason] = u.Bytes
		}
		return bytes
	}
	whole := usage()["live"]
	f.remove(numbered(1, 300, "%d")...)
	f.tier()
	expect.Equal(t, "live and masked bytes", usage()["live"]+usage()["masked"], whole)
	expect.Equal(t, "the masked share", 4*usage()["masked"]/whole >= 2 && usage()["live"] < whole/3, true)
	must(f.Compact(ctx, api.CompactOptions{}))
	expect.Equal(t, "masked bytes after a compaction", usage()["masked"], 0)
	expect.Equal(t, "the old file waits", usage()["snapshot.retention"] > whole && usage()["changelog.retention"] > 0, true)
	f.collectAll()
	expect.Equal(t, "waiting bytes after a gc", usage()["snapshot.retention"]+usage()["changelog.retention"]+usage()["collectable"], 0)
}

func TestRetentionRunsByItself(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	for day := range 12 {
		must(f.Load(ctx, readerOf(textBatch(f.columns(), fmt.Sprint("1 v", day))), api.LoadRequest{}))
		f.elapsed.Add(int64(25 * time.Hour))
		f.reopen()
	}
	if files := f.paths("/data/lake", ".parquet"); len(files)-len(f.changelogFiles()) > 2 || len(f.changelogFiles()) > 2 || f.count("changelog", ".log") > 3 || len(must(f.Lake.Snapshots(ctx))) > 2 {
		t.Errorf("after 12 days there are the files %q and %q", files, f.paths("/data/changelog", ""))
	}
	f.expectRows("1 v11")
}
