package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/testing/testbed"
)

// How long clients call, and how long the cluster is left idle, for each of -runs.
const callingPerRun, idlePerRun = time.Second, 3 * time.Second

// countRequests adds a row of the nodes' requests to the store during work, which returns how many units it has done.
func (c *clusterRun) countRequests(ctx context.Context, unit string, work func() (units float64)) {
	before := must(c.nodes.StoreRequests(ctx))
	units := work()
	after := must(c.nodes.StoreRequests(ctx))
	// Reading the metrics asks for the table's status, whose own requests are taken off.
	again := must(c.nodes.StoreRequests(ctx))
	counted, kinds := row{work: "Cluster: store requests for " + unit, unit: countUnit}, []string{}
	for _, store := range []string{"changelog", "lake"} {
		for _, kind := range []string{"put", "get", "list", "delete"} {
			name := testbed.Requests{Store: store, Kind: kind}
			if each := (after[name] - before[name] - (again[name] - after[name])) / units; each > 0 {
				counted.tarn, kinds = counted.tarn+each, append(kinds, fmt.Sprintf("%s %s %s", store, kind, threeDigits(each)))
			}
		}
	}
	if len(kinds) > 0 {
		counted.work += " (" + strings.Join(kinds, ", ") + ")"
	}
	c.add(counted)
}

func (c *clusterRun) measureCalls(ctx context.Context) {
	tables := make([]*tarn.Table, manyClients)
	for i := range tables {
		tables[i] = c.open(ctx, c.nodes[i%len(c.nodes)], tarn.WithScansViaServer())
	}
	check(tables[0].PauseTiering(ctx))
	for _, clients := range [][]*tarn.Table{tables[:1], tables} {
		c.measureWrites(ctx, clients)
		c.measureLookups(ctx, clients)
	}
	c.measureScanAndRound(ctx, tables[0])
	check(tables[0].ResumeTiering(ctx))
	c.countRequests(ctx, "a scrape of one node's `/metrics`", func() float64 {
		must(c.nodes.StoreRequests(ctx))
		return clusterNodes
	})
	idle := time.Duration(c.runs) * idlePerRun
	c.note("Each client of the cluster has its own connection and waits for each reply. Requests are the nodes' `tarn_store_requests_total`, "+
		"with background rounds paused but for the idle minute, which is scaled from %s. The scan goes through a node, so that its reads are counted.", idle)
	c.countRequests(ctx, "an idle minute", func() float64 {
		select {
		case <-time.After(idle):
		case <-ctx.Done():
		}
		check(ctx.Err())
		return idle.Minutes()
	})
}

// measure has each client repeat a call, and adds rows of its latency, its rate and its requests.
func (c *clusterRun) measure(ctx context.Context, name string, clients int, call func(ctx context.Context, client int) error) {
	name = fmt.Sprintf("%s, %d at a time", name, clients)
	c.countRequests(ctx, "a "+name, func() float64 {
		times, began := make([][]float64, clients), time.Now()
		calling, ctx := errgroup.WithContext(ctx)
		for client := range clients {
			calling.Go(func() (err error) {
				for err == nil && time.Since(began) < time.Duration(c.runs)*callingPerRun {
					sent := time.Now()
					err = call(ctx, client)
					times[client] = append(times[client], time.Since(sent).Seconds())
				}
				return err
			})
		}
		check(calling.Wait())
		all, work := slices.Concat(times...), "Cluster: "+name
		c.add(row{work: work, unit: rateUnit, tarn: float64(len(all)) / time.Since(began).Seconds()},
			row{work: work + ", p50", unit: timeUnit, tarn: percentile(all, 50)}, row{work: work + ", p99", unit: timeUnit, tarn: percentile(all, 99)})
		return float64(len(all))
	})
}

func (c *clusterRun) measureWrites(ctx context.Context, clients []*tarn.Table) {
	var mu sync.Mutex
	maker := newOrderMaker(c.rows)
	c.measure(ctx, "single-row write", len(clients), func(ctx context.Context, client int) error {
		mu.Lock()
		row := maker.batch([]int{c.nextRow()}, writtenVersion)
		mu.Unlock()
		return upsertAndRelease(ctx, clients[client], row)
	})
}

func (c *clusterRun) measureLookups(ctx context.Context, clients []*tarn.Table) {
	indexes, calls := sample(c.rows, min(c.rows, mostUpdates), 3), make([]int, len(clients))
	c.measure(ctx, "lookup", len(clients), func(ctx context.Context, client int) error {
		calls[client]++
		return getOne(ctx, clients[client], orderKey(indexes[(calls[client]*len(clients)+client)%len(indexes)]))
	})
}

func (c *clusterRun) measureScanAndRound(ctx context.Context, table *tarn.Table) {
	c.change(ctx, table)
	c.countRequests(ctx, "a scan", func() float64 {
		c.checkScan(ctx, table, tarn.Query{})
		return 1
	})
	c.countRequests(ctx, "a round", func() float64 {
		seconds := tierStep(table).time(ctx)
		c.add(row{work: fmt.Sprintf("Cluster: a round of those writes and %d%% of the keys", batchPercent), unit: timeUnit, tarn: seconds})
		return 1
	})
}
