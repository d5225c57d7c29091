package maintain

import (
	"context"
	"errors"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
)

// Compact runs a round, rewrites small and masked files, or with Full all that
// can gain by it, and returns once a second round has switched to them.
func (m *Maintainer) Compact(ctx context.Context, options api.CompactOptions) (result api.CompactResult, err error) {
	ctx, term, leave, err := m.table.Lead(ctx)
	if err != nil {
		return api.CompactResult{}, err
	}
	defer leave(&err)
	effort := snapshot.Asked
	if options.Full {
		// What was deleted before now then lies in changelog files that can expire, however writes go on.
		effort = snapshot.Full
		err = term.EachBucket(ctx, func(ctx context.Context, bucket int) error { return term.At(bucket).Roll(ctx) })
		if old, can := m.table.Lake.(lake.Respellable); can && err == nil {
			err = old.AddScheme(ctx, term.Confirm)
		}
	}
	const attempts = 3
	for attempt := 1; err == nil || errors.Is(err, snapshot.ErrAbandoned) && attempt <= attempts; attempt++ {
		if _, err = m.Round(ctx, term, true); err == nil {
			if result, err = m.RunCompaction(ctx, term, effort); err == nil {
				break
			}
		}
	}
	if !options.Full || err != nil {
		return result, err
	}
	scrubbed, err := m.Scrub(ctx, term)
	result.SnapshotID = int64(scrubbed)
	return result, err
}

// Scrub is snapshot.Compactor's, with this table's rounds.
func (m *Maintainer) Scrub(ctx context.Context, term *table.Term) (ids.SnapshotID, error) {
	return m.table.Snapshot.Compactor.Scrub(ctx, func(ctx context.Context) (api.TierResult, error) { return m.Round(ctx, term, true) })
}

// RunCompaction runs one compaction, and remembers how it ended.
func (m *Maintainer) RunCompaction(ctx context.Context, term *table.Term, effort snapshot.Effort) (api.CompactResult, error) {
	result, err := m.table.Snapshot.Compactor.Compact(ctx, term, effort, func(ctx context.Context) (api.TierResult, error) {
		return m.Round(ctx, term, effort > snapshot.Due)
	})
	if ctx.Err() == nil {
		m.lastCompaction.Store(&outcome{m.table.Shared.Env.Now(), err})
	}
	return result, err
}

// tidy is a state of a table in which no compaction is due.
type tidy struct {
	snapshot ids.SnapshotID
	version  *catalog.Version
	effort   snapshot.Effort
}

func (m *Maintainer) compactionDue(ctx context.Context, effort snapshot.Effort) (bool, error) {
	now := tidy{m.table.Readable(), m.table.Version(), effort}
	if last := m.tidy.Load(); last != nil && *last == now {
		return false, nil
	}
	due, err := m.table.Snapshot.Compactor.Due(ctx, effort)
	if !due && err == nil {
		m.tidy.Store(&now)
	}
	return due, err
}

// CompactionState returns off, idle, queued, running or failing, and why it is failing or must wait.
func (m *Maintainer) CompactionState(ctx context.Context, tiering string) (state, reason string) {
	if m.table.Snapshot.Compactor.Running() {
		return "running", ""
	} else if !m.table.Version().Options.CompactionEnabled {
		return "off", ""
	}
	due, err := m.compactionDue(ctx, snapshot.Due)
	if last := m.lastCompaction.Load(); due && last != nil {
		err = last.err
	} else if failure := m.readState().CompactionFailure; due && failure != "" {
		err = errors.New(failure)
	}
	switch {
	case due && tiering != "running":
		return "queued", "tiering is " + tiering
	case err != nil:
		return "failing", err.Error()
	case due:
		return "queued", ""
	}
	return "idle", ""
}
