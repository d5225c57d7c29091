package engine

import (
	"archive/zip"
	"bytes"
	"flag"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

var storeAs = flag.String("store", "", "write today's formats to testdata/FORMAT-VERSION.zip, given as in paimon-1. A folder that a release wrote is never replaced")

const storedColumns = "id long, region string, version int, price decimal(9,2), at timestamptz, x double"

var storedRows = []string{
	"1 north 3 1.50 2030-01-01T00:00:00Z 0.5 8", "3 north 1 null null null 7", "4 south 1 null null null 7", "6 east 1 null null NaN 9",
}

// storedTime is when the stored folders were written, so that their tombstones have not expired.
func storedTime() time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) }

// writeStoredTable leaves a file of every kind, and a row in each place where one can be.
func writeStoredTable(t *testing.T) *fixture {
	spec, added := api.TableSpec{Buckets: 2, PartitionBy: []string{"region"}, Merge: "versioned:version"}, "added long default 7"
	if spec.Format, _, _ = strings.Cut(*storeAs, "-"); spec.Format == "paimon" {
		spec.Key, added = []string{"id", "region"}, "added long"
	}
	f := newFixture(t, storedColumns, spec)
	f.config.Env.Now = storedTime
	f.reopen()
	rows := []string{"1 north 1", "2 north 1", "3 north 1", "4 south 1", "5 south 1", "7 north 1", "8 north 1"}
	must(f.Write(ctx, textBatch([]string{"id", "region", "version"}, rows...), api.Partial, api.Identity{Writer: "writer", Sequence: 5}))
	must(f.try(api.Delete, "id region version", "7 north 4"))
	must(f.Compact(ctx, api.CompactOptions{Full: true}))
	f.collectAll()
	f.alter(addColumn(added))
	f.upsert("1 north 2 null null null 1")
	must(f.try(api.Delete, "id region", "2 north", "8 north"))
	f.tier()
	must(f.Checkpoint(ctx))
	f.upsert(storedRows[0], storedRows[3])
	request := api.TransactionRequest{ID: "stored", Positions: []api.Position{{Source: "s", Value: []byte("reached")}}}
	deletes := api.TableWrite{Table: "t", Rows: readerOf(f.typed(textBatch([]string{"id", "region", "version"}, "5 south 4")))}
	deletes.Delete = true
	must(f.transact(ctx, request, deletes))
	// The last rows are then in the commit log alone.
	f.stopOn(f.afterPowerLoss(), func() {})
	check(f.engine.Close())
	return f
}

func zipFolder(f *fixture) []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for _, name := range f.paths("/data", "") {
		must(must(w.Create(name[1:])).Write(f.readFile(name)))
	}
	check(w.Close())
	return archive.Bytes()
}

func unzipFolder(archive []byte) *vfs.MemFS {
	fsys, r := vfs.NewCrashableMem(), must(zip.NewReader(bytes.NewReader(archive), int64(len(archive))))
	for _, file := range r.File {
		check(disk.MakeDir(fsys, path.Dir("/"+file.Name)))
		check(disk.WriteFile(fsys, "/"+file.Name, must(fs.ReadFile(r, file.Name))))
	}
	return fsys
}

func TestStoredFoldersOpenWhole(t *testing.T) {
	t.Parallel()
	if *storeAs != "" {
		check(os.WriteFile(filepath.Join("testdata", *storeAs+".zip"), zipFolder(writeStoredTable(t)), 0o600))
	}
	archives := must(filepath.Glob("testdata/*.zip"))
	expect.Equal(t, "there are stored folders", len(archives) > 0, true)
	for _, archive := range archives {
		for _, removed := range [][]string{nil, {"state"}, {"state", "lake/_tarn/default/t/checkpoints"}} {
			f := &fixture{T: t, disk: unzipFolder(must(os.ReadFile(archive))), config: Config{Dir: "/data", Env: env.Seeded(2), TempDir: t.TempDir()}}
			f.config.Env.Now = storedTime
			for _, dir := range removed {
				check(f.disk.RemoveAll("/data/" + dir))
			}
			f.Table = must(f.start().Table(ctx, "t"))
			rows := slices.Clone(storedRows)
			for i := 0; f.isPaimon() && i < len(rows); i++ {
				rows[i] = strings.Replace(rows[i], "null 7", "null null", 1)
			}
			f.expectRows(rows...)
			if !strings.HasSuffix(archive, "-1.zip") {
				expect.Equal(t, "the position", f.position(), "reached")
				expect.Equal(t, "the id has committed", must(f.engine.Settle(ctx, "", "stored")).Committed, true)
			}
			expect.Equal(t, "rows in the lake", len(f.lakeRows()), 4)
			expect.Equal(t, "a retry", must(f.Write(ctx, textBatch(f.columns(), storedRows[0]), api.Upsert, api.Identity{Writer: "writer", Sequence: 5})).Replayed, 1)
			expect.Equal(t, "rows below their tombstones", f.upsert("5 south 3 null null null 1", "7 north 3 null null null 1").Unchanged, 2)
			must(f.Compact(ctx, api.CompactOptions{Full: true}))
			f.same("the lake", f.scan(api.Query{LakeOnly: true}), rows...)
			check(f.engine.Close())
		}
	}
}
