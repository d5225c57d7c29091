package cluster

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
)

// A program that opened the folder before the node started must not get its tables.
func TestANodeHoldsTheFoldersLockOfEachTable(t *testing.T) {
	config := configOn(t, vfs.NewMem(), 1)
	folder := engine.Open(config)
	must(folder.Create(ctx, "t", api.Description{Columns: []api.Column{{Name: "id", Type: "long"}}, Key: []string{"id"}}))
	check(folder.Close())
	config.Lock = func(_ context.Context, name catalog.Name) (io.Closer, error) { return config.FS.Lock("/" + name.Table) }
	n, _ := startNode(config)
	if _, err := config.FS.Lock("/t"); err == nil {
		t.Error("another process can lock the node's table")
	}
	check(n.Close())
	check(must(config.FS.Lock("/t")).Close())
}

func TestANameIsFreeOnceAnyCallHasLearntOfItsDrop(t *testing.T) {
	config := configOn(t, vfs.NewMem(), 1)
	folder := engine.Open(config)
	spec := api.Description{Columns: []api.Column{{Name: "id", Type: "long"}}, Key: []string{"id"}}
	must(folder.Create(ctx, "t", spec))
	check(folder.Close())
	n, old := startNode(config)
	defer func() { check(n.Close()) }()
	// This is how another node begins a drop.
	dropped := old.Definition().Next()
	dropped.Dropped = true
	check(n.Shared.Definitions.Save(ctx, dropped))
	if _, err := n.Describe(ctx, "t"); !errors.Is(err, errs.ErrNotFound) {
		t.Fatalf("describing the dropped table gives %v", err)
	}
	if made, err := n.Create(ctx, "t", spec); err != nil || made.Definition().UUID == dropped.UUID {
		t.Errorf("no new table has the name: %v", err)
	}
}
