package engine

import (
	"context"
	"encoding/gob"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"golang.org/x/sync/errgroup"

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
	if err := at.engine.writingCuts.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer at.engine.writingCuts.Release(1)
	settings := at.roundSettings()
	if settings.Codec, err = at.codecAt(q.Schema); err == nil {
		cuts := make([]dv.Masks, at.Definition().Buckets)
		cuts[at.bucket] = q.Cut
		files, err = at.rounds.Storage.WriteCuts(ctx, at.term(), cuts, settings)
	}
	return convertValues(files, packDecimal), err
}

// ledRounds implements snapshot.Term, for the office that each call is made in.
type ledRounds struct{ *Table }

func (t *Table) term() snapshot.Term { return ledRounds{t} }

func (r ledRounds) Tablet(bucket int) snapshot.Tablet { return r.bucket(bucket) }

func (r ledRounds) EachBucket(ctx context.Context, visit func(ctx context.Context, bucket int) error) error {
	if !r.clustered() {
		for bucket := range r.Definition().Buckets {
			if err := visit(ctx, bucket); err != nil {
				return err
			}
		}
		return nil
	}
	const bucketsAtOnce = 16
	visits, ctx := errgroup.WithContext(ctx)
	visits.SetLimit(bucketsAtOnce)
	for bucket := range r.Definition().Buckets {
		visits.Go(func() error { return visit(ctx, bucket) })
	}
	return visits.Wait()
}

func (r ledRounds) WriteCuts(ctx context.Context, cuts []dv.Masks, settings snapshot.Settings) ([]snapshot.WrittenFile, error) {
	if !r.clustered() {
		return r.rounds.Storage.WriteCuts(ctx, r, cuts, settings)
	}
	written := make([][]snapshot.WrittenFile, len(cuts))
	err := r.EachBucket(ctx, func(ctx context.Context, bucket int) (err error) {
		if cut := cuts[bucket]; cut.TailRows > cut.Log.Count() {
			cut.Lake = nil
			written[bucket], err = ask(ctx, r.Table, bucket, writeCut{cut, settings.Codec.Schema.ID})
		}
		return err
	})
	return convertValues(slices.Concat(written...), unpackDecimal), err
}

func (ledRounds) Confirm(ctx context.Context) error { return confirmOffice(ctx) }

func (r ledRounds) Announce(ctx context.Context, id ids.SnapshotID, manifest string) error {
	if !r.clustered() {
		return nil
	}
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
