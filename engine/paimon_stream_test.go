package engine

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/tablet/changelog"
)

func (f *fixture) current() ids.SnapshotID { return must(f.Lake.Head(ctx)).Current.ID }

// streamAfter returns the records that Paimon's streaming reader gets after a snapshot. Like that
// reader, it takes a column that a file lacks for null.
func (f *fixture) streamAfter(id ids.SnapshotID) (records []string) {
	table := f.Lake.(lake.Streamed)
	fields := slices.Concat([]schema.Field{lake.KindField(table, f.lakeSchema())}, f.lakeSchema().Fields)
	for i := range fields {
		fields[i].Default, fields[i].Required = nil, false
	}
	for last := f.current(); id < last; id++ {
		for _, file := range must(table.Changelog(ctx, id+1)) {
			for _, batch := range f.batchesOf(file, nil, fields) {
				for _, line := range linesOf(batch) {
					records = append(records, changelog.Op(line[0]-'0').String()+line[1:])
				}
			}
		}
	}
	return records
}

// expectStream replays a stream onto the rows that it had. Each retraction must be of a row that it holds, and no key may be there twice.
func (f *fixture) expectStream(after ids.SnapshotID, had []string, want ...string) {
	f.Helper()
	keyOf := func(line string) string { return fmt.Sprint(strings.Fields(line)[:len(f.keyColumns())]) }
	rows := map[string]string{}
	for _, line := range had {
		rows[keyOf(line)] = line
	}
	for _, record := range f.streamAfter(after) {
		if line := record[3:]; record[0] == '+' {
			expect.Equal(f, "the row before "+record, rows[keyOf(line)], "")
			rows[keyOf(line)] = line
		} else {
			expect.Equal(f, "the row before "+record, rows[keyOf(line)], line)
			delete(rows, keyOf(line))
		}
	}
	f.same("the stream, replayed", slices.Collect(maps.Values(rows)), want...)
}

func (f *fixture) expectRecords(after ids.SnapshotID, want ...string) {
	f.Helper()
	expect.Equal(f, "the stream", fmt.Sprintf("%q", f.streamAfter(after)), fmt.Sprintf("%q", want))
}

// outsideAnnounce commits a change with its changelog, as Paimon's writers do. Each record is a kind and a row.
func (f *fixture) outsideAnnounce(records ...string) {
	var rows, keys []string
	var made []arrow.RecordBatch
	v, kinds := f.Version(), array.NewInt32Builder(memory.DefaultAllocator)
	typed := func(rows ...string) arrow.RecordBatch { return v.Decoder.Decode(f.encode(rows...)) }
	for _, record := range records {
		kinds.Append(int32(slices.Index([]string{"+I", "-U", "+U", "-D"}, record[:2])))
		if rows, keys = append(rows, record[3:]), append(keys, strings.Fields(record)[1]); record[0] == '+' {
			made = append(made, typed(record[3:]))
		}
	}
	table, commit := f.Lake.(lake.Streamed), lake.Commit{Deletes: map[string]*roaring.Bitmap{}}
	for _, file := range f.headFiles() {
		commit.Deletes[file.Path] = f.maskWith(file, withKey(keys...))
	}
	if len(made) > 0 {
		commit.Added = []lake.DataFile{f.writeOutside(lake.DataFile{}, made)}
	}
	layout := schema.ArrowSchema(slices.Concat([]schema.Field{lake.KindField(table, f.lakeSchema())}, f.lakeSchema().Fields))
	batch := array.NewRecordBatch(layout, append([]arrow.Array{kinds.NewArray()}, typed(rows...).Columns()...), int64(len(rows)))
	file := must(lake.WriteChangelog(ctx, f.Shared.Store, table, lake.NewFile{Columns: f.lakeSchema()}, slices.Values([]arrow.RecordBatch{batch})))
	commit.Changelog = []lake.ChangelogFile{{DataFile: file}}
	f.commitOutside(commit)
}

func (f *fixture) changelogFiles() []string {
	return slices.DeleteFunc(f.paths(paimonDir, ".parquet"), func(name string) bool { return !strings.HasPrefix(path.Base(name), "changelog-") })
}

