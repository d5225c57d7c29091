package engine

import (
	"context"
	"errors"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/snapshot"
)

// backlog is what a table has outside the lake.
type backlog struct {
	rows, bytes int64
	// age is that of the oldest change.
	age time.Duration
	// unsettled means that a schema change, another engine's commit, or a round that a crash cut short is waiting.
	unsettled bool
}

// due decides whether to start a round. The timer lets a trickle of rows wait
// a few intervals more, so that it does not become a stream of tiny files.
func (b backlog) due(o catalog.Options) bool {
	switch {
	case b.unsettled || b.rows >= o.TierMaxRows || b.bytes >= o.TierMaxBytes || b.bytes >= o.MaxUntieredBytes:
		return true
	case b.rows >= o.TierMinRows:
		return b.age >= o.TierInterval
	}
	return b.rows > 0 && b.age/time.Duration(o.TierMaxIntervals) >= o.TierInterval
}

// lastRound is how a table's latest round ended.
type lastRound struct {
	at  time.Time
	err error
}

// retryPause keeps a failing round from spinning.
const retryPause = 5 * time.Second

// round runs a round, and tells the observer. One that nobody asked for is skipped while tiering is paused.
func (t *Table) round(ctx context.Context, asked bool) (snapshot.Result, error) {
	return t.roundWith(ctx, asked, snapshot.Adopt)
}

func (t *Table) roundWith(ctx context.Context, asked bool, stance snapshot.OutsidePolicy) (snapshot.Result, error) {
	t.tiering.RLock()
	defer t.tiering.RUnlock()
	config, d := t.engine.config, t.Definition()
	if d.Paused && !asked {
		return snapshot.Result{Snapshot: t.Readable()}, nil
	}
	started := config.Env.Now()
	var result snapshot.Result
	err := t.lockAndSettleDefinition(ctx)
	if err == nil {
		result, err = t.rounds.Rounds.Run(ctx, t.term(), stance)
	}
	if result.Committed {
		t.engine.tails.forget(t)
	}
	if ctx.Err() == nil {
		t.lastRound.Store(&lastRound{config.Env.Now(), err})
		if config.OnRound != nil {
			config.OnRound(d.Name(), result, config.Env.Now().Sub(started), err)
		}
	}
	return result, err
}

// Tier runs a round, and returns once it has switched.
func (t *Table) Tier(ctx context.Context) (_ api.TierResult, err error) {
	ctx, leave, err := t.enterLeading(ctx)
	if err != nil {
		return api.TierResult{}, err
	}
	defer leave(&err)
	r, err := t.round(ctx, true)
	return api.TierResult{
		SnapshotID: int64(r.Snapshot), Committed: r.Committed, AddedFiles: r.AddedFiles, RemovedFiles: r.RemovedFiles,
		AddedRows: r.AddedRows, MaskedRows: r.MaskedRows, AdoptedFiles: r.AdoptedFiles,
	}, err
}

// Pause stops or restarts the rounds and the upkeep that nobody asked for. It returns once none is running.
func (t *Table) Pause(ctx context.Context, paused bool) error {
	t.maintaining.Lock()
	defer t.maintaining.Unlock()
	t.tiering.Lock()
	defer t.tiering.Unlock()
	return t.Redefine(ctx, func(d *catalog.Definition) error {
		d.Paused = paused
		return nil
	})
}

// TierIfDue runs a round if the table's options call for one. The observer hears how it ends.
func (t *Table) TierIfDue(ctx context.Context) (err error) {
	ctx, leave, err := t.enterLeading(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	v, last := t.version.Load(), t.lastRound.Load()
	if v.Paused || last != nil && last.err != nil && t.engine.config.Env.Now().Sub(last.at) < retryPause {
		return nil
	}
	unsettled, err := t.lakeIsBehind(ctx, v)
	if err != nil {
		return err
	}
	b := backlog{unsettled: unsettled || last != nil && last.err != nil}
	tablets, err := t.tabletStatuses(ctx, false)
	for _, s := range tablets {
		b.rows, b.bytes, b.age = b.rows+int64(s.Visible-s.Tiered), b.bytes+s.UntieredBytes, max(b.age, time.Duration(s.UntieredSeconds*float64(time.Second)))
	}
	if err == nil && b.due(v.Options) {
		_, _ = t.round(ctx, false)
	}
	return err
}

// headSeen is a state of a table in which its lake was up to date.
type headSeen struct {
	snapshot ids.SnapshotID
	version  *catalog.Version
	at       time.Time
}

// headPoll is how often an object store, whose requests cost money, is asked for other engines' commits.
const headPoll = 10 * time.Second

// lakeIsBehind reports whether the lake needs a round, even with no new rows.
func (t *Table) lakeIsBehind(ctx context.Context, v *catalog.Version) (bool, error) {
	now := headSeen{t.Readable(), v, t.engine.config.Env.Now()}
	if last := t.headSeen.Load(); last != nil && last.snapshot == now.snapshot && last.version == v && now.at.Sub(last.at).Abs() < headPoll {
		return false, nil
	}
	head, err := t.lake.Head(ctx)
	behind := err == nil && (t.roundSettings().AheadOf(head) || head.Tarn.ID != now.snapshot || t.rounds.Adopter.Unadopted(head) || t.rounds.Compactor.BackfillDue())
	if err == nil && !behind && store.IsURL(store.WithoutScheme(t.lake.Location())) {
		t.headSeen.Store(&now)
	}
	return behind, err
}

// tieringState returns running, paused or stopped, and any reason for worry.
func (t *Table) tieringState(blocked error) (state, reason string) {
	last := t.lastRound.Load()
	switch {
	case blocked != nil:
		return "stopped", blocked.Error()
	case t.Definition().Paused:
		return "paused", ""
	case last != nil && errors.Is(last.err, errs.ErrCorrupt):
		return "stopped", "the last round failed: " + last.err.Error()
	case last != nil && last.err != nil && !errors.Is(last.err, errs.ErrStopped):
		return "running", "the last round failed: " + last.err.Error()
	}
	return "running", ""
}

// tierAfterWrite ends a write that is to reach the lake.
func (t *Table) tierAfterWrite(ctx context.Context) error {
	_, err := t.round(ctx, false)
	if err == nil {
		_ = t.maintain(ctx, snapshot.Brief) // The write is in the lake. Status says what failed here.
	}
	return err
}
