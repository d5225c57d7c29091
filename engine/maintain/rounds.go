package maintain

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tarn-db/tarn/engine/table"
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

// retryPause keeps a failing round from spinning.
const retryPause = 5 * time.Second

// Round runs a round, and tells the observer. One that nobody asked for is skipped while tiering is paused.
func (m *Maintainer) Round(ctx context.Context, term *table.Term, asked bool) (api.TierResult, error) {
	return m.RoundWith(ctx, term, asked, snapshot.Adopt)
}

// RoundWith is Round with a policy for other engines' commits.
func (m *Maintainer) RoundWith(ctx context.Context, term *table.Term, asked bool, outside snapshot.OutsidePolicy) (api.TierResult, error) {
	m.rounds.RLock()
	defer m.rounds.RUnlock()
	config, d := m.table.Shared, m.table.Definition()
	if d.Paused && !asked {
		return api.TierResult{SnapshotID: int64(m.table.Readable())}, nil
	}
	started := config.Env.Now()
	var result api.TierResult
	err := m.table.SettleDefinition(ctx)
	if err == nil {
		result, err = m.table.Snapshot.Rounds.Run(ctx, term, outside)
	}
	if result.Committed {
		m.committed()
	}
	if ctx.Err() == nil {
		m.lastRound.Store(&outcome{config.Env.Now(), err})
		if config.OnRound != nil {
			config.OnRound(d.Name(), result, config.Env.Now().Sub(started), err)
		}
	}
	return result, err
}

// Tier runs a round, and returns once it has switched.
func (m *Maintainer) Tier(ctx context.Context) (_ api.TierResult, err error) {
	ctx, term, leave, err := m.table.Lead(ctx)
	if err != nil {
		return api.TierResult{}, err
	}
	defer leave(&err)
	return m.Round(ctx, term, true)
}

// TierIfDue runs a round if the table's options call for one. The observer hears how it ends.
func (m *Maintainer) TierIfDue(ctx context.Context) (err error) {
	ctx, term, leave, err := m.table.Lead(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	v, last := m.table.Version(), m.lastRound.Load()
	if v.Paused || last != nil && last.err != nil && m.table.Shared.Env.Now().Sub(last.at) < retryPause {
		return nil
	}
	unsettled, err := m.lakeIsBehind(ctx, v)
	if err != nil {
		return err
	}
	b := backlog{unsettled: unsettled || last != nil && last.err != nil}
	tablets, err := term.TabletStates(ctx, false)
	for _, s := range tablets {
		b.rows += int64(s.Visible - s.Tiered)
		b.bytes += s.UntieredBytes
		b.age = max(b.age, time.Duration(s.UntieredSeconds*float64(time.Second)))
	}
	if err == nil && b.due(v.Options) {
		_, _ = m.Round(ctx, term, false)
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
func (m *Maintainer) lakeIsBehind(ctx context.Context, v *catalog.Version) (bool, error) {
	now := headSeen{m.table.Readable(), v, m.table.Shared.Env.Now()}
	if last := m.headSeen.Load(); last != nil && last.snapshot == now.snapshot && last.version == v && now.at.Sub(last.at).Abs() < headPoll {
		return false, nil
	}
	head, err := m.table.Lake.Head(ctx)
	behind := err == nil && (m.table.RoundSettings().AheadOf(head) || head.Tarn.ID != now.snapshot || m.table.Snapshot.Adopter.Unadopted(head) || m.table.Snapshot.Compactor.BackfillDue())
	if err == nil && !behind && store.IsURL(store.WithoutScheme(m.table.Lake.Location())) {
		m.headSeen.Store(&now)
	}
	return behind, err
}

// TieringState returns running, paused or stopped, and any reason for worry.
func (m *Maintainer) TieringState(blocked error) (state, reason string) {
	last := m.lastRound.Load()
	switch {
	case blocked != nil:
		return "stopped", blocked.Error()
	case m.table.Definition().Paused:
		return "paused", ""
	case last != nil && errors.Is(last.err, errs.ErrCorrupt):
		return "stopped", "the last round failed: " + last.err.Error()
	case last != nil && last.err != nil && !errors.Is(last.err, errs.ErrStopped):
		return "running", "the last round failed: " + last.err.Error()
	}
	return "running", ""
}

// TierAfterWrite ends a write that is to reach the lake.
func (m *Maintainer) TierAfterWrite(ctx context.Context) (err error) {
	ctx, term, leave, err := m.table.Lead(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	_, err = m.Round(ctx, term, false)
	if err == nil {
		_ = m.maintain(ctx, term, snapshot.Brief) // The write is in the lake. Status says what failed here.
	}
	return err
}

// ShowOutsideDeletes follows another engine's commit. It runs no round, which a pause may be holding back for that engine.
func (m *Maintainer) ShowOutsideDeletes(ctx context.Context, term *table.Term) error {
	m.rounds.RLock()
	defer m.rounds.RUnlock()
	err := m.table.SettleDefinition(ctx)
	if err == nil {
		err = m.table.Snapshot.Rounds.AdoptDeletes(ctx, term)
	}
	if err != nil {
		// It has no class, since an engine that took it for a refusal would delete its committed files.
		return fmt.Errorf("the commit is stored, but reads through Tarn will show its deletes only after the next round: %s", err.Error())
	}
	return nil
}

// AdoptBeforeWrite lets a write see what other engines have deleted. The round after the write reports any failure.
func (m *Maintainer) AdoptBeforeWrite(ctx context.Context, term *table.Term) {
	if head, err := m.table.Lake.Head(ctx); err == nil && m.table.Snapshot.Adopter.Unadopted(head) {
		_, _ = m.Round(ctx, term, false)
	}
}
