package engine

import (
	"os"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

func (f *fixture) wantLocations(prefix string) {
	f.Helper()
	status := must(f.Status(ctx))
	locations := []string{status.LakeLocation, status.MetadataLocation, f.icebergTable().CurrentSnapshot().ManifestList, f.stage().Location}
	for _, file := range f.dataFiles() {
		if locations = append(locations, file.Path); file.Deletes.Path != "" {
			locations = append(locations, file.Deletes.Path)
		}
	}
	for _, location := range locations {
		expect.Equal(f, location+" starts with "+prefix, strings.HasPrefix(location, prefix), true)
	}
}

func TestAFullCompactionGivesAnOldTableSchemes(t *testing.T) {
	t.Parallel()
	f := &fixture{T: t, disk: unzipFolder(must(os.ReadFile("testdata/iceberg-1.zip"))), config: Config{Dir: "/data", Env: env.Seeded(2), TempDir: t.TempDir()}}
	f.config.Env.Now = storedTime
	f.Table = must(f.start().Table(ctx, "t"))
	defer func() { check(f.engine.Close()) }()
	before := f.tier().SnapshotID
	f.wantLocations("/data/lake/")

	must(f.Compact(ctx, api.CompactOptions{Full: true}))
	f.wantLocations("file:///data/lake/")
	f.same("the snapshot before", f.scan(api.Query{LakeOnly: true, SnapshotID: before}), storedRows...)
	f.collectAll()
	f.expectRows(storedRows...)
	f.expectLake(storedRows...)
	expect.Equal(t, "findings", len(must(f.engine.Verify(ctx, "t", api.VerifyOptions{}))), 0)
}
