// Package maintain decides when a table is tiered, compacted, collected and checkpointed, and does so.
package maintain

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/snapshot"
)

// Maintainer is safe for concurrent use. table.Table gives the order of its locks.
type Maintainer struct {
	table *table.Table
	// committed is called after each round that has made a commit.
	committed func()

	// maintaining lets one Maintain run at a time, and collecting one gc, checkpoint or verify.
	maintaining, collecting sync.Mutex
	// rounds is read-locked by each round, so that a pause can keep them out.
	rounds                    sync.RWMutex
	lastRound, lastCompaction atomic.Pointer[outcome]
	state                     atomic.Pointer[state]
	// tidy is when no compaction was last found due, and headSeen when the lake last needed no round.
	tidy     atomic.Pointer[tidy]
	headSeen atomic.Pointer[headSeen]
}

// outcome is how a round or a compaction ended.
type outcome struct {
	at  time.Time
	err error
}

// New does no I/O.
func New(t *table.Table, committed func()) *Maintainer {
	return &Maintainer{table: t, committed: committed}
}

// HoldRounds waits for the running rounds, and keeps others out until release.
func (m *Maintainer) HoldRounds() (release func()) {
	m.rounds.Lock()
	return m.rounds.Unlock
}

// HoldCollection does the same for gc and checkpoints.
func (m *Maintainer) HoldCollection() (release func()) {
	m.collecting.Lock()
	return m.collecting.Unlock
}

// Pause stops or restarts the rounds and the maintenance that nobody asked for. It returns once none is running.
func (m *Maintainer) Pause(ctx context.Context, paused bool) error {
	m.maintaining.Lock()
	defer m.maintaining.Unlock()
	defer m.HoldRounds()()
	return m.table.Redefine(ctx, func(d *catalog.Definition) error {
		d.Paused = paused
		return nil
	})
}

// Maintain runs the compaction, the gc and the checkpoints that are due.
func (m *Maintainer) Maintain(ctx context.Context) (err error) {
	ctx, term, leave, err := m.table.Lead(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	return m.maintain(ctx, term, snapshot.Due)
}

// failurePause keeps failing maintenance from spinning.
const failurePause = time.Minute

func (m *Maintainer) maintain(ctx context.Context, term *table.Term, effort snapshot.Effort) error {
	if !m.maintaining.TryLock() {
		return nil
	}
	defer m.maintaining.Unlock()
	v, now, was := m.table.Version(), m.table.Shared.Env.Now(), m.readState()
	if v.Paused {
		return nil
	}
	is, o := was, v.Options
	rested := func(last *outcome) bool { return last == nil || last.err == nil || now.Sub(last.at) >= failurePause }
	var compactErr, collectErr error
	if round := m.lastRound.Load(); o.CompactionEnabled && rested(m.lastCompaction.Load()) && (round == nil || round.err == nil) {
		var due bool
		due, compactErr = m.compactionDue(ctx, effort)
		if due {
			_, compactErr = m.RunCompaction(ctx, term, effort)
		}
		is.CompactionFailure = textOf(compactErr)
	}
	const rarest = 15 * time.Minute
	period := min(rarest, o.SnapshotRetention/4, o.ChangelogRetention/4, o.GCGrace/4)
	// With no time to wait out, only a new snapshot can have freed anything.
	if since := now.Sub(was.Collected).Abs(); since >= period && !m.loading(now) && (was.Snapshot != m.table.Readable() || since >= time.Second) {
		_, collectErr = m.Collect(ctx, term, m.Policy(nil, true))
		if collectErr == nil && o.CheckpointInterval > 0 && !m.table.Shared.NoAutoCheckpoints {
			_, collectErr = m.checkpointAll(ctx, term, o.CheckpointInterval)
		}
		is.Collected, is.Snapshot, is.GCFailure = now.UTC(), m.table.Readable(), textOf(collectErr)
	}
	if is != was && ctx.Err() == nil {
		m.writeState(is)
	}
	return errors.Join(compactErr, collectErr)
}

// loading reports whether a long transaction has the table. A gc would wait for it, and hold up other tables' maintenance.
func (m *Maintainer) loading(now time.Time) bool {
	began := m.table.LoadBegan.Load()
	return began != nil && now.Sub(*began) >= time.Second
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// state is how a table's maintenance last went, so that each short process need not
// do it all again. Losing it only makes the next gc come sooner.
type state struct {
	Collected         time.Time      `json:"collected"`
	Snapshot          ids.SnapshotID `json:"snapshot"`
	CompactionFailure string         `json:"compaction_failure,omitempty"`
	GCFailure         string         `json:"gc_failure,omitempty"`
}

var stateFormat = checksummed.Format{Kind: "chores", Version: 1}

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
