package engine

import (
	"fmt"
	"testing"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/snapshot"
)

// version2Places stand in for those of places.
var version2Places = map[string][2]string{
	"data files":       {"/data/lake/default", "data/*[^s].parquet"},
	"deletion vectors": {"/data/lake/default", "data/*-deletes.parquet"},
}

// TestVersion2 runs again the tests whose outcome depends on how masks are stored.
func TestVersion2(t *testing.T) {
	t.Parallel()
	runAgain(t,
		TestOutsideDeleteBecomesARecordUnlessTarnHasWrittenSince, TestAdoptedFileMayAlreadyHaveMaskedRows,
		TestWhatCannotBeAdoptedStopsTieringUntilRecovered, TestLiveAgreesWithTheUnionRead,
		TestErasureLeavesNoTraceOfAKey, TestR13DamageThatLosesNothing, TestCopiedFolderStandsAloneAndSparesTheOriginal,
		TestADefaultIsWrittenIntoTheFiles, TestBackfillFillsWhatItAdopts, TestBackfillFillsARewriteThatLeftTheColumnOut,
	)
}

func setFormatVersion(version string) catalog.Alteration {
	return catalog.SetOptions(map[string]string{"iceberg.format-version": version})
}

func TestVersion2IsRaisedByTheNextRound(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.upsert("1 a", "2 a", "3 a")
	f.tier()
	f.remove("2")
	f.tier()
	describe := func() string {
		return fmt.Sprint(f.icebergTable().Metadata().Version(), " ", f.headFiles()[0].Deletes.Parquet)
	}
	expect.Equal(t, "before", describe(), "2 true")
	f.alter(setFormatVersion("3"))
	f.reopen()
	check(f.TierIfDue(ctx))
	expect.Equal(t, "after", describe(), "3 false")
	expect.Equal(t, "a second commits", f.tier().Committed, false)
	f.expectLake("1 a", "3 a")
	f.expectLive("1 a", "3 a")
	wantError(t, f.Redefine(ctx, setFormatVersion("2")), errs.ErrInvalid, "cannot lower")
}

func TestVersion2IsRaisedDuringACompaction(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	f.inFiles("1 a", "2 a", "3 a")
	f.afterStep = func(step snapshot.Step) error {
		if step == snapshot.Rewrite {
			f.alter(setFormatVersion("3"))
			f.remove("2")
			f.tier()
		}
		return nil
	}
	expect.Equal(t, "inputs", must(f.RunCompaction(ctx, f.Leadership.Term(), snapshot.Full)).InputFiles, 3)
	f.expectLake("1 a", "3 a")
}

func TestTheFormatVersionIsIcebergsOption(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	wantError(t, f.Redefine(ctx, setFormatVersion("4")), errs.ErrInvalid, "2 or 3")
	spec := api.TableSpec{Schema: schema.ArrowSchema(must(schema.ParseColumns("id long"))), Key: []string{"id"}, Format: "paimon", Options: map[string]string{"iceberg.format-version": "3"}}
	_, err := f.engine.Create(ctx, "u", must(catalog.FromSpec(spec)))
	wantError(t, err, errs.ErrInvalid, "needs the format iceberg, not paimon")
}
