package engine

import (
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/storage/store"
)

var storeClusterAs = flag.String("store-cluster", "", "write today's formats of a cluster's stores to testdata/cluster/NAME.zip")

// startNode opens the table t as the only node of a cluster whose stores are folders of the disk.
func startNode(t *testing.T, disk *vfs.MemFS, seed uint64) *fixture {
	f := &fixture{T: t, disk: disk, config: Config{FS: disk, Dir: "/data", Env: env.Seeded(seed), TempDir: t.TempDir()}}
	f.config.Env.Now = storedTime
	f.config.Lake = store.NewFolder(disk, "/data/lake", f.config.Env)
	changelogs := store.NewFolder(disk, "/data/objects", f.config.Env)
	member := membership.NewMember(membership.NewMemory(), membership.Node{ID: "n1", Token: "token"}, time.Second)
	check(member.Beat(ctx))
	f.config.Cluster = &Cluster{Deployment: must(Deploy(ctx, f.config, changelogs)), Changelog: changelogs, Member: member}
	f.Table = must(f.start().Table(ctx, "t"))
	check(f.TakeOffice(ctx))
	return f
}

// writeStoredCluster leaves an inherited table, a floor, and the fences and untiered rows of two owners.
func writeStoredCluster(t *testing.T) *fixture {
	f := newFixture(t, "id long, v string", api.TableSpec{Buckets: 2})
	f.upsert("1 a", "2 a", "3 a", "4 a")
	check(f.engine.Close())
	f = startNode(t, f.disk, 2)
	must(f.Write(ctx, textBatch(f.columns(), "1 b", "5 b"), api.Upsert, api.Identity{Writer: "writer", Sequence: 5}))
	f.tier()
	f.collectAll()
	f.upsert("2 c", "6 c")
	check(f.engine.Close())
	f = startNode(t, f.disk, 3)
	f.alter(addColumn("added long default 7"))
	f.remove("3")
	f.upsert("6 d 8")
	check(f.engine.Close())
	check(f.disk.RemoveAll("/data/changelog"))
	check(f.disk.RemoveAll("/data/state"))
	return f
}

func TestStoredClustersOpenWhole(t *testing.T) {
	if *storeClusterAs != "" {
		check(os.WriteFile(filepath.Join("testdata", "cluster", *storeClusterAs+".zip"), zipFolder(writeStoredCluster(t)), 0o600))
	}
	archives := must(filepath.Glob("testdata/cluster/*.zip"))
	wantEqual(t, "there are stored clusters", len(archives) > 0, true)
	for _, archive := range archives {
		f := startNode(t, unzipFolder(must(os.ReadFile(archive))), 4)
		f.expectRows("1 b 7", "2 c 7", "4 a 7", "5 b 7", "6 d 8")
		wantEqual(t, "a retry", must(f.Write(ctx, textBatch(f.columns(), "1 x 1"), api.Upsert, api.Identity{Writer: "writer", Sequence: 5})).Replayed, 1)
		f.tier()
		wantEqual(t, "rows in the lake", len(f.lakeRows()), 5)
		wantEqual(t, "findings", len(must(f.engine.Verify(ctx, "t", api.VerifyOptions{}))), 0)
		check(f.engine.Close())
	}
}
