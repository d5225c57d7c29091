package engine

import (
	"context"
	"encoding/gob"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/snapshot"
)

// writeCut has an owner write its tablet's new data files.
type writeCut struct {
	Cut    dv.Masks
	Schema int
}

func (q writeCut) answer(ctx context.Context, at site) (files []snapshot.WrittenFile, err error) {
	if err := at.warehouse.writingCuts.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer at.warehouse.writingCuts.Release(1)
	settings := at.roundSettings()
	if settings.Codec, err = at.codecAt(q.Schema); err == nil {
		files, err = at.rounds.WriteCut(ctx, at.bucket, q.Cut, settings)
	}
	return convertValues(files, packDecimal), err
}

// ledRounds is how a leading coordinator reaches the other nodes. It implements snapshot.Cluster.
type ledRounds struct{ *Table }

func (r ledRounds) WriteCut(ctx context.Context, bucket int, cut dv.Masks, schemaID int) ([]snapshot.WrittenFile, error) {
	files, err := ask(ctx, r.Table, bucket, writeCut{cut, schemaID})
	return convertValues(files, unpackDecimal), err
}

func (r ledRounds) Confirm(ctx context.Context) error {
	return r.confirmEpoch(ctx, epochOf(ctx))
}

func (r ledRounds) Announce(ctx context.Context, id ids.SnapshotID, manifest string) error {
	return r.announce(ctx, func(placed *membership.Table) {
		if placed.Readable == nil || snapshot.Later(manifest, placed.Readable.Manifest) {
			placed.Readable = &membership.Readable{Snapshot: id, Manifest: manifest}
		}
	})
}

// packedDecimal is a decimal value whose halves gob can see.
type packedDecimal struct {
	High int64
	Low  uint64
}

func init() { gob.RegisterName("decimal", packedDecimal{}) }

func packDecimal(v schema.Value) schema.Value {
	if n, is := v.(decimal128.Num); is {
		return packedDecimal{n.HighBits(), n.LowBits()}
	}
	return v
}

func unpackDecimal(v schema.Value) schema.Value {
	if n, is := v.(packedDecimal); is {
		return decimal128.New(n.High, n.Low)
	}
	return v
}

func convertValues(files []snapshot.WrittenFile, convert func(schema.Value) schema.Value) []snapshot.WrittenFile {
	for i := range files {
		file := &files[i]
		for _, values := range [][]schema.Value{file.Partition, file.FirstKey, file.LastKey} {
			for at, value := range values {
				values[at] = convert(value)
			}
		}
		for field, stats := range file.Stats {
			stats.Min, stats.Max = convert(stats.Min), convert(stats.Max)
			file.Stats[field] = stats
		}
	}
	return files
}
