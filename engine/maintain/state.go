package maintain

import (
	"errors"
	"time"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

// state is how a table's maintenance last went, so that each short process need not
// do it all again. Losing it only makes the next gc come sooner.
type state struct {
	Collected         time.Time      `json:"collected"`
	Snapshot          ids.SnapshotID `json:"snapshot"`
	CompactionFailure string         `json:"compaction_failure,omitempty"`
	GCFailure         string         `json:"gc_failure,omitempty"`
}

var stateFormat = checksummed.Format{Kind: "chores", Version: 1}

func (c state) compactionErr() error {
	if c.CompactionFailure == "" {
		return nil
	}
	return errors.New(c.CompactionFailure)
}

func (m *Maintainer) statePath() string {
	return m.table.Shared.FS.PathJoin(m.table.Shared.LocalDir("state", m.table.Definition()), "chores")
}

func (m *Maintainer) readState() state {
	if known := m.state.Load(); known != nil {
		return *known
	}
	var c state
	if file, err := disk.ReadFile(m.table.Shared.FS, m.statePath()); err != nil || stateFormat.DecodeJSON("", file, &c) != nil {
		c = state{}
	}
	m.state.CompareAndSwap(nil, &c)
	return c
}

func (m *Maintainer) writeState(c state) {
	m.state.Store(&c)
	if file, err := stateFormat.EncodeJSON(c); err == nil {
		_ = disk.WriteFile(m.table.Shared.FS, m.statePath(), file)
	}
}

// GCFailure returns why the last gc or checkpoint that nobody asked for failed, or nothing.
func (m *Maintainer) GCFailure() string { return m.readState().GCFailure }
