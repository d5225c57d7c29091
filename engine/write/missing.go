package write

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/stream"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/spool"
)

// hashPartitions spreads items by a hash of their key, so that only one partition's keys need be in memory at a time.
type hashPartitions []*spool.Spool

// newHashPartitions returns enough partitions for work that would take this much memory at once.
func (w *Writer) newHashPartitions(bytes int64) hashPartitions {
	const mostPartitions = 512
	config := w.table.Shared
	s := make(hashPartitions, min(bytes/int64(config.Limits.SpoolBytes)+1, mostPartitions))
	for i := range s {
		s[i] = spool.New(config.TempDir, config.Limits.SpoolBytes/4/len(s))
	}
	return s
}

// partition puts item(r), for each of e's rows, in the partition of its key.
func (s hashPartitions) partition(e *encoder, rows [][]byte, item func(r []byte, key xxh3.Uint128) []byte) (err error) {
	parts := make([][][]byte, len(s))
	var key []byte
	for _, r := range rows {
		key = e.Codec.AppendKey(key[:0], r)
		hash := xxh3.Hash128(key)
		part := &parts[hash.Lo%uint64(len(s))]
		*part = append(*part, item(r, hash))
	}
	for i, items := range parts {
		if len(items) > 0 {
			err = errors.Join(err, s[i].Add(row.Pack(items)))
		}
	}
	return err
}

func wholeRow(r []byte, _ xxh3.Uint128) []byte { return r }

func keyHash(_ []byte, key xxh3.Uint128) []byte {
	hash := key.Bytes()
	return hash[:]
}

func (s hashPartitions) close() (err error) {
	for _, part := range s {
		err = errors.Join(err, part.Close())
	}
	return err
}

// findMissing gives the load a removal, with a delete for each stored row whose key the input lacks.
// A row that is written before its delete is applied stays.
func (l *load) findMissing(ctx context.Context) (err error) {
	removal := l.newLoad(api.LoadRequest{}, l.spoolBytes)
	removal.tx, removal.share, l.removal = l.tx, l.share, removal
	const bytesPerKey = 48
	batchBytes := l.table.Shared.Limits.LoadBatchBytes
	given, stored := l.newHashPartitions(l.due*bytesPerKey), l.newHashPartitions(l.due*bytesPerKey)
	defer func() { err = errors.Join(err, given.close(), stored.close()) }()
	if err := l.spool.Each(batchBytes, func(rows [][]byte) error { return errors.Join(ctx.Err(), given.partition(l.encoder, rows, keyHash)) }); err != nil {
		return err
	}
	total, err := removal.partitionStoredKeys(ctx, stored)
	for i := 0; err == nil && i < len(given); i++ {
		err = errors.Join(ctx.Err(), removal.keepMissing(given[i], stored[i]))
	}
	if err == nil && 2*removal.due > total && !l.DeleteMost && !l.DryRun {
		return errs.Invalidf("the input lacks %d of the table's %d keys, which is more than half. To delete them, add --yes", removal.due, total)
	}
	return err
}

func (l *load) partitionStoredKeys(ctx context.Context, stored hashPartitions) (total int64, err error) {
	keys, err := l.matches(ctx, "", array.NewRecordBatch(arrow.NewSchema(nil, nil), nil, 1))
	if err != nil {
		return 0, err
	}
	if l.encoder, err = newEncoder(l.table.Version(), keys.Schema(), api.Delete); err != nil {
		keys.Release()
		return 0, err
	}
	l.encoder.divisible = true
	err = stream.Each(keys, func(batch arrow.RecordBatch) error {
		encoded, err := l.encoder.encode(0, batch)
		if err != nil {
			return err
		}
		defer encoded.Release()
		total += batch.NumRows()
		return stored.partition(l.encoder, encoded.Rows, wholeRow)
	})
	return total, err
}

func (l *load) keepMissing(given, stored *spool.Spool) error {
	batchBytes := l.table.Shared.Limits.LoadBatchBytes
	present := map[[16]byte]struct{}{}
	err := given.Each(batchBytes, func(hashes [][]byte) error {
		for _, hash := range hashes {
			present[[16]byte(hash)] = struct{}{}
		}
		return nil
	})
	if err != nil {
		return err
	}
	var key []byte
	return stored.Each(batchBytes, func(rows [][]byte) error {
		missing := slices.DeleteFunc(rows, func(r []byte) bool {
			key = l.encoder.Codec.AppendKey(key[:0], r)
			_, isPresent := present[xxh3.Hash128(key).Bytes()]
			return isPresent
		})
		l.due += int64(len(missing))
		if len(missing) == 0 {
			return nil
		}
		return l.spool.Add(row.Pack(missing))
	})
}
