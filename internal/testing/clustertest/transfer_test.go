//go:build unix

package clustertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/testing/testbed"
)

// bank is clients that move amounts between the totals of two tables, each through one node after another.
type bank struct {
	*rig
	// handles has those of each node.
	handles []handles
	// transfers and audits count those that have succeeded.
	transfers, audits atomic.Int64

	mu sync.Mutex
	// want has each table's totals by key, as the acknowledged transfers leave them.
	want [2]map[int64]int64
}

type handles struct {
	db     *tarn.DB
	tables [2]*tarn.Table
}

func (r *rig) openBank() *bank {
	r.create()
	const other = "u"
	b := &bank{rig: r, want: [2]map[int64]int64{{}, {}}}
	db := r.connect()
	r.persist(func(ctx context.Context) error {
		if _, err := db.CreateTable(ctx, other, tableSpec); !errors.Is(err, tarn.ErrExists) {
			return err
		}
		return nil
	})
	for _, n := range r.nodes {
		h := handles{db: r.connectOnly(n)}
		for i, name := range []string{tableName, other} {
			r.persist(func(ctx context.Context) (err error) {
				h.tables[i], err = h.db.Table(ctx, name)
				return err
			})
		}
		b.handles = append(b.handles, h)
	}
	return b
}

// insist tries a call on one node after another until it succeeds, or the test ends.
func (b *bank) insist(node int, try func(context.Context, handles) error) bool {
	for ; b.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
		deadline := time.Now().Add(tryFor)
		ctx, cancel := context.WithDeadline(b.Context(), deadline)
		err := try(ctx, b.handles[node%len(b.handles)])
		if cancel(); err == nil {
			return true
		} else if !errors.Is(err, tarn.ErrRetry) && !errors.Is(err, tarn.ErrInDoubt) && time.Until(deadline) > tryFor/10 && b.Context().Err() == nil {
			b.Errorf("a call failed with an error that is not one to try again after: %v", err)
			return false
		}
		node++
	}
	return false
}

func (b *bank) transfer(random *rand.Rand, id string) {
	amount := 1 + random.Int64N(1<<40)
	legs := [2]call{{upsert, random.Int64N(keys), -amount}, {upsert, random.Int64N(keys), amount}}
	if !b.insist(random.IntN(len(b.handles)), func(ctx context.Context, h handles) error {
		tx := h.db.Begin(tarn.TransactionOptions{ID: id})
		for i, leg := range legs {
			tx.Upsert(h.tables[i], leg.batch())
		}
		_, err := tx.Commit(ctx)
		return err
	}) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, leg := range legs {
		b.want[i][leg.key] += leg.n
	}
	b.transfers.Add(1)
}

// audit returns each table's totals at one pin, which must add up to nothing.
func (b *bank) audit(node int) (totals [2]map[int64]int64) {
	var sum int64
	if !b.insist(node, func(ctx context.Context, h handles) error {
		pin, err := h.db.Pin(ctx, "", tarn.PinOptions{Term: testbed.Timeout})
		sum = 0
		for i := 0; i < len(totals) && err == nil; i++ {
			var found rows
			found, err = scanRows(ctx, h.tables[i], tarn.Query{At: pin.ID})
			totals[i] = map[int64]int64{}
			for key, v := range found {
				totals[i][key], sum = v.total, sum+v.total
			}
		}
		return err
	}) {
		return totals
	}
	if b.audits.Add(1); sum != 0 {
		b.Errorf("a pin has the total %d: %v", sum, totals)
	}
	return totals
}

func (b *bank) awaitProgress() {
	b.Helper()
	transfers, audits := b.transfers.Load(), b.audits.Load()
	b.await("transfers and audits", func() bool { return b.transfers.Load() > transfers+10 && b.audits.Load() > audits+1 })
}

func TestR17TransfersOutliveACoordinatorThatIsKilledAtItsCommit(t *testing.T) {
	b := newRig(t).withTraps().openBank()
	var running sync.WaitGroup
	var ending atomic.Bool
	t.Cleanup(running.Wait)
	for client := range 4 {
		random := rand.New(rand.NewPCG(2, uint64(client)))
		running.Go(func() {
			for n := 0; !ending.Load() && t.Context().Err() == nil; n++ {
				if client == 0 {
					b.audit(n)
					time.Sleep(200 * time.Millisecond)
				} else {
					b.transfer(random, fmt.Sprint(client, "-", n))
					time.Sleep(20 * time.Millisecond)
				}
			}
		})
	}
	b.awaitProgress()
	for _, at := range []moment{beforeRecordPut, afterRecordPut} {
		dead := b.trap(anyNode, at, syscall.SIGKILL)
		b.await("the node to die", dead.Ended)
		b.awaitProgress()
		b.ok(b.start(dead))
		b.awaitProgress()
	}
	ending.Store(true)
	running.Wait()
	if got := b.audit(0); !maps.Equal(got[0], b.want[0]) || !maps.Equal(got[1], b.want[1]) {
		t.Errorf("the tables have %v, and the acknowledged transfers add up to %v", got, b.want)
	}
	t.Logf("%d transfers, %d pins", b.transfers.Load(), b.audits.Load())
}
