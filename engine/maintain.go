package engine

import (
	"context"
	"errors"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet/checkpoint"
)

// Compact runs a round, rewrites small and masked files, or with Full all that
// can gain by it, and returns once a second round has switched to them.
func (t *Table) Compact(ctx context.Context, options api.CompactOptions) (_ api.CompactResult, err error) {
	ctx, leave, err := t.enterLeading(ctx)
	if err != nil {
		return api.CompactResult{}, err
	}
	defer leave(&err)
	var result snapshot.Compacted
	effort := snapshot.Asked
	if options.Full {
		// What was deleted before now then lies in changelog files that can expire, however writes go on.
		effort, err = snapshot.Full, t.term().EachBucket(ctx, func(ctx context.Context, bucket int) error { return tell(ctx, t, bucket, rollLog{}) })
		if old, can := t.lake.(lake.Respellable); can && err == nil {
			err = old.AddScheme(ctx, confirmOffice)
		}
	}
	const attempts = 3
	for attempt := 1; err == nil || errors.Is(err, snapshot.ErrAbandoned) && attempt <= attempts; attempt++ {
		if _, err = t.round(ctx, true); err == nil {
			if result, err = t.compact(ctx, effort); err == nil {
				break
			}
		}
	}
	if options.Full && err == nil {
		result.Snapshot, err = t.scrub(ctx)
	}
	return api.CompactResult{
		SnapshotID: int64(result.Snapshot), InputFiles: result.InputFiles, InputBytes: result.InputBytes, OutputFiles: result.OutputFiles, OutputBytes: result.OutputBytes,
	}, err
}

func (t *Table) scrub(ctx context.Context) (ids.SnapshotID, error) {
	return t.rounds.Compactor.Scrub(ctx, func(ctx context.Context) (snapshot.Result, error) { return t.round(ctx, true) })
}

type rollLog struct{}

func (rollLog) answer(_ context.Context, at site) (nothing, error) {
	return nothing{}, at.target.Roll()
}

func (t *Table) compact(ctx context.Context, effort snapshot.Effort) (snapshot.Compacted, error) {
	result, err := t.rounds.Compactor.Compact(ctx, t.term(), effort, func(ctx context.Context) (snapshot.Result, error) {
		return t.round(ctx, effort > snapshot.Due)
	})
	if ctx.Err() == nil {
		t.lastCompaction.Store(&lastRound{t.engine.config.Env.Now(), err})
	}
	return result, err
}

// tidy is a state of a table in which no compaction is due.
type tidy struct {
	snapshot ids.SnapshotID
	version  *catalog.Version
	effort   snapshot.Effort
}

func (t *Table) compactionDue(ctx context.Context, effort snapshot.Effort) (bool, error) {
	now := tidy{t.Readable(), t.version.Load(), effort}
	if last := t.tidy.Load(); last != nil && *last == now {
		return false, nil
	}
	due, err := t.rounds.Compactor.Due(ctx, effort)
	if !due && err == nil {
		t.tidy.Store(&now)
	}
	return due, err
}

