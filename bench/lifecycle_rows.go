package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/stream"
)

// upsertAndRelease writes a batch that the caller no longer needs.
func upsertAndRelease(ctx context.Context, table *tarn.Table, batch arrow.RecordBatch) error {
	defer batch.Release()
	_, err := table.Upsert(ctx, batch)
	return err
}

// update writes a version of the rows at the indexes, and records it in versions.
func update(ctx context.Context, table *tarn.Table, maker *orderMaker, indexes []int, version int, versions []int) {
	batch := maker.batch(indexes, version)
	defer batch.Release()
	for _, index := range indexes {
		versions[index] = version
	}
	written := must(table.Upsert(ctx, batch))
	check(expectRows("the upsert updated", written.Updated, len(indexes)))
}

// checkOrders fails unless lookups and a scan both give each row in its version, and no other row.
func checkOrders(ctx context.Context, table *tarn.Table, maker *orderMaker, versions []int) {
	byVersion, unseen := map[int][]int{}, map[string]bool{}
	for index, version := range versions {
		byVersion[version] = append(byVersion[version], index)
	}
	for version, indexes := range byVersion {
		batch := maker.batch(indexes, version)
		for i := range indexes {
			unseen[rowText(batch, i)] = true
		}
		checkLookups(ctx, table, batch)
	}
	check(stream.Each(must(table.Scan(ctx, tarn.Query{})), func(batch arrow.RecordBatch) error {
		for i := range int(batch.NumRows()) {
			text := rowText(batch, i)
			if !unseen[text] {
				return fmt.Errorf("the scan returned a wrong or doubled row: %s", text)
			}
			delete(unseen, text)
		}
		return nil
	}))
	check(expectRows("the scan missed", int64(len(unseen)), 0))
}

func rowText(batch arrow.RecordBatch, i int) (text string) {
	for _, column := range batch.Columns() {
		text += column.ValueStr(i) + "|"
	}
	return text
}

// checkLookups fails unless looking up the rows' keys gives those rows. It releases them.
func checkLookups(ctx context.Context, table *tarn.Table, want arrow.RecordBatch) {
	defer want.Release()
	keys := array.NewRecordBatch(arrow.NewSchema(ordersSchema.Fields()[:1], nil), want.Columns()[:1], want.NumRows())
	defer keys.Release()
	got := must(table.Lookup(ctx, keys))
	defer got.Release()
	if !slices.EqualFunc(got.Columns(), want.Columns(), array.Equal) {
		check(fmt.Errorf("a lookup of %d keys did not give the rows last written", want.NumRows()))
	}
}
