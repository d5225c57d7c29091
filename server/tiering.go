package server

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/snapshot"
)

const (
	// tierPoll is how often a table is asked whether a round is due.
	tierPoll = 100 * time.Millisecond
	// tablePoll is how often new tables are looked for, and failed ones tried again.
	tablePoll = time.Second
)

// tierInBackground gives each table a goroutine that keeps it open, one for rounds, and one for
// compaction and gc. One of each of those two runs at a time, which keeps them within the memory budget.
func (s *Server) tierInBackground() {
	var tending sync.WaitGroup
	defer tending.Wait()
	var tended sync.Map
	var rounds, upkeep sync.Mutex
	for ctx := s.draining; ctx.Err() == nil; pause(ctx, tablePoll) {
		for _, name := range s.tablesToTend(ctx) {
			if _, already := tended.LoadOrStore(name, true); !already {
				tending.Go(func() {
					defer tended.Delete(name)
					ctx, dropped := context.WithCancel(ctx)
					var chores sync.WaitGroup
					chores.Go(func() { s.tend(ctx, name, "maintained", s.inTurn(&upkeep, (*engine.Table).Maintain)) })
					chores.Go(func() { s.tend(ctx, name, "tiered", s.inTurn(&rounds, (*engine.Table).TierIfDue)) })
					s.tend(ctx, name, "served", s.engine.Attend)
					dropped()
					chores.Wait()
				})
			}
		}
	}
}

func (s *Server) tablesToTend(ctx context.Context) (tables []string) {
	if s.node != nil {
		return slices.Collect(maps.Keys(s.node.Known().Tables))
	}
	names, err := s.engine.List(ctx)
	if err != nil && ctx.Err() == nil {
		s.log.Error("the tables cannot be listed", "error", err)
	}
	for _, name := range names {
		tables = append(tables, name.String())
	}
	return tables
}

// inTurn does a chore of the coordinator's, and nothing on another node.
func (s *Server) inTurn(turn *sync.Mutex, do func(*engine.Table, context.Context) error) func(context.Context, string) error {
	return func(ctx context.Context, name string) error {
		table := s.engine.Coordinated(name)
		if table == nil {
			return nil
		}
		turn.Lock()
		defer turn.Unlock()
		return do(table, ctx)
	}
}

// tend returns when the table is dropped, or the server stops.
func (s *Server) tend(ctx context.Context, name, done string, do func(context.Context, string) error) {
	poll := tierPoll
	if s.node != nil {
		poll = clusterPoll
	}
	var failures failureLog
	for ; ctx.Err() == nil; pause(ctx, poll) {
		err := do(ctx, name)
		if errors.Is(err, errs.ErrNotFound) {
			return
		} else if errors.Is(err, errs.ErrClosed) || errors.Is(err, engine.ErrUnreached) || errors.Is(err, engine.ErrDeposed) || ctx.Err() != nil {
			continue
		} else if failures.note(s.log, err, "a table cannot be "+done, "table", name); err != nil {
			pause(ctx, tablePoll-poll)
		}
	}
}

// failureLog logs a failure once, however often it is repeated.
type failureLog struct{ last string }

func (f *failureLog) note(log *slog.Logger, err error, message string, attributes ...any) {
	if err == nil {
		f.last = ""
	} else if err.Error() != f.last {
		f.last = err.Error()
		log.Error(message, append(attributes, "error", err)...)
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

func (s *Server) observeRound(table catalog.Name, result snapshot.Result, took time.Duration, err error) {
	s.metrics.observeRound(table.String(), result, took, err)
	if errors.Is(err, engine.ErrDeposed) {
		s.log.Info("a round has moved to another node", "table", table.String())
	} else if err != nil {
		s.log.Error("a round failed", "table", table.String(), "error", err)
	} else if result.Committed {
		s.log.Info("tiered", "table", table.String(), "snapshot", int64(result.Snapshot),
			"added_rows", result.AddedRows, "masked_rows", result.MaskedRows, "took", took.Round(time.Millisecond))
	}
}
