package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/google/uuid"
)

const (
	// shapesDivisor divides -rows for this group.
	shapesDivisor = 5
	shapeBatches  = 10
	wideColumns   = 100
	zipfExponent  = 1.1
)

// rowMaker makes one version of the rows at the indexes. The key is their first column.
type rowMaker interface {
	batch(indexes []int, version int) arrow.RecordBatch
}

type tableKind struct {
	name  string
	maker func(rows int) rowMaker
}

// keyPattern draws the n distinct indexes of one batch.
type keyPattern struct {
	name string
	draw func(rows, n, batch int) []int
}

// shape is a kind of table, and the keys that are written to it.
type shape struct {
	title string
	table tableKind
	keys  keyPattern
}

var (
	ordersTable = tableKind{"orders", func(rows int) rowMaker { return newOrderMaker(rows) }}
	uuidTable   = tableKind{"uuid", func(rows int) rowMaker { return uuidMaker{newOrderMaker(rows)} }}
	wideTable   = tableKind{"wide", func(rows int) rowMaker { return wideMaker{newOrderMaker(rows)} }}

	randomKeys    = keyPattern{"random", func(rows, n, batch int) []int { return sample(rows, n, 2+batch) }}
	ascendingKeys = keyPattern{"ascending", func(rows, n, batch int) []int { return between(rows+batch*n, rows+(batch+1)*n) }}

	randomOrders = shape{"Random keys", ordersTable, randomKeys}
	// The first is the baseline.
	shapes = []shape{
		randomOrders,
		{"Skewed keys", ordersTable, keyPattern{"zipf", zipfSample}},
		{"Ascending new keys", ordersTable, ascendingKeys},
		{"UUID keys", uuidTable, randomKeys},
		{fmt.Sprint(wideColumns, " columns"), wideTable, randomKeys},
	}
)

// zipfSample favours the same keys in every batch, which lie all over the table.
func zipfSample(rows, n, batch int) (indexes []int) {
	const prime = 2654435761
	ranks, seen := rand.NewZipf(rand.New(rand.NewPCG(uint64(batch), 2)), zipfExponent, 1, uint64(rows-1)), map[int]bool{}
	for len(indexes) < n {
		if index := int(ranks.Uint64() * prime % uint64(rows)); !seen[index] {
			seen[index] = true
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// uuidMaker gives orders random keys, so that a load is in no key order.
type uuidMaker struct{ orders *orderMaker }

func (m uuidMaker) batch(indexes []int, version int) arrow.RecordBatch {
	builder := extensions.NewUUIDBuilder(memory.DefaultAllocator)
	defer builder.Release()
	for _, index := range indexes {
		builder.Append(uuid.NewMD5(uuid.Nil, binary.BigEndian.AppendUint64(nil, uint64(index))))
	}
	keys, orders, fields := builder.NewArray(), m.orders.batch(indexes, version), ordersSchema.Fields()
	defer keys.Release()
	defer orders.Release()
	fields[0].Type = keys.DataType()
	return array.NewRecordBatch(arrow.NewSchema(fields, nil), append([]arrow.Array{keys}, orders.Columns()[1:]...), orders.NumRows())
}

// wideMaker puts unrelated orders side by side, under the key of the first.
type wideMaker struct{ orders *orderMaker }

func (m wideMaker) batch(indexes []int, version int) arrow.RecordBatch {
	var fields []arrow.Field
	var columns []arrow.Array
	indexes = slices.Clone(indexes)
	for part := 0; len(columns) < wideColumns; part++ {
		orders := m.orders.batch(indexes, version)
		defer orders.Release()
		for i, field := range ordersSchema.Fields() {
			if part > 0 {
				field.Name = fmt.Sprint(field.Name, "_", part)
			}
			if part == 0 || i > 0 {
				fields, columns = append(fields, field), append(columns, orders.Column(i))
			}
		}
		for i := range indexes {
			indexes[i] += 1 << 27
		}
	}
	return array.NewRecordBatch(arrow.NewSchema(fields[:wideColumns], nil), columns[:wideColumns], int64(len(indexes)))
}

func (b *bench) shapesGroup(ctx context.Context) {
	rows, batches := max(b.rows/shapesDivisor, minRows), min(b.batches, shapeBatches)
	wideRows := max(rows*ordersSchema.NumFields()/wideColumns, minRows)
	var baseline measured
	for i, s := range shapes {
		data := newDataset(b.dir, s, rows)
		if s.table.name == wideTable.name {
			data = newDataset(b.dir, s, wideRows)
		}
		var got measured
		err := attempt(func() {
			b.withoutPeers(ctx, s.table.name+"-"+s.keys.name, data, func(shaped *bench) { got = shaped.measureShape(ctx, batches) })
		})
		if err != nil {
			check(fmt.Errorf("%s: %w", s.title, err))
		}
		against := "Tarn, random keys"
		if i == 0 {
			against = ""
		}
		if i == 0 || s.table.name != ordersTable.name {
			b.addTimes(s.title+": load", got.load, against, baseline.load, nil)
		}
		b.addTimes(s.title+": upsert, committed", got.upsert, against, baseline.upsert, nil)
		b.add(row{work: s.title + ": bytes that it adds", unit: sizeUnit, tarn: got.upsert.Values["added_bytes"], against: against, other: baseline.upsert.Values["added_bytes"]})
		b.add(addedRowPos(s.title+": of those, RowPos SSTs", got.upsert))
		b.addTimes(s.title+": union read", got.read, "Tarn, the lake alone", result{Seconds: got.read.Values["lake"]}, nil)
		b.addTimes(s.title+": lookup", got.lookup, against, baseline.lookup, nil)
		b.add(againstParquet(s.title+": local disk", got.localBytes, got.lookup, nil))
		if i == 0 {
			baseline = got
		}
	}
	b.note("A shape has %d rows, or with %d columns %d, so that its table and its batches have as many values as the others'. "+
		"A batch has %d%% of the keys, each once. Skewed keys follow Zipf's law with exponent %g, and UUIDs are loaded in no order. "+
		"The union read has %d batches untiered. The upsert is the mean of %d on a server, and the lookups and local disk (state and changelog) follow it. "+
		"Each result is checked against the generator.", rows, wideColumns, wideRows, batchPercent, zipfExponent, untieredBatches, batches)
}

func (b *bench) measureShape(ctx context.Context, batches int) (got measured) {
	got.load = b.loadedTableToWrite(ctx)
	untiered := b.data.upserts(untieredBatches)
	b.runChanges(ctx, "tarn-change", untiered...)
	want := must(b.data.expected(latest(untiered)))
	got.read = b.runTarn(ctx, task{Name: "tarn-read", Added: int(want.Rows) - b.rows})
	check(got.read.Checksum.match("the generated data", want))

	upserts := b.data.upserts(batches)
	versions := latest(upserts)
	got.upsert = b.upsertAfterLoad(ctx, upserts)
	got.localBytes = b.localBytes()
	got.lookup = b.runChanges(ctx, "tarn-lookup", b.data.lookups())
	check(got.lookup.Checksum.match("the generated rows", must(b.data.checksumAt(b.data.lookups().indexes(), versions))))
	b.matchGeneratedChecksum(versions, got.upsert)
	return got
}
