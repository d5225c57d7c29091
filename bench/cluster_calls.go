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
func (c *clusterRun) countRequests(ctx context.Context, unit string, work func() (units float64, err error)) error {
	before, err := c.nodes.StoreRequests(ctx)
	if err != nil {
		return err
	}
	units, err := work()
	if err != nil {
		return err
	}
	after, err := c.nodes.StoreRequests(ctx)
	if err != nil {
		return err
	}
	// Reading the metrics asks for the table's status, whose own requests are taken off.
	again, err := c.nodes.StoreRequests(ctx)
	if err != nil {
		return err
	}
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
	return nil
}

func (c *clusterRun) measureCalls(ctx context.Context) (err error) {
	tables := make([]*tarn.Table, manyClients)
	for i := range tables {
		if tables[i], err = c.open(ctx, c.nodes[i%len(c.nodes)], tarn.WithScansViaServer()); err != nil {
			return err
		}
	}
	if err := tables[0].PauseTiering(ctx); err != nil {
		return err
	}
	for _, clients := range [][]*tarn.Table{tables[:1], tables} {
		if err := c.measureWrites(ctx, clients); err != nil {
			return err
		} else if err := c.measureLookups(ctx, clients); err != nil {
			return err
		}
	}
	if err := c.measureScanAndRound(ctx, tables[0]); err != nil {
		return err
	} else if err := tables[0].ResumeTiering(ctx); err != nil {
		return err
	}
	err = c.countRequests(ctx, "a scrape of one node's `/metrics`", func() (float64, error) {
		_, err := c.nodes.StoreRequests(ctx)
		return clusterNodes, err
	})
	if err != nil {
		return err
	}
	idle := time.Duration(c.runs) * idlePerRun
	c.note("Each client of the cluster has its own connection and waits for each reply. Requests are the nodes' `tarn_store_requests_total`, "+
		"with background rounds paused but for the idle minute, which is scaled from %s. The scan goes through a node, so that its reads are counted.", idle)
	return c.countRequests(ctx, "an idle minute", func() (float64, error) {
		select {
		case <-time.After(idle):
		case <-ctx.Done():
		}
		return idle.Minutes(), ctx.Err()
	})
}

// measure has each client repeat a call, and adds rows of its latency, its rate and its requests.
func (c *clusterRun) measure(ctx context.Context, name string, clients int, call func(ctx context.Context, client int) error) error {
	name = fmt.Sprintf("%s, %d at a time", name, clients)
	return c.countRequests(ctx, "a "+name, func() (float64, error) {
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
		if err := calling.Wait(); err != nil {
			return 0, err
		}
		all, work := slices.Concat(times...), "Cluster: "+name
		c.add(row{work: work, unit: rateUnit, tarn: float64(len(all)) / time.Since(began).Seconds()},
			row{work: work + ", p50", unit: timeUnit, tarn: percentile(all, 50)}, row{work: work + ", p99", unit: timeUnit, tarn: percentile(all, 99)})
		return float64(len(all)), nil
	})
}

func (c *clusterRun) measureWrites(ctx context.Context, clients []*tarn.Table) error {
	var mu sync.Mutex
	maker := newOrderMaker(c.rows)
	return c.measure(ctx, "single-row write", len(clients), func(ctx context.Context, client int) error {
		mu.Lock()
		row := maker.batch([]int{c.nextRow()}, writtenVersion)
		mu.Unlock()
		return upsertAndRelease(ctx, clients[client], row)
	})
}

func (c *clusterRun) measureLookups(ctx context.Context, clients []*tarn.Table) error {
	indexes, calls := sample(c.rows, min(c.rows, mostUpdates), 3), make([]int, len(clients))
	return c.measure(ctx, "lookup", len(clients), func(ctx context.Context, client int) error {
		calls[client]++
		return getOne(ctx, clients[client], orderKey(indexes[(calls[client]*len(clients)+client)%len(indexes)]))
	})
}

func (c *clusterRun) measureScanAndRound(ctx context.Context, table *tarn.Table) error {
	if err := c.change(ctx, table); err != nil {
		return err
	} else if err := c.countRequests(ctx, "a scan", func() (float64, error) { return 1, c.checkScan(ctx, table, tarn.Query{}) }); err != nil {
		return err
	}
	return c.countRequests(ctx, "a round", func() (float64, error) {
		began := time.Now()
		_, err := table.Tier(ctx)
		c.add(row{work: fmt.Sprintf("Cluster: a round of those writes and %d%% of the keys", batchPercent), unit: timeUnit, tarn: time.Since(began).Seconds()})
		return 1, err
	})
}
