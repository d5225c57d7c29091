package engine

import (
	"errors"
	"time"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

// chores is how a table's upkeep last went, so that each short process need not
// do it all again. Losing it only makes the next gc come sooner.
type chores struct {
	Collected         time.Time      `json:"collected"`
	Snapshot          ids.SnapshotID `json:"snapshot"`
	CompactionFailure string         `json:"compaction_failure,omitempty"`
	GCFailure         string         `json:"gc_failure,omitempty"`
}

var choresFormat = checksummed.Format{Kind: "chores", Version: 1}

func (c chores) compactionErr() error {
	if c.CompactionFailure == "" {
		return nil
	}
	return errors.New(c.CompactionFailure)
}

func (t *Table) choresPath() string {
	return t.engine.config.FS.PathJoin(t.engine.localDir("state", t.Definition()), "chores")
}

func (t *Table) readChores() chores {
	if known := t.chores.Load(); known != nil {
		return *known
	}
	var c chores
	if file, err := disk.ReadFile(t.engine.config.FS, t.choresPath()); err != nil || choresFormat.DecodeJSON("", file, &c) != nil {
		c = chores{}
	}
	t.chores.CompareAndSwap(nil, &c)
	return c
}

func (t *Table) writeChores(c chores) {
	t.chores.Store(&c)
	if file, err := choresFormat.EncodeJSON(c); err == nil {
		_ = disk.WriteFile(t.engine.config.FS, t.choresPath(), file)
	}
}
