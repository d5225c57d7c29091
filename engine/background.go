package engine

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/retry"
	"github.com/tarn-db/tarn/internal/data/catalog"
)

// Schedule says which tables a process looks after, and how often.
type Schedule struct {
	// Poll is how often a table is reconciled, and asked whether work is due.
	Poll   time.Duration
	Tables func(context.Context) ([]string, error)
	// Reconcile keeps a table open. It fails with errs.ErrNotFound once the table is gone.
	Reconcile func(ctx context.Context, name string) error
}

// Schedule returns that of one machine, which looks after every table.
func (e *Engine) Schedule() Schedule {
	return Schedule{Poll: 100 * time.Millisecond, Tables: e.Tables, Reconcile: func(ctx context.Context, name string) error {
		_, err := e.Table(ctx, name)
		return err
	}}
}

// tablePoll is how often new tables are looked for, and failed ones tried again.
const tablePoll = time.Second

// Run gives each table a goroutine that reconciles it, one for rounds, and one for compaction and gc, until ctx ends.
// One round and one of the others run at a time, which keeps them within the memory budget.
func (e *Engine) Run(ctx context.Context, log *slog.Logger, schedule Schedule) {
	var workers sync.WaitGroup
	defer workers.Wait()
	var running sync.Map
	var rounds, maintenance sync.Mutex
	runTable := func(name string) {
		defer running.Delete(name)
		ctx, dropped := context.WithCancel(ctx)
		var loops sync.WaitGroup
		loops.Go(func() { schedule.loop(ctx, log, name, "maintained", e.whileLeading(&maintenance, (*Table).Maintain)) })
		loops.Go(func() { schedule.loop(ctx, log, name, "tiered", e.whileLeading(&rounds, (*Table).TierIfDue)) })
		schedule.loop(ctx, log, name, "served", schedule.Reconcile)
		dropped()
		loops.Wait()
	}
	retry.Every(ctx, tablePoll, log, "the tables cannot be listed", func(ctx context.Context) error {
		names, err := schedule.Tables(ctx)
		for _, name := range names {
			if _, already := running.LoadOrStore(name, true); !already {
				workers.Go(func() { runTable(name) })
			}
		}
		return err
	})
}

// whileLeading runs do under a lock, if the table is open and this process leads it. It asks no other node.
func (e *Engine) whileLeading(lock *sync.Mutex, do func(*Table, context.Context) error) func(context.Context, string) error {
	return func(ctx context.Context, text string) error {
		name, _ := catalog.ParseName(text) // No table is open under a bad name.
		t := e.opened(name)
		if t == nil || !t.Leadership.Term().Running() {
			return nil
		}
		lock.Lock()
		defer lock.Unlock()
		return do(t, ctx)
	}
}

// loop repeats do until the table is dropped, or ctx ends.
func (s Schedule) loop(ctx context.Context, log *slog.Logger, name, done string, do func(context.Context, string) error) {
	var failures retry.FailureLog
	for ; ctx.Err() == nil; retry.Sleep(ctx, s.Poll) {
		err := do(ctx, name)
		if errors.Is(err, errs.ErrNotFound) {
			return
		} else if errors.Is(err, errs.ErrClosed) || errors.Is(err, table.ErrUnreached) || errors.Is(err, table.ErrDeposed) || ctx.Err() != nil {
			continue
		}
		failures.Note(log, err, "a table cannot be "+done, "table", name)
		if err != nil {
			retry.Sleep(ctx, tablePoll-s.Poll)
		}
	}
}
