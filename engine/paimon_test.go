package engine

import (
	"fmt"
	"path"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/laketest"
	"github.com/tarn-db/tarn/snapshot"
)

// formatOf returns the format of a test's tables, unless it names one.
func formatOf(t *testing.T) string {
	if strings.HasPrefix(t.Name(), "TestPaimon") {
		return "paimon"
	} else if strings.HasPrefix(t.Name(), "TestVersion2") {
		return laketest.Version2
	}
	return "iceberg"
}

const paimonDir = "/data/lake/default.db/t"

// paimonPlaces stand in for those of places.
var paimonPlaces = map[string][2]string{
	"data files": {paimonDir, "bucket-0/*"}, "deletion vectors": {paimonDir, "index/*"},
	"manifests": {paimonDir, "manifest/*"}, "lake table": {paimonDir, "*/*"},
}

// TestPaimon runs again the tests whose outcome depends most on the format.
func TestPaimon(t *testing.T) {
	t.Parallel()
	runAgain(t,
		TestR9OutsideCommitThatChangesNoFileNeedsNoRound,
		TestWhatCannotBeAdoptedStopsTieringUntilRecovered, TestAnotherEnginesCommitStopsTiering,
		TestR12LeaseKeepsItsSnapshotSSTsAndChangelog, TestGCSparesAPendingRoundAndACompaction, TestRetentionRunsByItself,
		TestErasureLeavesNoTraceOfAKey, TestErasureReachesWhatOutlivedItsChangelog, TestR9CrashAfterEachStep,
		TestR13DamageThatLosesNothing, TestRecoveryKeepsTheOnlySourceOfRows, TestCopiedFolderStandsAloneAndSparesTheOriginal,
		TestADefaultIsWrittenIntoTheFiles, TestNoFailureShowsADefaultBeforeItIsInTheFiles, TestBackfillFillsWhatItAdopts, TestBackfillFillsARewriteThatLeftTheColumnOut,
		TestCompactionIsACommitOfItsOwn, TestAnotherEnginesUncommittedFileStaysForThreeDays,
		TestR17EveryFaultLeavesAllOrNothing, TestR18NothingWaitsForALongLoadOrSeesIt, TestR19AnIDIsAppliedOnce, TestErasureReachesTheCommitLogAndAbortedRows,
	)
}

func runAgain(t *testing.T, tests ...func(*testing.T)) {
	for _, test := range tests {
		_, name, _ := strings.Cut(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name(), ".Test")
		t.Run(name, test)
	}
}

// rollBackPaimon does what Paimon's rollback does: it deletes the later snapshots and their tags.
func (f *fixture) rollBackPaimon(snapshots []lake.Snapshot) {
	for _, s := range snapshots[1:] {
		check(f.Shared.Store.Delete(ctx, fmt.Sprint("default.db/t/snapshot/snapshot-", s.ID)))
		check(f.Shared.Store.Delete(ctx, fmt.Sprint("default.db/t/tag/tag-tarn-pin-", s.ID)))
	}
}

func TestPaimonCompactionOutlivesASchemaThatNoSnapshotHad(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.inFiles("1 a", "2 a")
	f.alter(catalog.RenameColumn("v", "w"))
	f.afterStep = func(step snapshot.Step) error {
		if step == snapshot.Rewrite {
			f.alter(catalog.RenameColumn("w", "x"))
			f.tier()
		}
		return nil
	}
	expect.Equal(t, "inputs", must(f.RunCompaction(ctx, f.Leadership.Term(), snapshot.Full)).InputFiles, 2)
	// Paimon finds a file's columns by the names that they have in its schema.
	expect.Equal(t, "the output's schema", f.headFiles()[0].SchemaID, 1)
	expect.Equal(t, "its file", strings.Contains(string(f.readFile(paimonDir+"/schema/schema-1")), `"name": "w"`), true)
	f.expectLake("1 a", "2 a")
}

func TestPaimonShowsNoDroppedColumnWhileADefaultIsHidden(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id long, gone string, v string", api.TableSpec{})
	f.inFiles("1 x a")
	f.alter(catalog.DropColumn("gone"))
	f.alter(addColumn("added long default 7"))
	// Schemas 1 and 2 are those of the two changes, 3 is the cover, and 4 would lift it.
	f.watch(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.Contains(op.Path, "/schema/") && len(f.paths(paimonDir, "snapshot-2")) > 0 {
			return errInjected
		}
		return nil
	})
	_, err := f.Tier(ctx)
	wantError(t, err, errInjected)
	f.crash()
	newest := slices.Max(f.paths(paimonDir+"/schema", ""))
	expect.Equal(t, "the newest schema", path.Base(newest), "schema-3")
	f.same("its columns", regexp.MustCompile(`"name": "\w+"`).FindAllString(string(f.readFile(newest)), -1), `"name": "id"`, `"name": "v"`)
	f.expectAlways("1 a 7")
}

func TestPaimonRefusesWhatItCannotDo(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "id int, region string, v string", api.TableSpec{Key: []string{"id", "region"}, PartitionBy: []string{"region"}})
	for reason, change := range map[string]catalog.Alteration{
		"has no uuid":                        addColumn("w list<uuid>"),
		"name that Paimon reserves":          catalog.RenameColumn("v", "_KEY_id"),
		"cannot rename the partition column": catalog.RenameColumn("region", "area"),
		"cannot change the type of the key":  catalog.WidenColumn("id", schema.Type{Kind: schema.Long}),
	} {
		wantError(t, f.Redefine(ctx, change), errs.ErrInvalid, reason)
	}
	_, err := f.LiveMetadata(ctx)
	wantError(t, err, errs.ErrNotFound, "serves only Iceberg tables")
	_, err = f.LakeMetadata(ctx)
	wantError(t, err, errs.ErrNotFound, "serves only Iceberg tables")

	columns := must(schema.ParseColumns("id long, at timestamp, raw binary, v string"))
	for reason, spec := range map[string]api.TableSpec{
		"to be in the primary key":       {Key: []string{"id"}, PartitionBy: []string{"v"}},
		"has no day(at)":                 {Key: []string{"id", "at"}, PartitionBy: []string{"day(at)"}},
		"that is not a partition column": {Key: []string{"id"}, PartitionBy: []string{"id"}},
		"Choose another bucket key":      {Key: []string{"v", "id"}, PartitionBy: []string{"v"}, Buckets: 2},
		"after the binary column":        {Key: []string{"id", "raw"}, PartitionBy: []string{"raw"}},
	} {
		spec.Schema, spec.Format = schema.ArrowSchema(columns), "paimon"
		_, err := f.engine.Create(ctx, "u", must(catalog.FromSpec(spec)))
		wantError(t, err, errs.ErrInvalid, reason)
	}
	f.Shared.Catalog.URL = "http://127.0.0.1/unused"
	_, err = f.engine.Create(ctx, "u", must(catalog.FromSpec(api.TableSpec{Schema: schema.ArrowSchema(columns), Key: []string{"id"}, Format: "paimon"})))
	wantError(t, err, errs.ErrInvalid, "an Iceberg catalog cannot keep")
	expect.Equal(t, "tables", len(must(f.engine.List(ctx))), 1)

	check(f.engine.Drop(ctx, "t"))
	f.same("files after a drop", f.paths("/data/lake", ""))
}
