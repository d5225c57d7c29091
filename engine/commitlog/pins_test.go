package commitlog

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

// pinWhile pins the table left at snapshot 7, and runs meanwhile where the read point would be found.
func pinWhile(l *Log, meanwhile func()) (api.PinID, error) {
	return l.Pin(ctx, time.Hour, func() (PinnedTables, error) {
		meanwhile()
		return PinnedTables{left.UUID: {Table: left.Table, Snapshot: 7}}, nil
	})
}

func (n *namespace) pinFiles() int { return len(must(n.bucket.List(ctx, "commits/pins"))) }

func TestR18PinsAgreeWithAModel(t *testing.T) {
	eachKind(t, func(n *namespace) {
		l, random := n.start(), rand.New(rand.NewPCG(1, 2))
		uuids := []string{"a", "b", "c"}
		var all []api.PinID
		// model has the snapshots of each pin that has not ended.
		model := map[api.PinID]map[string]ids.SnapshotID{}
		for step := range 300 {
			switch choice := random.IntN(12); {
			case choice < 6:
				tables, snapshots := PinnedTables{}, map[string]ids.SnapshotID{}
				for _, uuid := range uuids[random.IntN(2):] {
					snapshots[uuid] = ids.SnapshotID(step/40 + random.IntN(4)/3)
					tables[uuid] = PinnedTable{Snapshot: snapshots[uuid]}
				}
				id := must(l.Pin(ctx, time.Duration(1+random.IntN(9))*time.Minute, func() (PinnedTables, error) { return tables, nil }))
				all, model[id] = append(all, id), snapshots
			case choice < 8 && len(all) > 0:
				id := all[max(len(all)-1-random.IntN(8), 0)]
				if err := l.Unpin(ctx, id); model[id] != nil {
					check(err)
				}
				delete(model, id)
			case choice == 8:
				n.elapsed.Add(int64(time.Minute))
				maps.DeleteFunc(model, func(id api.PinID, _ map[string]ids.SnapshotID) bool { return pinExpired(id, n.env.Now()) })
			case choice == 9:
				checkpoint(l)
			case choice == 10:
				l = n.afterCrash()
			case step%3 == 0:
				check(l.Forget(ctx, "c"))
				for _, snapshots := range model {
					delete(snapshots, "c")
				}
			}
			for _, uuid := range uuids {
				want := map[api.PinID]ids.SnapshotID{}
				for _, id := range all[max(len(all)-60, 0):] {
					snapshot, has := model[id][uuid]
					at, err := l.TableAt(ctx, id, uuid, uuid)
					if has != (err == nil) || at.Snapshot != snapshot {
						n.Fatalf("step %d: pin %s has %s at %d, %v, and the model at %d, %t", step, id, uuid, at.Snapshot, err, snapshot, has)
					}
				}
				for id, snapshots := range model {
					if snapshot, has := snapshots[uuid]; has {
						want[id] = snapshot
					}
				}
				if got := must(l.PinnedSnapshots(ctx, uuid)); !maps.Equal(got, want) {
					n.Fatalf("step %d: the pins of %s are %v, want %v", step, uuid, got, want)
				}
			}
		}
		n.elapsed.Add(int64(2 * time.Hour))
		checkpoint(l)
		expect.Equal(n, "the files left", n.pinFiles(), 0)
		expect.Equal(n, "the pins and runs left", len(l.state.Pins.Held)+len(l.state.Pins.Runs), 0)
	})
}

// The other node's gc may have removed the snapshot, since it knew of neither the lease nor the pin.
func TestR18PinIsRefusedIfAnotherNodeHadTheLog(t *testing.T) {
	n := newNamespace(t, true)
	l, other := n.start(), n.start()
	_, err := pinWhile(l, func() {
		must(other.PinnedSnapshots(ctx, left.UUID))
		check(l.Refresh(ctx))
	})
	expect.Error(t, err, errs.ErrRetry)
	expect.Equal(t, "the files left", n.pinFiles(), 0)
	id := must(pinWhile(l, func() {}))
	expect.Equal(t, "the snapshot that the other node keeps", must(other.PinnedSnapshots(ctx, left.UUID))[id], 7)
}

func TestR18PinIsRefusedIfATableWasForgottenMeanwhile(t *testing.T) {
	eachKind(t, func(n *namespace) {
		l := n.start()
		_, err := pinWhile(l, func() { check(l.Forget(ctx, left.UUID)) })
		expect.Error(n, err, errs.ErrRetry)
		expect.Equal(n, "the pins", len(must(l.PinnedSnapshots(ctx, left.UUID))), 0)
	})
}

func TestR18PinThatFailsToStoreIsNotGivenOut(t *testing.T) {
	eachKind(t, func(n *namespace) {
		l := n.start()
		_, err := pinWhile(l, func() { n.watch(func() simdisk.Fault { return simdisk.Fail }) })
		if err == nil {
			n.Fatal("the pin was given out")
		}
		expect.Equal(n, "the files left", n.pinFiles(), 0)
	})
}

func TestPinStateGrowsWithPinsPlusTables(t *testing.T) {
	const count = 1000
	r := &pinRecord{Snapshots: map[string]ids.SnapshotID{}}
	for table := range count {
		r.Snapshots[fmt.Sprintf("%036d", table)] = 1 << 62
	}
	var s pinState
	for pin := range count {
		r.ID = api.PinID{Namespace: "db", Random: uint64(pin)}
		s.add(r)
	}
	if size := len(must(json.Marshal(s))); size > 200*count {
		t.Errorf("%d pins of %d tables take %d bytes", count, count, size)
	}
}
