package engine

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

// shares deals items out by a hash of their key, so that only one share's keys need be in memory at a time.
type shares []*spool.Spool

// newShares returns enough shares for work that would take this much memory at once.
func (t *Table) newShares(bytes int64) shares {
	const mostShares = 512
	config := t.engine.config
	s := make(shares, min(bytes/int64(config.Limits.SpoolBytes)+1, mostShares))
	for i := range s {
		s[i] = spool.New(config.TempDir, config.Limits.SpoolBytes/4/len(s))
	}
	return s
}

// deal puts item(r), for each of e's rows, in the share of its key.
func (s shares) deal(e *encoder, rows [][]byte, item func(r []byte, key xxh3.Uint128) []byte) (err error) {
	dealt := make([][][]byte, len(s))
	var key []byte
	for _, r := range rows {
		key = e.Codec.AppendKey(key[:0], r)
		hash := xxh3.Hash128(key)
		share := &dealt[hash.Lo%uint64(len(s))]
		*share = append(*share, item(r, hash))
	}
	for i, items := range dealt {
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

func (s shares) close() (err error) {
	for _, share := range s {
		err = errors.Join(err, share.Close())
	}
	return err
}

// findMissing fills removal with a delete for each stored row whose key the input lacks.
// A row that is written before its delete is applied stays.
func (l *load) findMissing(ctx context.Context, removal *load) (err error) {
	const bytesPerKey = 48
	t, batchBytes := l.table, l.table.engine.config.Limits.LoadBatchBytes
	given, stored := t.newShares(l.due*bytesPerKey), t.newShares(l.due*bytesPerKey)
	defer func() { err = errors.Join(err, given.close(), stored.close()) }()
	if err := l.spool.Each(batchBytes, func(rows [][]byte) error { return errors.Join(ctx.Err(), given.deal(l.encoder, rows, keyHash)) }); err != nil {
		return err
	}
	total, err := removal.dealStoredKeys(ctx, stored)
	for i := 0; err == nil && i < len(given); i++ {
		err = errors.Join(ctx.Err(), removal.keepMissing(given[i], stored[i]))
	}
	if err == nil && 2*removal.due > total && !l.DeleteMost && !l.DryRun {
		return errs.Invalidf("the input lacks %d of the table's %d keys, which is more than half. To delete them, add --yes", removal.due, total)
	}
	return err
}

func (l *load) dealStoredKeys(ctx context.Context, stored shares) (total int64, err error) {
	keys, err := l.table.matches(ctx, "", array.NewRecordBatch(arrow.NewSchema(nil, nil), nil, 1))
	if err != nil {
		return 0, err
	}
	if l.encoder, err = newEncoder(l.table.version.Load(), keys.Schema(), api.Delete); err != nil {
		keys.Release()
		return 0, err
	}
	l.encoder.divisible = true
	err = stream.Each(keys, func(batch arrow.RecordBatch) error {
		encoded, err := l.encoder.encode(batch)
		if err != nil {
			return err
		}
		defer encoded.Release()
		total += batch.NumRows()
		return stored.deal(l.encoder, encoded.Rows, wholeRow)
	})
	return total, err
}

func (l *load) keepMissing(given, stored *spool.Spool) error {
	batchBytes := l.table.engine.config.Limits.LoadBatchBytes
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
		if l.due += int64(len(missing)); len(missing) == 0 {
			return nil
		}
		return l.spool.Add(row.Pack(missing))
	})
}
