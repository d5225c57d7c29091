package server_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/servertest"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server"
	"github.com/tarn-db/tarn/unionread"
)

func (r *rig) tablets() tarnv1.TabletServiceClient { return tarnv1.NewTabletServiceClient(r.dial()) }

// masks calls GetLakeDvSnapshot for bucket 0, and also returns the reply's size.
func (r *rig) masks(snapshot int64, files ...string) (masks unionread.Masks, bytes int, err error) {
	stream, err := r.tablets().GetLakeDvSnapshot(r.Ctx, &tarnv1.GetLakeDvSnapshotRequest{Table: "t", SnapshotId: snapshot, Files: files})
	for r.OK(err); ; {
		message, err := stream.Recv()
		if err == io.EOF {
			return masks, bytes, nil
		} else if err != nil {
			return masks, bytes, err
		}
		bytes += proto.Size(message)
		r.OK(masks.Add(message))
	}
}

func (r *rig) paths(table *tarn.Table) (paths []string) {
	files, err := table.Files(r.Ctx)
	r.OK(err)
	for _, file := range files {
		paths = append(paths, file.Path)
	}
	return paths
}

func TestReplyDoesNotGrowWithOtherFilesDeletes(t *testing.T) {
	t.Parallel()
	others := int64(1000)
	if testing.Short() {
		others = 50
	}
	r := newRig(t, server.Config{})
	table := r.Create(tarn.TableSpec{PartitionBy: []string{"id"}})
	r.Put(table, 0, 1+others, 1)
	snapshot := r.Tier(table)
	all := r.paths(table)

	r.Done(table.Delete(r.Ctx, servertest.PairBatch(0, 1, 0)))
	first, _, err := r.masks(snapshot, all...)
	r.OK(err)
	planned := slices.Collect(maps.Keys(first.Lake))
	_, before, err := r.masks(snapshot, planned...)
	r.OK(err)

	r.Done(table.Delete(r.Ctx, servertest.PairBatch(1, 1+others, 0)))
	one, after, err := r.masks(snapshot, planned...)
	if r.OK(err); len(one.Lake) != 1 || after != before {
		t.Errorf("the reply went from %d to %d bytes, and masks %d files", before, after, len(one.Lake))
	}
	none, _, err := r.masks(snapshot)
	if r.OK(err); len(none.Lake) != 0 {
		t.Errorf("with no planned file, %d are masked", len(none.Lake))
	}
	const mostPlanned = 100_000
	every, _, err := r.masks(snapshot, slices.Repeat(all, mostPlanned/len(all)+1)...)
	if r.OK(err); int64(len(every.Lake)) != 1+others {
		t.Errorf("with every file planned, %d are masked, want %d", len(every.Lake), 1+others)
	}
	_, _, err = r.masks(snapshot, "no such file")
	r.wantCode(err, codes.InvalidArgument)
	_, _, err = r.masks(snapshot + 1)
	r.wantCode(err, codes.Unavailable)
}

// pinned runs a round, which is what drops tags, and says whether a snapshot has one.
func (r *rig) pinned(table *tarn.Table, snapshot int64) bool {
	r.Put(table, 0, 1, time.Now().UnixNano())
	r.Tier(table)
	state, err := table.Status(r.Ctx)
	r.OK(err)
	stored, err := os.ReadFile(store.WithoutScheme(state.MetadataLocation))
	r.OK(err)
	var metadata struct{ Refs map[string]any }
	r.OK(json.Unmarshal(stored, &metadata))
	return metadata.Refs[fmt.Sprint("tarn-pin-", snapshot)] != nil
}

func (r *rig) lease() *tarnv1.AcquireLeaseResponse {
	lease, err := r.tablets().AcquireLease(r.Ctx, &tarnv1.AcquireLeaseRequest{Table: "t"})
	r.OK(err)
	return lease
}

func (r *rig) renew(id string) error {
	_, err := r.tablets().RenewLease(r.Ctx, &tarnv1.RenewLeaseRequest{Table: "t", LeaseId: id})
	return err
}

