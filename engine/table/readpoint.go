package table

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/tablet"
)

// Lock is a lock of one table that can be waited for until a context ends. Waiters get it in turn.
type Lock chan struct{}

// LockAll takes one lock of each table, in the order of their UUIDs, so that no two callers wait for each other.
func LockAll(ctx context.Context, tables []*Table, lockOf func(*Table) Lock) (unlock func(), err error) {
	tables = slices.SortedFunc(slices.Values(tables), func(a, b *Table) int { return strings.Compare(a.Definition().UUID, b.Definition().UUID) })
	held := 0
	unlock = func() {
		for _, t := range tables[:held] {
			<-lockOf(t)
		}
	}
	for ; held < len(tables); held++ {
		select {
		case lockOf(tables[held]) <- struct{}{}:
		case <-ctx.Done():
			unlock()
			return nil, context.Cause(ctx)
		}
	}
	return unlock, nil
}

// Cut is some of a table's buckets, and where a read point lies in them.
type Cut struct {
	Caller
	Buckets []int
	// ReadPoint sets these. Ends has an offset for each of Buckets, and At the definition that the table had there.
	Ends []ids.Offset
	At   *catalog.Version
}

// AllBuckets returns their numbers.
func (t *Table) AllBuckets() []int {
	buckets := make([]int, t.Buckets())
	for bucket := range buckets {
		buckets[bucket] = bucket
	}
	return buckets
}

// ReadPoint is described in snapshot.Tablets.
func (c Caller) ReadPoint(ctx context.Context) ([]ids.Offset, error) {
	cut := &Cut{Caller: c, Buckets: c.AllBuckets()}
	err := ReadPoint(ctx, cut)
	return cut.Ends, err
}

// ReadPoint finds offsets that were all visible at one moment during the call, when no transaction was visible only in part (R18).
// The cuts are of different tables. Any node may call it, but only on the namespace's coordinator do commits make way for it.
func ReadPoint(ctx context.Context, cuts ...*Cut) error {
	const firstTerm, longestTerm, mostTries = 100 * time.Millisecond, 3 * time.Second, 50
	for try, term := 0, firstTerm; try < mostTries; try, term = try+1, min(2*term, longestTerm) {
		var tablets []*heldTablet
		for _, c := range cuts {
			c.At, c.Ends = c.Version(), make([]ids.Offset, len(c.Buckets))
			for i, bucket := range c.Buckets {
				tablets = append(tablets, &heldTablet{Tablet: c.Caller.At(bucket), end: &c.Ends[i]})
			}
		}
		steady, err := observe(ctx, cuts, tablets, term)
		// A transaction that adds a column shows it before its rows, and these only after a wait.
		if err != nil || steady && !slices.ContainsFunc(cuts, func(c *Cut) bool { return c.At.Schema().ID != c.Version().Schema().ID }) {
			return err
		}
	}
	return errs.Newf(errs.ErrRetry, "the table's buckets kept changing while the read looked for one moment of them. Try again")
}

type heldTablet struct {
	Tablet
	end  *ids.Offset
	held *tablet.Held
}

// observe sets each tablet's end, and reports whether they all held at once.
func observe(ctx context.Context, cuts []*Cut, tablets []*heldTablet, term time.Duration) (steady bool, err error) {
	switch len(tablets) {
	case 0:
		return true, nil
	case 1:
		*tablets[0].end, err = tablets[0].End(ctx)
		return true, err
	}
	tables := make([]*Table, len(cuts))
	for i, c := range cuts {
		tables[i] = c.Table
	}
	each := func(visit func(*heldTablet) error) error {
		return Each(len(tablets), tables[0].Tablets.AtOnce(), func(i int) error { return visit(tablets[i]) })
	}
	unlock, err := LockAll(ctx, tables, func(t *Table) Lock { return t.Committing })
	if err != nil {
		return false, err
	}
	reader := tables[0].Shared.Env.Uint64()
	err = each(func(t *heldTablet) error {
		held, err := t.Hold(ctx, reader, term)
		if err == nil {
			*t.end, t.held = held.Offset, &held
		}
		return err
	})
	var changed atomic.Bool
	err = cmp.Or(err, each(func(t *heldTablet) error {
		if t.held == nil {
			return nil
		}
		unchanged, err := t.Release(ctx, reader, *t.held)
		changed.CompareAndSwap(false, !unchanged)
		return err
	}))
	unlock()
	if err != nil || changed.Load() {
		return false, err
	}
	// This takes a request to the store, so it comes once no write waits.
	err = each(func(t *heldTablet) error {
		owned, err := t.Owned(ctx, t.held.Fence)
		changed.CompareAndSwap(false, !owned)
		return err
	})
	return !changed.Load(), err
}

// Each makes n calls, at most atOnce at a time, and returns the first error once all have ended.
func Each(n, atOnce int, call func(i int) error) (err error) {
	if atOnce == 1 || n == 1 {
		for i := range n {
			err = cmp.Or(err, call(i))
		}
		return err
	}
	var calls errgroup.Group
	calls.SetLimit(atOnce)
	for i := range n {
		calls.Go(func() error { return call(i) })
	}
	return calls.Wait()
}
