// Package txn commits transactions over the tablets of one namespace, all or nothing (R17).
//
// Each tablet stages its share, which nobody sees, and then prepares. One record in the namespace's
// commit log decides, and the tablets are told. One that is not told asks the log.
package txn

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/data/catalog"
)

// Transaction is writes whose input has all arrived.
type Transaction struct {
	// Entry is what the log is to remember of it. Run fills in the time and the tables.
	Entry     commitlog.Entry
	Positions []api.Position
	// Shares are of different tables.
	Shares []*Share
	// Apply, if set, stages the writes. Otherwise the transaction is small, and they are in its shares.
	Apply func(context.Context, *Attempt) error
}

// Share is a transaction's part in one table.
type Share struct {
	Table *table.Table
	// Evolved, if set, has the columns that the table gets, and needs Apply. Base is the version that they were worked out from.
	Base, Evolved *catalog.Version
	// Writes are those of a small transaction, in order.
	Writes []Write
	// Skipped counts the rows that never reach a tablet.
	Skipped        api.WriteResult
	IgnoresBacklog bool
}

// Write is a write to one bucket.
type Write struct {
	Bucket int
	table.Write
}

// SmallBytes is the most input that a small transaction may have. Reads of its tables may wait while it is staged.
const SmallBytes = 1 << 20

func (tx *Transaction) tables() []*table.Table {
	tables := make([]*table.Table, len(tx.Shares))
	for i, s := range tx.Shares {
		tables[i] = s.Table
	}
	return tables
}

// Coordinator runs a namespace's transactions. It is safe for concurrent use.
type Coordinator struct {
	Log *commitlog.Log
	Env env.Env

	mu      sync.Mutex
	waiting []*member
}

// member is a small transaction on its way. Whoever takes it out of the queue sets err, and then closes done.
type member struct {
	*Transaction
	ctx context.Context
	// stopWaiting ends its own wait for its tables.
	stopWaiting context.CancelFunc
	err         error
	done        chan struct{}
}

// ErrReplayed ends a write whose writer has sent it before (R3).
var ErrReplayed = errors.New("the write has been applied already")

func writing(t *table.Table) table.Lock { return t.Writing }

// Run returns nil once tx has committed. Any error but commitlog.ErrInDoubt means that nothing was written.
// The caller has entered each table's gate.
func (c *Coordinator) Run(ctx context.Context, tx *Transaction) error {
	defer c.Log.CheckpointSoon()
	if tx.Apply == nil {
		return c.runSmall(ctx, tx)
	}
	unlock, err := table.LockAll(ctx, tx.tables(), writing)
	if err != nil {
		return err
	}
	defer unlock()
	// If another node has had the log, it is better learnt now than at the commit.
	if err := c.Log.Refresh(ctx); err != nil {
		return err
	}
	for _, s := range tx.Shares {
		s.Table.LoadBegan.Store(new(c.Env.Now()))
		defer s.Table.LoadBegan.Store(nil)
	}
	return c.attempt(ctx, tx)
}

// runSmall does group commit: whoever gets its tables also commits those that wait for no others.
func (c *Coordinator) runSmall(ctx context.Context, tx *Transaction) error {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	m := &member{Transaction: tx, ctx: ctx, stopWaiting: stop, done: make(chan struct{})}
	c.mu.Lock()
	c.waiting = append(c.waiting, m)
	c.mu.Unlock()
	unlock, err := table.LockAll(waiting, tx.tables(), writing)
	group := c.take(m, err == nil)
	if err == nil {
		c.runGroup(group)
		unlock()
	} else if len(group) > 0 {
		return err
	}
	<-m.done
	return m.err
}

// take removes m from the queue, unless another has. If m has its tables, so it does those that can share m's attempt.
func (c *Coordinator) take(m *member, hasTables bool) (group []*member) {
	const mostMembers = 64
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(c.waiting, m) {
		return nil
	}
	group = []*member{m}
	var held []*table.Table
	if hasTables && len(c.waiting) > 1 {
		held = m.tables()
	}
	c.waiting = slices.DeleteFunc(c.waiting, func(other *member) bool {
		if other == m {
			return true
		}
		// Positions are checked against the log, and not against one another.
		fits := hasTables && len(group) < mostMembers && len(other.Positions) == 0 &&
			!slices.ContainsFunc(other.Shares, func(s *Share) bool { return !slices.Contains(held, s.Table) })
		if fits {
			other.stopWaiting()
			group = append(group, other)
		}
		return fits
	})
	return group
}

// runGroup tries its members together. If that aborts, each gets an attempt of its own, since the fault may be one member's.
func (c *Coordinator) runGroup(group []*member) {
	var err error
	decided := false
	if len(group) > 1 {
		err = c.attemptTogether(group)
		decided = err == nil || errors.Is(err, commitlog.ErrInDoubt)
	}
	for _, m := range group {
		m.err = err
		if !decided {
			m.err = c.attempt(m.ctx, m.Transaction)
		}
		if errors.Is(m.err, commitlog.ErrMoved) {
			m.err = c.attempt(m.ctx, m.Transaction)
		}
		close(m.done)
	}
}

// attemptTogether ends with the first member's context. The others then try alone.
func (c *Coordinator) attemptTogether(group []*member) error {
	all := make([]*Transaction, len(group))
	for i, m := range group {
		if err := context.Cause(m.ctx); err != nil {
			return err
		}
		all[i] = m.Transaction
	}
	return c.attempt(group[0].ctx, all...)
}