func TestLeaseExpires(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Config{LeaseTerm: 50 * time.Millisecond})
	table := r.Create(tarn.TableSpec{})
	r.Put(table, 0, 3, 1)
	r.Tier(table)
	lease := r.lease()
	r.pinned(table, lease.GetSnapshotId())
	r.Await("the pin to go", func() bool { return !r.pinned(table, lease.GetSnapshotId()) })
	r.wantCode(r.renew(lease.GetLeaseId()), codes.Unavailable)
	r.wantCode(r.renew("made up"), codes.InvalidArgument)
}

func TestRestartUnpinsNothingForOneTerm(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Config{LeaseTerm: time.Hour})
	table := r.Create(tarn.TableSpec{})
	r.Put(table, 0, 3, 1)
	r.Tier(table)
	lease, files := r.lease(), r.paths(table)
	for range 2 {
		for range 3 {
			if !r.pinned(table, lease.GetSnapshotId()) {
				t.Fatal("the leased snapshot has no tag")
			}
		}
		r.Restart()
	}
	masks, _, err := r.masks(lease.GetSnapshotId(), files...)
	if r.OK(err); masks.Start != 3 || masks.TailRows != 6 || masks.Log.Count() != 5 || !slices.Equal(masks.Lake[files[0]].ToArray(), []uint32{0}) {
		t.Errorf("the leased snapshot is served with %+v", masks)
	}

	r.Config.LeaseTerm = 50 * time.Millisecond
	r.Restart()
	r.Await("the pin to go", func() bool { return !r.pinned(table, lease.GetSnapshotId()) })
	r.wantCode(r.renew(lease.GetLeaseId()), codes.Unavailable)
}

func TestLeaseIsRenewedAcrossARestart(t *testing.T) {
	t.Parallel()
	// With no grace for old pins, only the renewal can keep the tag.
	r := newRig(t, server.Config{LeaseTerm: time.Hour, Adjust: func(c *engine.Config) { c.KeepPinsUntil = time.Time{} }})
	table := r.Create(tarn.TableSpec{})
	r.Put(table, 0, 3, 1)
	r.Tier(table)
	lease := r.lease()
	r.pinned(table, lease.GetSnapshotId())
	r.Restart()
	for range 2 {
		r.OK(r.renew(lease.GetLeaseId()))
		if !r.pinned(table, lease.GetSnapshotId()) {
			t.Fatal("the renewed lease's snapshot has no tag")
		}
	}
	r.Done(r.tablets().ReleaseLease(r.Ctx, &tarnv1.ReleaseLeaseRequest{Table: "t", LeaseId: lease.GetLeaseId()}))
	if r.pinned(table, lease.GetSnapshotId()) {
		t.Error("the released snapshot still has a tag")
	}
}

func TestPrepareAndSwitchAreIdempotentAndFenced(t *testing.T) {
	t.Parallel()
	r := newRig(t, server.Config{})
	table := r.Create(tarn.TableSpec{})
	r.Put(table, 0, 5, 1)
	older := r.Tier(table)
	r.Put(table, 0, 5, 2)
	newer := r.Tier(table)
	r.Put(table, 0, 5, 3)
	state, err := tarnv1.NewTableServiceClient(r.dial()).GetStatus(r.Ctx, &tarnv1.GetStatusRequest{Table: "t"})
	r.OK(err)
	advance := func(snapshot int64, epoch uint64, want codes.Code) {
		t.Helper()
		_, err := r.tablets().Prepare(r.Ctx, &tarnv1.PrepareRequest{Table: "t", SnapshotId: snapshot, Epoch: epoch})
		r.wantCode(err, want)
		_, err = r.tablets().Switch(r.Ctx, &tarnv1.SwitchRequest{Table: "t", SnapshotId: snapshot, Epoch: epoch})
		r.wantCode(err, want)
		r.WantRows(table, servertest.PairMap(0, 5, 3))
	}
	epoch := state.GetEpoch()
	advance(newer, epoch, codes.OK)
	advance(newer, epoch, codes.OK)
	advance(older, epoch, codes.OK)
	advance(newer+1, epoch, codes.Unavailable)
	advance(newer, epoch-1, codes.FailedPrecondition)
	r.Restart()
	advance(newer, epoch, codes.FailedPrecondition)
	advance(newer, epoch+5, codes.OK)
	advance(newer, epoch+4, codes.FailedPrecondition)
}