// compactionState returns off, idle, queued, running or failing, and why it is failing or must wait.
func (t *Table) compactionState(ctx context.Context, tiering string) (state, reason string) {
	if t.rounds.Compactor.Running() {
		return "running", ""
	} else if !t.version.Load().Options.CompactionEnabled {
		return "off", ""
	}
	due, err := t.compactionDue(ctx, snapshot.Due)
	if last := t.lastCompaction.Load(); due && last != nil {
		err = last.err
	} else if due {
		err = t.readChores().compactionErr()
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

// Checkpoint copies each tablet's KV beside the lake.
func (t *Table) Checkpoint(ctx context.Context) (total api.CheckpointResult, err error) {
	ctx, leave, err := t.enterLeading(ctx)
	if err != nil {
		return total, err
	}
	defer leave(&err)
	t.collecting.Lock()
	defer t.collecting.Unlock()
	if err := t.checkOwnLake(ctx); err != nil {
		return total, err
	}
	saved, err := t.checkpointAll(ctx, 0)
	return api.CheckpointResult{Files: saved.Files, Bytes: saved.Bytes, NewFiles: saved.UploadedFiles, NewBytes: saved.UploadedBytes}, err
}

func (t *Table) checkpointAll(ctx context.Context, interval time.Duration) (total checkpoint.Result, _ error) {
	for bucket := range t.tablets {
		saved, err := ask(ctx, t, bucket, saveCheckpoint{interval})
		if total.Add(saved); err != nil {
			return total, err
		}
	}
	return total, nil
}

// checkOwnLake fails in a copy of the folder.
func (t *Table) checkOwnLake(ctx context.Context) error {
	_, err := t.lake.Head(ctx)
	return err
}

// fewestCheckpointed is how many changes are worth a checkpoint that nobody asked for.
const fewestCheckpointed = 100_000

func (t *Table) checkpointIfDue(ctx context.Context, interval time.Duration) error {
	t.collecting.Lock()
	defer t.collecting.Unlock()
	_, err := t.checkpointAll(ctx, interval)
	return err
}

// saveCheckpoint with an Interval saves one only if that has passed, and enough has changed.
type saveCheckpoint struct{ Interval time.Duration }

func (q saveCheckpoint) answer(ctx context.Context, at site) (none checkpoint.Result, err error) {
	target := at.target
	if q.Interval > 0 {
		last, err := at.checkpoints(at.bucket).Read(ctx)
		if last == nil && (err == nil || errors.Is(err, errs.ErrCorrupt)) {
			last, err = &checkpoint.Manifest{Applied: target.Oldest()}, nil
			if last.Applied < target.Visible() {
				last.Time, err = target.TimeOf(ctx, last.Applied)
			}
		}
		if err != nil || target.Visible() < last.Applied+fewestCheckpointed || at.engine.config.Env.Now().Sub(last.Time) < q.Interval {
			return none, err
		}
	}
	if err := target.Confirm(ctx); err != nil {
		return none, err
	}
	return target.Checkpoint(ctx)
}

// Maintain runs the compaction, the gc and the checkpoints that are due.
func (t *Table) Maintain(ctx context.Context) (err error) {
	ctx, leave, err := t.enterLeading(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	return t.maintain(ctx, snapshot.Due)
}

// failurePause keeps a failing chore from spinning.
const failurePause = time.Minute

func (t *Table) maintain(ctx context.Context, effort snapshot.Effort) error {
	if !t.maintaining.TryLock() {
		return nil
	}
	defer t.maintaining.Unlock()
	v, now, was := t.version.Load(), t.engine.config.Env.Now(), t.readChores()
	if v.Paused {
		return nil
	}
	is, o := was, v.Options
	rested := func(last *lastRound) bool { return last == nil || last.err == nil || now.Sub(last.at) >= failurePause }
	var compactErr, collectErr error
	if round := t.lastRound.Load(); o.CompactionEnabled && rested(t.lastCompaction.Load()) && (round == nil || round.err == nil) {
		var due bool
		if due, compactErr = t.compactionDue(ctx, effort); due {
			_, compactErr = t.compact(ctx, effort)
		}
		is.CompactionFailure = textOf(compactErr)
	}
	const rarest = 15 * time.Minute
	period := min(rarest, o.SnapshotRetention/4, o.ChangelogRetention/4, o.GCGrace/4)
	// With no time to wait out, only a new snapshot can have freed anything.
	if since := now.Sub(was.Collected).Abs(); since >= period && (was.Snapshot != t.Readable() || since >= time.Second) {
		if _, collectErr = t.collect(ctx, t.policy(nil, true)); collectErr == nil && o.CheckpointInterval > 0 && !t.clustered() {
			collectErr = t.checkpointIfDue(ctx, o.CheckpointInterval)
		}
		is.Collected, is.Snapshot, is.GCFailure = now.UTC(), t.Readable(), textOf(collectErr)
	}
	if is != was && ctx.Err() == nil {
		t.writeChores(is)
	}
	return errors.Join(compactErr, collectErr)
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
