package client

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"google.golang.org/grpc"

	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// A route in use is fetched again once it is routeMaxAge old, or failedRouteMaxAge if a call has failed on it.
// No call waits for that, since a wrong route costs only a hop.
const routeMaxAge, failedRouteMaxAge = 5 * time.Second, 250 * time.Millisecond

// route has the addresses of the nodes that run a table's parts.
type route struct {
	table       string
	coordinator string
	owners      []string
	fetched     time.Time
	// A route is replaced by the fetch that sets fetching.
	fetching atomic.Bool
}

func (c *Client) learnRoute(described *tarnv1.DescribeTableResponse) {
	name, err := catalog.ParseName(described.GetTable())
	if c.nodes == nil || err != nil {
		return
	}
	addresses := map[string]string{}
	for _, node := range described.GetNodes() {
		addresses[node.GetId()] = node.GetAddress()
	}
	r := &route{table: described.GetTable(), coordinator: addresses[described.GetPlacement().GetCoordinator()], fetched: time.Now()}
	for _, owner := range described.GetPlacement().GetOwners() {
		r.owners = append(r.owners, addresses[owner])
	}
	c.routes.Store(name, r)
}

// routeOf returns nil for a table that this client has not opened, and outside a cluster.
func (c *Client) routeOf(table string) *route {
	if c.nodes == nil || table == "" {
		return nil
	}
	name, _ := catalog.ParseName(table)
	found, _ := c.routes.Load(name)
	r, _ := found.(*route)
	return r
}

// renewRoute fetches a route in the background, if it is older than maxAge.
func (c *Client) renewRoute(r *route, maxAge time.Duration) {
	if r == nil || time.Since(r.fetched) < maxAge || !r.fetching.CompareAndSwap(false, true) {
		return
	}
	c.inBackground(func() {
		ctx, cancel := context.WithTimeout(c.life, checkTimeout)
		defer cancel()
		// The answer is learned on its way. With none, the next call asks again.
		_, _ = c.service.DescribeTable(ctx, &tarnv1.DescribeTableRequest{Table: r.table})
		r.fetching.Store(false)
	})
}

// atBucket sends a call to a bucket's owner, rather than to the coordinator.
type atBucket struct {
	grpc.EmptyCallOption
	bucket int
}

func ownerOf(bucket int) grpc.CallOption { return atBucket{bucket: bucket} }

func (r *route) address(options []grpc.CallOption) string {
	if r == nil {
		return ""
	}
	for _, option := range options {
		if at, is := option.(atBucket); is && at.bucket < len(r.owners) {
			return r.owners[at.bucket]
		}
	}
	return r.coordinator
}

func (t *Table) ownerOfKey(prefix []any) grpc.CallOption {
	if t.buckets != nil {
		if probe, oneBucket, _ := t.buckets.ProbePrefix(prefix); oneBucket { // The server reports a bad key.
			return ownerOf(t.buckets.BucketOf(probe))
		}
	}
	return grpc.EmptyCallOption{}
}

// sampleKeys returns the key columns of a batch's first rows. Those say enough, and a hop is little beside a large batch's cost.
func (t *Table) sampleKeys(batch arrow.RecordBatch) arrow.RecordBatch {
	const sampleRows = 4096
	sample := batch.NewSlice(0, min(batch.NumRows(), sampleRows))
	defer sample.Release()
	var fields []arrow.Field
	var columns []arrow.Array
	for i, f := range sample.Schema().Fields() {
		if slices.ContainsFunc(t.buckets.KeyFields(), func(key schema.Field) bool { return key.Name == f.Name }) {
			fields, columns = append(fields, f), append(columns, sample.Column(i))
		}
	}
	return array.NewRecordBatch(arrow.NewSchema(fields, nil), columns, sample.NumRows())
}

// ownerOfAll picks the owner of a batch that has one bucket. Any other is committed by the coordinator.
func (t *Table) ownerOfAll(batch arrow.RecordBatch) (option grpc.CallOption) {
	option = grpc.EmptyCallOption{}
	r := t.client.routeOf(t.name)
	if r == nil || t.buckets == nil {
		return option
	}
	keys := t.sampleKeys(batch)
	defer keys.Release()
	probes, err := t.buckets.Probes(keys)
	if err != nil {
		return option // The server reports what is wrong with them.
	}
	defer probes.Release()
	for bucket, rows := range t.buckets.Split(probes.Rows) {
		if len(rows) == len(probes.Rows) {
			return ownerOf(bucket)
		}
	}
	return option
}
