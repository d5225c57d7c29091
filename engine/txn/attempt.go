package txn

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet"
)

// Attempt is one try at a transaction, or at several small ones. Its methods may be called at once for different tablets.
type Attempt struct {
	log          *commitlog.Log
	id           *commitlog.Attempt
	transactions []*Transaction

	mu       sync.Mutex
	byTablet map[tabletKey]*participant
	// participants has them in the order in which they joined.
	participants []*participant
	counts       map[*Share]*api.WriteResult
}

type tabletKey struct {
	table  *table.Table
	bucket int
}

// participant is a tablet that the attempt has sent a step, or is about to.
type participant struct {
	tabletKey
	share *Share
	steps int
	// last has the writes of the last step, and shares the share of each.
	last   []table.Write
	shares []*Share
	part   tablet.Part
}

func (p *participant) tablet() table.Tablet { return p.table.Anyone().At(p.bucket) }

func (a *Attempt) join(s *Share, bucket int) *participant {
	a.mu.Lock()
	defer a.mu.Unlock()
	key := tabletKey{s.Table, bucket}
	if a.byTablet[key] == nil {
		a.byTablet[key] = &participant{tabletKey: key, share: s}
		a.participants = append(a.participants, a.byTablet[key])
	}
	return a.byTablet[key]
}

// A tablet syncs what it has staged once that is past mostUnsynced. Less rides in the commit record, of about mostRecordBytes at most.
const mostUnsynced, mostRecordBytes = 256 << 10, 4 << 20

// stage sends a tablet its next step. shares has that of each write.
func (a *Attempt) stage(ctx context.Context, p *participant, step table.Step, shares []*Share) (total api.WriteResult, _ error) {
	step.Attempt, step.Log, step.Number = a.id.ID, a.id.Log, p.steps
	step.Proposes, step.IgnoresBacklog = p.share.Evolved != nil, p.share.IgnoresBacklog
	p.steps++
	staged, err := p.tablet().Stage(ctx, step)
	if err != nil {
		return total, err
	}
	p.part = staged.Part
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, counts := range staged.Counts {
		// Only a writer's later batch may have reached some of the tablets, so one tablet's word holds for all.
		if counts.Replayed > 0 {
			return total, ErrReplayed
		}
		a.counts[shares[i]].Add(counts)
		total.Add(counts)
	}
	return total, nil
}

// Write stages a write to one bucket.
func (a *Attempt) Write(ctx context.Context, s *Share, bucket int, w table.Write) (api.WriteResult, error) {
	w.ID = a.transactions[0].Entry.ID
	return a.stage(ctx, a.join(s, bucket), table.Step{Writes: []table.Write{w}, MostUnsynced: mostUnsynced}, []*Share{s})
}

// Find is table.Find as the attempt's writes so far leave the bucket. No other write changes it until the attempt ends.
func (a *Attempt) Find(ctx context.Context, s *Share, bucket int, codec *row.Codec, probes [][]byte, tombstones bool) (tablet.Found, error) {
	p := a.join(s, bucket)
	if p.steps == 0 {
		if _, err := a.stage(ctx, p, table.Step{}, nil); err != nil {
			return tablet.Found{}, err
		}
	}
	return table.Find(ctx, p.tablet(), codec, probes, table.Lookup{Tombstones: tombstones, Attempt: a.id.ID})
}

// attempt commits the transactions, or none of them. The caller has their tables' Writing locks, and the first has all those tables.
func (c *Coordinator) attempt(ctx context.Context, transactions ...*Transaction) (err error) {
	a := &Attempt{log: c.Log, transactions: transactions, byTablet: map[tabletKey]*participant{}, counts: map[*Share]*api.WriteResult{}}
	for _, tx := range transactions {
		for _, s := range tx.Shares {
			a.counts[s] = new(s.Skipped)
		}
	}
	if err := context.Cause(ctx); err != nil {
		return err
	} else if a.id, err = c.Log.Begin(ctx, a.entries(c.Env.Now(), false)); err != nil {
		return err
	}
	unlock := func() {}
	defer func() {
		a.finish(context.WithoutCancel(ctx), err)
		unlock()
	}()
	defer errs.CatchPanic(&err) // The tablets must not be told of a commit that never was.
	if err := a.stageAll(ctx); err != nil {
		return err
	}
	locked, err := table.LockAll(ctx, transactions[0].tables(), func(t *table.Table) table.Lock { return t.Committing })
	if err != nil {
		return err
	}
	unlock = locked
	return a.commit(ctx, c.Env.Now())
}

