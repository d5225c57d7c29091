package main

import (
	"context"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/server"
)

// startCluster gives a script the nodes n1 to n3, whose addresses are $n1 to $n3.
func startCluster(t *testing.T, script *testscript.Env) error {
	changelog, registry := store.NewMemory(env.System()), membership.NewMemory()
	for _, id := range []string{"n1", "n2", "n3"} {
		s, err := server.Start(server.Config{
			Dir: filepath.Join(script.WorkDir, id), Lake: filepath.Join(script.WorkDir, "served", "lake"),
			Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler),
			Cluster: server.ClusterConfig{Changelog: changelog, Registry: registry, NodeID: id},
			// No earlier coordinator has given out leases that gc would have to wait for.
			Adjust: func(c *engine.Config) { c.KeepPinsUntil = time.Time{} },
		})
		if err != nil {
			return err
		}
		script.Setenv(id, s.Addr())
		script.Defer(func() {
			ended, cancel := context.WithCancel(context.Background())
			cancel()
			if err := s.Shutdown(ended); err != nil {
				t.Error(err)
			}
		})
	}
	script.Setenv("TARN_SERVER", script.Getenv("n3"))
	return prepareBatch(script)
}

func TestScriptsAgainstACluster(t *testing.T) {
	scripts := []string{"testdata/cluster/cluster.txtar"}
	if !testing.Short() {
		scripts = append(scripts, "testdata/maintain.txtar", "testdata/past.txtar", "testdata/pins.txtar", "testdata/semantics.txtar", "testdata/trace.txtar", "testdata/transactions.txtar")
	}
	testscript.Run(t, testscript.Params{Files: scripts, Cmds: scriptCommands, Setup: func(script *testscript.Env) error { return startCluster(t, script) }})
}
