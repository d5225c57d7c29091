package cluster

import (
	"archive/zip"
	"bytes"
	"context"
	"flag"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/store"
)

var storeAs = flag.String("store", "", "write today's formats of a cluster's stores to testdata/NAME.zip")

var ctx = context.Background()

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// configOn has the clock of when the stored clusters were written.
func configOn(t *testing.T, fsys vfs.FS, seed uint64) engine.Config {
	config := engine.Config{FS: fsys, Dir: "/data", Env: env.Seeded(seed), TempDir: t.TempDir()}
	config.Env.Now = func() time.Time { return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) }
	config.Lake = store.NewFolder(fsys, "/data/lake", config.Env)
	return config
}

// startNode opens the table t as the only node of a cluster whose stores are folders of a disk.
func startNode(config engine.Config) (*Node, *engine.Table) {
	changelogs := store.NewFolder(config.FS, "/data/objects", config.Env)
	member := membership.NewMember(membership.NewMemory(), membership.Node{ID: "n1", Token: "token", Release: Release()}, time.Second)
	check(member.Join(ctx))
	n := Open(config, Config{Deployment: must(Deploy(ctx, config, changelogs)), Changelog: changelogs, Member: member})
	t := must(n.Table(ctx, "t"))
	must(t.TakeLead(ctx))
	return n, t
}

// put writes rows that are given as JSON.
func put(t *engine.Table, mode api.Mode, id api.Identity, rows string) api.WriteResult {
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, t.Version().Decoder.Schema(), strings.NewReader(rows))
	check(err)
	return must(t.Write(ctx, batch, mode, id))
}

func scan(t *engine.Table, query api.Query) string {
	var rows []string
	check(stream.Each(must(t.Scan(ctx, query)), func(batch arrow.RecordBatch) error {
		for i := range int(batch.NumRows()) {
			rows = append(rows, batch.Column(0).ValueStr(i)+batch.Column(1).ValueStr(i)+batch.Column(2).ValueStr(i))
		}
		return nil
	}))
	slices.Sort(rows)
	return strings.Join(rows, " ")
}

var writer = api.Identity{Writer: "writer", Sequence: 5}

// writeStored leaves an inherited table, a floor, and the fences and untiered rows of two owners.
func writeStored(tt *testing.T) []byte {
	fsys, none := vfs.NewMem(), api.Identity{}
	folder := engine.Open(configOn(tt, fsys, 1))
	spec := api.Description{Columns: []api.Column{{Name: "id", Type: "long"}, {Name: "v", Type: "string"}}, Key: []string{"id"}, Buckets: 2}
	put(must(folder.Create(ctx, "t", spec)), api.Upsert, none, `[{"id":1,"v":"a"},{"id":2,"v":"a"},{"id":3,"v":"a"},{"id":4,"v":"a"}]`)
	check(folder.Close())
	n, t := startNode(configOn(tt, fsys, 2))
	put(t, api.Upsert, writer, `[{"id":1,"v":"b"},{"id":5,"v":"b"}]`)
	must(t.Tier(ctx))
	must(t.GC(ctx, api.GCOptions{OlderThan: new(time.Duration)}))
	put(t, api.Upsert, none, `[{"id":2,"v":"c"},{"id":6,"v":"c"}]`)
	check(n.Close())
	n, t = startNode(configOn(tt, fsys, 3))
	check(t.Alter(ctx, api.Alteration{Kind: api.AddColumn, Column: api.Column{Name: "added", Type: "long", Default: new("7")}}))
	put(t, api.Delete, none, `[{"id":3}]`)
	put(t, api.Upsert, none, `[{"id":6,"v":"d","added":8}]`)
	check(n.Close())

	files, all := fstest.MapFS{}, store.NewFolder(fsys, "/", env.System())
	for _, dir := range []string{"data/lake", "data/objects"} {
		check(all.Walk(ctx, dir, func(key string, _ store.Entry) error {
			files[key] = &fstest.MapFile{Data: must(all.Get(ctx, key))}
			return nil
		}))
	}
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	check(w.AddFS(files))
	check(w.Close())
	return archive.Bytes()
}

func TestStoredClustersOpenWhole(t *testing.T) {
	archives := map[string][]byte{"today's": writeStored(t)}
	if *storeAs != "" {
		check(os.WriteFile(filepath.Join("testdata", *storeAs+".zip"), archives["today's"], 0o600))
	}
	for _, name := range must(filepath.Glob("testdata/*.zip")) {
		archives[name] = must(os.ReadFile(name))
	}
	if len(archives) == 1 {
		t.Fatal("there is no stored cluster")
	}
	for name, archive := range archives {
		fsys, files := vfs.NewMem(), must(zip.NewReader(bytes.NewReader(archive), int64(len(archive))))
		for _, file := range files.File {
			if !file.Mode().IsDir() {
				check(disk.MakeDir(fsys, path.Dir("/"+file.Name)))
				check(disk.WriteFile(fsys, "/"+file.Name, must(fs.ReadFile(files, file.Name))))
			}
		}
		n, stored := startNode(configOn(t, fsys, 4))
		const want = "1b7 2c7 4a7 5b7 6d8"
		if got := scan(stored, api.Query{}); got != want {
			t.Errorf("%s has the rows %s, want %s", name, got, want)
		}
		if retried := put(stored, api.Upsert, writer, `[{"id":1,"v":"x","added":1}]`); retried.Replayed != 1 {
			t.Errorf("%s takes a retry for %+v", name, retried)
		}
		must(stored.Tier(ctx))
		if got := scan(stored, api.Query{LakeOnly: true}); got != want {
			t.Errorf("the lake of %s has the rows %s, want %s", name, got, want)
		}
		if findings := must(n.Verify(ctx, "t", api.VerifyOptions{})); len(findings) > 0 {
			t.Errorf("verify finds in %s: %v", name, findings)
		}
		check(n.Close())
	}
}