func TestPaimonStreamGetsEachRoundsNetChanges(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.upsert("3 a", "2 a", "1 a", "4 a")
	f.tier()
	f.expectRecords(0, "+I 1 a", "+I 2 a", "+I 3 a", "+I 4 a")
	f.upsert("1 b", "4 b", "5 b", "6 b")
	f.remove("2", "3", "6")
	f.upsert("1 c", "3 c", "4 a")
	f.tier()
	f.expectRecords(1, "-U 1 a", "+U 1 c", "-D 2 a", "-U 3 a", "+U 3 c", "+I 5 b")
	expect.Equal(t, "the kind of commit", must(f.Lake.Head(ctx)).Current.Operation, "overwrite")

	must(f.Compact(ctx, api.CompactOptions{Full: true}))
	f.expectRecords(2)
	must(f.truncate())
	f.tier()
	f.expectRecords(2, "-D 1 c", "-D 3 c", "-D 4 a", "-D 5 b")
}

func TestPaimonStreamGetsAnAddedDefaultAsUpdates(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.inFiles("1 a", "2 a")
	f.alter(addColumn("w string not null default x"))
	f.upsert("2 b y")
	f.tier()
	f.expectRecords(2, "-U 1 a null", "+U 1 a x", "-U 2 a null", "+U 2 a x", "-U 2 a x", "+U 2 b y")

	f.outsideAnnounce("-D 1 a x")
	f.alter(addColumn("n long default 7"))
	f.remove("2")
	f.upsert("3 c z 8")
	f.tier()
	f.expectStream(0, nil, "3 c z 8")
	expect.Equal(t, "findings", len(must(f.engine.Verify(ctx, "t", api.VerifyOptions{}))), 0)
}

func TestPaimonChangelogOfALargeRoundIsSplit(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, v string", api.TableSpec{}, Limits{SortBytes: 2000})
	for _, v := range []string{"a", "b"} {
		f.upsert(numbered(1, 400, "%d "+v)...)
		f.tier()
	}
	expect.Equal(t, "it takes several files", len(must(f.Lake.(lake.Streamed).Changelog(ctx, 2))) > 2, true)
	f.expectStream(0, nil, numbered(1, 400, "%d b")...)
}

func TestPaimonStreamHearsOfEachOutsideDeleteOnce(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.upsert("1 a", "2 a", "3 a", "4 a", "5 a")
	f.tier()
	f.outsideAnnounce("-D 1 a", "-D 2 a")
	f.outsideDelete(withKey("3", "4"))
	f.upsert("2 b", "4 b")
	f.tier()
	f.expectRecords(3, "+I 2 b", "-D 3 a", "-U 4 a", "+U 4 b")
	f.expectStream(0, nil, "2 b", "4 b", "5 a")

	f.outsideRewrite(nil)
	f.tier()
	f.expectRecords(4)
}

func TestPaimonStreamFollowsARevertAndAnAdoption(t *testing.T) {
	t.Parallel()
	for options, want := range map[*api.RecoverOptions][]string{
		{Revert: true}: {"1 a", "2 a", "3 a", "6 b"},
		{Adopt: true}:  {"1 y", "4 x", "5 x", "6 b"},
	} {
		f := newPairs(t, api.TableSpec{})
		f.upsert("1 a", "2 a", "3 a")
		f.tier()
		f.outsideAnnounce("-U 1 a", "+U 1 x", "-D 2 a", "+I 4 x")
		f.outsideAnnounce("-U 1 x", "+U 1 y")
		f.outsideDelete(withKey("3"))
		f.outsideInsert("5 x")
		f.upsert("6 b")
		late, rows := f.current(), map[string]string{}
		for _, line := range f.lakeRows() {
			rows[line[:1]] = line
		}
		f.recover(*options)
		f.expectLake(want...)
		f.expectStream(0, nil, want...)

		for _, record := range f.streamAfter(late) {
			if delete(rows, record[3:4]); record[0] == '+' {
				rows[record[3:4]] = record[3:]
			}
		}
		f.same("a stream that began in between, applied by key", slices.Collect(maps.Values(rows)), want...)
	}
}

func TestPaimonStreamOutlivesARecoveryThatWritesEveryRowAgain(t *testing.T) {
	t.Parallel()
	f := aged(t)
	before := f.current()
	f.harm(false, "SSTs", "state")
	f.recover(api.RecoverOptions{})
	f.expectRecords(before, "-U 3 1", "+U 3 6", "-D 4 1", "+I 6 1")
}

func TestPaimonStreamLosesNoDeleteWithItsDataFile(t *testing.T) {
	t.Parallel()
	f := aged(t)
	before := f.current()
	f.harm(false, "SSTs", "deletion vectors")
	f.harm(false, "index")
	expect.Equal(t, "done", f.recover(api.RecoverOptions{}).Done, true)
	expect.Equal(t, "the delete is there", slices.Contains(f.streamAfter(before), "-D 4 1"), true)
}

