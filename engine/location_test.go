package engine

import (
	"os"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/unionread"
)

func (f *fixture) wantLocations(prefix string) {
	f.Helper()
	status := must(f.Status(ctx))
	locations := []string{status.LakeLocation, status.MetadataLocation, f.icebergTable().CurrentSnapshot().ManifestList, f.stage().Location}
	for _, file := range must(f.Files(ctx)) {
		if locations = append(locations, file.Path); file.Deletes.Path != "" {
			locations = append(locations, file.Deletes.Path)
		}
	}
	for _, location := range locations {
		wantEqual(f, location+" starts with "+prefix, strings.HasPrefix(location, prefix), true)
	}
}

func TestAFullCompactionGivesAnOldTableSchemes(t *testing.T) {
	f := &fixture{T: t, disk: unzipFolder(must(os.ReadFile("testdata/iceberg-1.zip"))), config: Config{Dir: "/data", Env: env.Seeded(2), TempDir: t.TempDir()}}
	f.config.Env.Now = storedTime
	f.Table = must(f.start().Table(ctx, "t"))
	defer func() { check(f.warehouse.Close()) }()
	before := f.tier().Snapshot
	f.wantLocations("/data/lake/")

	must(f.Compact(ctx, true))
	f.wantLocations("file:///data/lake/")
	f.same("the snapshot before", f.scan(unionread.Query{LakeOnly: true, Past: unionread.Past{Snapshot: before}}), storedRows...)
	f.collectAll()
	f.expectRows(storedRows...)
	f.expectLake(storedRows...)
	wantEqual(t, "findings", len(must(f.warehouse.Verify(ctx, "t"))), 0)
}
