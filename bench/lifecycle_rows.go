package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn"
)

// upsertAndRelease writes a batch that the caller no longer needs.
func upsertAndRelease(ctx context.Context, table *tarn.Table, batch arrow.RecordBatch) error {
	defer batch.Release()
	_, err := table.Upsert(ctx, batch)
	return err
}

// update writes a version of the rows at the indexes, and records it in versions.
func update(ctx context.Context, table *tarn.Table, maker *orderMaker, indexes []int, version int, versions []int) error {
	batch := maker.batch(indexes, version)
	defer batch.Release()
	for _, index := range indexes {
		versions[index] = version
	}
	written, err := table.Upsert(ctx, batch)
	if err != nil {
		return err
	}
	return expectRows("the upsert updated", written.Updated, len(indexes))
}

// checkOrders fails unless lookups and a scan both give each row in its version, and no other row.
func checkOrders(ctx context.Context, table *tarn.Table, maker *orderMaker, versions []int) error {
	byVersion, unseen := map[int][]int{}, map[string]bool{}
	for index, version := range versions {
		byVersion[version] = append(byVersion[version], index)
	}
	for version, indexes := range byVersion {
		batch := maker.batch(indexes, version)
		err := checkLookups(ctx, table, batch)
		for i := range indexes {
			unseen[rowText(batch, i)] = true
		}
		batch.Release()
		if err != nil {
			return err
		}
	}
	batches, err := table.Scan(ctx, tarn.Query{})
	if err != nil {
		return err
	}
	defer batches.Release()
	for batches.Next() {
		for i := range int(batches.RecordBatch().NumRows()) {
			text := rowText(batches.RecordBatch(), i)
			if !unseen[text] {
				return fmt.Errorf("the scan returned a wrong or doubled row: %s", text)
			}
			delete(unseen, text)
		}
	}
	return errors.Join(batches.Err(), expectRows("the scan missed", int64(len(unseen)), 0))
}

func rowText(batch arrow.RecordBatch, i int) (text string) {
	for _, column := range batch.Columns() {
		text += column.ValueStr(i) + "|"
	}
	return text
}

// checkLookups fails unless looking up the rows' keys gives those rows.
func checkLookups(ctx context.Context, table *tarn.Table, want arrow.RecordBatch) error {
	keys := array.NewRecordBatch(arrow.NewSchema(ordersSchema.Fields()[:1], nil), want.Columns()[:1], want.NumRows())
	defer keys.Release()
	got, err := table.Lookup(ctx, keys)
	if err != nil {
		return err
	}
	defer got.Release()
	if !slices.EqualFunc(got.Columns(), want.Columns(), array.Equal) {
		return fmt.Errorf("a lookup of %d keys did not give the rows last written", want.NumRows())
	}
	return nil
}