func TestPaimonDamagedChangelogIsNamedAndExpired(t *testing.T) {
	t.Parallel()
	for _, damaged := range []ids.SnapshotID{2, 3} {
		f := newPairs(t, api.TableSpec{})
		f.inFiles("1 a", "1 b", "1 c")
		file := must(f.Lake.(lake.Streamed).Changelog(ctx, damaged))[0].Path
		f.flipBit(file, 20)
		findings := must(f.engine.Verify(ctx, "t", api.VerifyOptions{}))
		expect.Equal(t, fmt.Sprint("verify names the file in ", findings), len(findings) == 1 && strings.Contains(findings[0].Text, file), true)
		expect.Equal(t, "done", f.recover(api.RecoverOptions{}).Done, true)
		expect.Equal(t, "the oldest snapshot", must(f.Lake.Timeline(ctx))[0].ID, damaged+1)
		f.expectLake("1 c")
	}
}

func TestPaimonChangelogGoesWithItsSnapshotWhateverItsTags(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.inFiles("1 a", "1 b", "1 c")
	check(f.Shared.Store.Put(ctx, "default.db/t/tag/tag-mine", f.readFile(paimonDir+"/snapshot/snapshot-1")))
	check(f.Shared.Store.Put(ctx, "default.db/t/consumer/consumer-flink", []byte(`{"nextSnapshot": 1}`)))
	f.collectAll()
	f.expectStream(0, nil, "1 c")
	check(f.Shared.Store.Delete(ctx, "default.db/t/consumer/consumer-flink"))
	f.collectAll()
	f.collectAll()
	f.same("changelog files", f.changelogFiles(), must(f.Lake.(lake.Streamed).Changelog(ctx, 3))[0].Path)
}

func TestPaimonErasureNeedsNoLaterWrite(t *testing.T) {
	t.Parallel()
	const secret = "zqxjsecret"
	// The key is a bound of a file that is compacted, or all of one that a round removes.
	for _, files := range [][][]string{{{"a a", secret + " a"}}, {{"a a"}, {secret + " a"}}} {
		f := newFixture(t, "id string, v string", api.TableSpec{})
		for _, rows := range files {
			f.upsert(rows...)
			f.tier()
		}
		f.remove(secret)
		must(f.Compact(ctx, api.CompactOptions{Full: true}))
		f.collectAll()
		f.same("files that hold the secret", f.filesWith(secret))
		f.expectLake("a a")
	}
}

func TestPaimonTableWithNoNewRowsGainsTheReadersOptions(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.inFiles("1 a")
	f.reopen(func() {
		old := strings.Replace(string(f.readFile(paimonDir+"/schema/schema-0")), `"lookup.cache": "FULL",`, "", 1)
		check(f.Shared.Store.Put(ctx, "default.db/t/schema/schema-0", []byte(old)))
	})
	expect.Equal(t, "two rounds commit", fmt.Sprint(f.tier().Committed, f.tier().Committed), "true false")
	expect.Equal(t, "the option", strings.Contains(string(f.readFile(paimonDir+"/schema/schema-1")), `"lookup.cache": "FULL"`), true)
}

func TestPaimonTableOfTheFirstReleaseGainsAChangelog(t *testing.T) {
	t.Parallel()
	f := &fixture{T: t, disk: unzipFolder(must(os.ReadFile("testdata/paimon-1.zip"))), config: Config{Dir: "/data", Env: env.Seeded(2), TempDir: t.TempDir()}}
	f.config.Env.Now = storedTime
	f.Table = must(f.start().Table(ctx, "t"))
	defer func() { check(f.engine.Close()) }()
	hasOptions := func() bool {
		newest := string(f.readFile(slices.Max(f.paths(paimonDir+"/schema", ""))))
		return strings.Contains(newest, `"changelog-producer": "lookup"`) && strings.Contains(newest, `"lookup.cache": "FULL"`)
	}
	before, had := f.current(), f.lakeRows()
	expect.Equal(t, "it has the options at first", hasOptions(), false)
	f.tier()
	expect.Equal(t, "it has them after a round", hasOptions(), true)
	expect.Equal(t, "records", len(f.streamAfter(before)), 4)
	f.expectStream(before, had, f.lakeRows()...)
	expect.Equal(t, "findings", len(must(f.engine.Verify(ctx, "t", api.VerifyOptions{}))), 0)
}
