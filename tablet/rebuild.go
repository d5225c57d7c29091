package tablet

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

// Seed is a tablet as a snapshot holds it: all that a KV has at the snapshot's offset.
type Seed struct {
	Tiered  ids.Offset
	Writers map[string]kv.LastWrite
	// Tombstones visits the tombstone records, oldest first.
	Tombstones func(ctx context.Context, visit func(TombstoneRecord) error) error
	// Rows visits the live rows. The slices are valid only during the visit.
	Rows func(ctx context.Context, visit func(rows [][]byte, rowIDs []ids.RowID) error) error
	// Release ends the use of the snapshot.
	Release func()
}

// TombstoneRecord says that Row became its key's tombstone at Time or, if
// Revived, the key was written again and the tombstone ended.
type TombstoneRecord struct {
	Row     []byte
	Time    time.Time
	Revived bool
}

// Rebuild replaces the KV with one made from the readable snapshot and the
// changelog after it. The new KV holds no trace of older row versions, and reads no
// older changelog. Reads go on throughout. Writes wait only for the last replay.
func (t *Tablet) Rebuild(ctx context.Context) error {
	t.maintenanceMu.Lock()
	defer t.maintenanceMu.Unlock()
	if err := t.removeUnused(); err != nil {
		return err
	}
	current := t.acquire()
	t.release(current)
	next, err := t.build(ctx, current.number+1)
	if err != nil {
		return err
	}
	// Each pass replays the writes that came during the one before, so that few are left once writes must wait.
	for pass := 0; pass < 3 && err == nil; pass++ {
		err = t.replayUpTo(ctx, next, t.Visible())
	}
	var replaced *generation
	if err == nil {
		err = t.withTurn(ctx, func() error {
			if err := t.replay(ctx, next); err != nil {
				return err
			} else if err := t.writeOrigin(next); err != nil {
				return err
			}
			replaced = t.install(next)
			return nil
		})
	}
	if err != nil {
		t.discard(next)
		return err
	}
	t.release(replaced)
	return nil
}

// build makes a generation at the readable snapshot's offset. It is durable, and complete once its origin is written.
func (t *Tablet) build(ctx context.Context, number int) (*generation, error) {
	seed := t.config.Seed()
	defer seed.Release()
	gen, err := t.openGeneration(number, origin{})
	if err != nil {
		return nil, errors.Join(err, t.removeGeneration(number))
	}
	// A live row's entry must replace any tombstone's, so it comes later.
	if err = t.seedTombstones(ctx, gen, seed); err == nil {
		err = t.seedRows(ctx, gen, seed)
	}
	if err == nil {
		update := gen.kv.NewUpdate()
		for writer, last := range seed.Writers {
			update.SetLastWrite(writer, last)
		}
		update.Commit(seed.Tiered)
		err = gen.kv.Flush()
	}
	if err != nil {
		t.discard(gen)
		return nil, err
	}
	gen.origin = origin{Floor: seed.Tiered, Rows: gen.rows.End()}
	return gen, nil
}

func (t *Tablet) seedTombstones(ctx context.Context, gen *generation, seed Seed) error {
	pending := entryList{codec: t.config.Codec()}
	commit := func() error {
		update := gen.kv.NewUpdate()
		pending.moveTo(update)
		update.Commit(0)
		return gen.kv.Ready()
	}
	err := seed.Tombstones(ctx, func(record TombstoneRecord) error {
		var entry kv.Entry
		if !record.Revived {
			entry.Tombstone = &kv.Tombstone{Row: slices.Clone(record.Row), Time: record.Time}
		}
		pending.add(record.Row, entry)
		if len(pending.entries) < row.BatchRows {
			return nil
		}
		return commit()
	})
	if err != nil || len(pending.entries) == 0 {
		return err
	}
	return commit()
}

// seedRows copies the snapshot's rows into the row store, and points the KV at the copies.
func (t *Tablet) seedRows(ctx context.Context, gen *generation, seed Seed) error {
	loader := gen.kv.NewLoader(t.config.Sort)
	defer loader.Close()
	codec := t.config.Codec()
	var key []byte
	var unsynced int64
	err := seed.Rows(ctx, func(rows [][]byte, rowIDs []ids.RowID) error {
		batch := changelog.Batch{Base: gen.rows.End(), Ops: make([]changelog.Op, len(rows)), Rows: rows}
		if err := gen.rows.Append(&batch); err != nil {
			return err
		}
		for i, ref := range batch.Refs() {
			key = codec.AppendKey(key[:0], codec.Upgrade(rows[i]))
			unsynced += int64(ref.Bytes)
			if err := loader.Add(key, kv.Entry{RowID: rowIDs[i], Ref: ref}); err != nil {
				return err
			}
		}
		if unsynced < t.config.SegmentBytes {
			return nil
		}
		unsynced = 0
		return gen.rows.Sync()
	})
	if err != nil {
		return err
	} else if unsynced == 0 {
		return loader.Finish()
	}
	synced := make(chan error, 1)
	go func() { synced <- gen.rows.Sync() }()
	return errors.Join(loader.Finish(), <-synced)
}