// stageAll does all that may take long. Small transactions' writes are left to the step that prepares.
func (a *Attempt) stageAll(ctx context.Context) error {
	for _, tx := range a.transactions {
		for _, s := range tx.Shares {
			if s.Evolved != nil {
				if err := s.Table.Propose(ctx, a.id.ID, s.Base, s.Evolved); err != nil {
					return err
				}
			}
			for _, w := range s.Writes {
				p := a.join(s, w.Bucket)
				w.ID = tx.Entry.ID
				p.last, p.shares = append(p.last, w.Write), append(p.shares, s)
			}
		}
		if tx.Apply != nil {
			return tx.Apply(ctx, a)
		}
	}
	return nil
}

// atOnce is how many participants are worth calling at once.
func (a *Attempt) atOnce() int {
	const fewestShared, mostRemote = 1024, 64
	rows := 0
	for _, p := range a.participants {
		if p.table.Tablets.AtOnce() > 1 {
			return mostRemote
		}
		for _, w := range p.last {
			rows += len(w.Rows)
		}
	}
	if rows < fewestShared && a.transactions[0].Apply == nil {
		return 1
	}
	return MostBucketsAtOnce
}

// MostBucketsAtOnce overlaps the buckets' syncs without opening every tablet at once.
const MostBucketsAtOnce = 8

func (a *Attempt) commit(ctx context.Context, now time.Time) error {
	unsynced := min(mostUnsynced, mostRecordBytes/int64(max(len(a.participants), 1)))
	err := table.Each(len(a.participants), a.atOnce(), func(i int) error {
		p := a.participants[i]
		_, err := a.stage(ctx, p, table.Step{Writes: p.last, Commits: now, MostUnsynced: unsynced}, p.shares)
		return err
	})
	if err := cmp.Or(err, context.Cause(ctx)); err != nil {
		return err
	}
	record := &commitlog.Commit{Entries: a.entries(now, true), Positions: a.transactions[0].Positions}
	for _, p := range a.participants {
		record.Parts = append(record.Parts, commitlog.Part{Tablet: p.table.InLog(p.bucket), Part: p.part})
	}
	for _, s := range a.transactions[0].Shares {
		if s.Evolved != nil {
			record.Proposals = append(record.Proposals, s.Evolved.UUID)
		}
	}
	if err := a.log.Commit(ctx, a.id, record); err != nil {
		return err
	}
	for i, tx := range a.transactions {
		tx.Entry = record.Entries[i]
	}
	return nil
}

func (a *Attempt) entries(now time.Time, committed bool) []commitlog.Entry {
	entries := make([]commitlog.Entry, len(a.transactions))
	for i, tx := range a.transactions {
		entry := tx.Entry
		entry.Time, entry.Committed, entry.Tables = now.UTC(), committed, make([]commitlog.TableResult, len(tx.Shares))
		for j, s := range tx.Shares {
			entry.Tables[j] = s.Result(*a.counts[s])
		}
		entries[i] = entry
	}
	return entries
}

// Result names the share's table beside some counts.
func (s *Share) Result(counts api.WriteResult) commitlog.TableResult {
	d := s.Table.Definition()
	schema := cmp.Or(s.Evolved, s.Base, s.Table.Version()).Schema().ID
	return commitlog.TableResult{UUID: d.UUID, Schema: schema, TableResult: api.TableResult{Table: d.Name().String(), WriteResult: counts}}
}

// finish tells the tablets how the attempt has ended. It cannot fail: a tablet that does not hear asks the log.
func (a *Attempt) finish(ctx context.Context, failure error) {
	a.log.End(a.id)
	outcome := tablet.Aborted
	if failure == nil {
		outcome = tablet.Committed
	} else if errors.Is(failure, commitlog.ErrInDoubt) {
		outcome = tablet.Undecided
	}
	// A tablet must not show rows before its table has their columns.
	for _, s := range a.transactions[0].Shares {
		if s.Evolved != nil && s.Table.Conclude(ctx) != nil && outcome == tablet.Committed {
			outcome = tablet.Undecided
		}
	}
	const patience = time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = table.Each(len(a.participants), a.atOnce(), func(i int) error {
		p := a.participants[i]
		if p.steps == 0 {
			return nil
		}
		return p.tablet().Finish(ctx, a.id.ID, p.part.Branch, outcome)
	})
}
