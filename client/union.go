package client

import (
	"context"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/unionread"
)

// This file has the union read that runs here: only masks and the changelog's tail come from the server.

// Scan reads the lake's files straight from storage, or through the server if it cannot.
func (t *Table) Scan(ctx context.Context, query api.Query) (array.RecordReader, error) {
	if t.storage() == nil {
		return t.serverReader.Scan(ctx, query)
	}
	plan, err := t.Plan(ctx, query)
	if err != nil {
		return nil, err
	}
	return plan.Scan(ctx, func() {}), nil
}

// Plan plans a read, whose lease is renewed until it is released.
func (t *Table) Plan(ctx context.Context, query api.Query) (plan *unionread.Plan, err error) {
	if t.storage() == nil {
		return nil, errs.Invalidf("a plan needs the lake's files, which cannot be read from here. Scan the table instead")
	}
	err = t.client.retry(ctx, func() error {
		point, release, err := t.Lease(ctx, unionread.Want((&source{Table: t}).reading(t.Definition().Schema()), query))
		if err == nil {
			plan, err = unionread.NewPlan(ctx, (&source{Table: t}).reading(t.Definition().Schemas[point.SchemaID]), query, point, release)
		}
		return err
	})
	return plan, err
}

// Lease returns a read point, whose snapshot stays until release is called. The table's definition then has its schema.
func (t *Table) Lease(ctx context.Context, wanted unionread.Wanted) (point unionread.Point, release func(), _ error) {
	request := &tarnv1.AcquireLeaseRequest{Table: t.name}
	if err := wire.Copy(request, wanted); err != nil {
		return point, nil, err
	}
	lease, err := t.tablets.AcquireLease(ctx, request)
	if err != nil {
		return point, nil, err
	}
	release = t.keep(lease)
	d, err := t.learn(lease.GetDefinition())
	if err == nil {
		point, err = wire.From[unionread.Point](lease)
	}
	if err == nil && (point.SchemaID < 0 || point.SchemaID >= len(d.Schemas) || len(point.Ends) < len(wanted.Buckets)) {
		err = errs.Invalidf("the server gives no read point for table %s. Upgrade it to this client's release", t.name)
	}
	if err != nil {
		release()
	}
	return point, release, err
}

// keep renews a lease until release is first called.
func (t *Table) keep(lease *tarnv1.AcquireLeaseResponse) (release func()) {
	c, released := t.client, make(chan struct{})
	interval := max(lease.GetTerm().AsDuration()/4, time.Millisecond)
	c.inBackground(func() {
		for {
			select {
			case <-time.After(interval):
				// If the lease is lost all the same, a read fails on what has gone. It never gives wrong rows.
				_, _ = t.tablets.RenewLease(c.life, &tarnv1.RenewLeaseRequest{Table: t.name, LeaseId: lease.GetLeaseId()})
				continue
			case <-released:
			case <-c.life.Done():
			}
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			_, _ = t.tablets.ReleaseLease(ctx, &tarnv1.ReleaseLeaseRequest{Table: t.name, LeaseId: lease.GetLeaseId()}) // Or it expires.
			cancel()
			return
		}
	})
	return sync.OnceFunc(func() { close(released) })
}

// ReadSplit reads a part of a plan, here or else on the server.
func (t *Table) ReadSplit(ctx context.Context, encoded []byte) (array.RecordReader, error) {
	split, err := unionread.ParseSplit(encoded, t.Definition().UUID)
	if err == nil && t.storage() == nil {
		return openRows(ctx, t.client, t.rows.Scan, &tarnv1.ScanRequest{Table: t.name, Split: encoded})
	}
	if err == nil && split.SchemaID >= len(t.Definition().Schemas) {
		err = t.refresh(ctx)
	}
	if err != nil {
		return nil, err
	}
	schemas := t.Definition().Schemas
	if split.SchemaID < 0 || split.SchemaID >= len(schemas) {
		return nil, errs.Invalidf("table %s has no schema %d", t.name, split.SchemaID)
	}
	plan, err := split.Plan(ctx, (&source{Table: t}).reading(schemas[split.SchemaID]))
	if err != nil {
		return nil, err
	}
	return plan.Scan(ctx, func() {}), nil
}

// GetLakeDvSnapshot calls the RPC, and joins the messages of its reply.
func (t *Table) GetLakeDvSnapshot(ctx context.Context, id ids.SnapshotID, bucket int, planned []string, end ids.Offset) (masks unionread.Masks, err error) {
	if err := t.Definition().CheckBucket(bucket); err != nil {
		return masks, err
	}
	request := &tarnv1.GetLakeDvSnapshotRequest{Table: t.name, Bucket: uint32(bucket), SnapshotId: int64(id), Files: planned, EndOffset: new(uint64(end))}
	err = t.client.retry(ctx, func() error {
		masks = unionread.Masks{}
		return receive(ctx, t.tablets.GetLakeDvSnapshot, request, masks.Add, ownerOf(bucket))
	})
	return masks, err
}

// source is a server's side of one union read.
type source struct {
	*Table
	columns *schema.Schema

	// The first call of RowIDs sets these.
	rowIDs     RowIDs
	rowIDsErr  error
	openRowIDs sync.Once
}

func (s *source) reading(columns *schema.Schema) unionread.Table {
	s.columns = columns
	return unionread.Table{
		Layout: s.Definition().Layout(), Columns: columns, Format: s.storage().format, Lake: s.storage().table, Store: s.storage().store, Source: s, Far: true,
	}
}

func (s *source) RowIDs(ctx context.Context, id ids.SnapshotID, path string) ([]ids.RowID, error) {
	s.openRowIDs.Do(func() {
		s.rowIDs, s.rowIDsErr = s.client.config.OpenRowIDs(ctx, s.Definition(), s.storage().table, s.storage().store)
	})
	if s.rowIDsErr != nil {
		return nil, s.rowIDsErr
	}
	return s.rowIDs(ctx, id, path)
}

// ReadTail goes on after a lost connection by leaving out the rows that it has already had.
func (s *source) ReadTail(ctx context.Context, tail unionread.Tail, emit func(arrow.RecordBatch, []ids.RowID) error) (err error) {
	request := &tarnv1.ReadTailRequest{
		Table: s.name, Bucket: uint32(tail.Bucket), FromOffset: uint64(tail.From), ToOffset: uint64(tail.To), SchemaId: int32(s.columns.ID),
	}
	for _, f := range tail.Fields {
		request.FieldIds = append(request.FieldIds, int32(f.ID))
	}
	if request.LogDv, err = tail.Masked.Bytes(); err != nil {
		return err
	}
	columns, next := schema.ArrowSchema(tail.Fields), ids.RowID(0)
	visit := func(message *tarnv1.ReadTailResponse) error {
		_, batches, err := arrowwire.MaxExpanded.Decode(message.GetArrowIpc())
		for _, batch := range batches {
			if rows, rowIDs := unionread.TakeRowIDs(batch, columns, next); len(rowIDs) > 0 && err == nil {
				next = rowIDs[len(rowIDs)-1] + 1
				err = emit(rows, rowIDs)
			}
		}
		return err
	}
	return s.client.retry(ctx, func() error { return receive(ctx, s.tablets.ReadTail, request, visit, ownerOf(tail.Bucket)) })
}
