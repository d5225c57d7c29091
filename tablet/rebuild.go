package tablet

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/radix"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

// Seed is a tablet as a snapshot holds it: all that a KV has at the snapshot's offset.
type Seed struct {
	Tiered  ids.Offset
	Writers map[string]kv.LastWrite
	// Tombstones visits what became of tombstones, oldest first.
	Tombstones func(ctx context.Context, visit func(Burial) error) error
	// Rows visits the live rows. The slices are valid only during the visit.
	Rows func(ctx context.Context, visit func(rows [][]byte, rowIDs []ids.RowID) error) error
	// Release ends the use of the snapshot.
	Release func()
}

// Burial says that Row became its key's tombstone, or, if Revived, stopped being that.
type Burial struct {
	Row     []byte
	Time    time.Time
	Revived bool
}

// Rebuild replaces the KV with one made from the readable snapshot and the
// changelog after it. That one holds no trace of older row versions, and reads no
// older changelog. Reads go on throughout, and writes until the last moment.
func (t *Tablet) Rebuild(ctx context.Context) error {
	t.tending.Lock()
	defer t.tending.Unlock()
	if err := t.removeUnused(); err != nil {
		return err
	}
	current := t.acquire()
	t.release(current)
	next, err := t.build(ctx, current.generation+1)
	if err != nil {
		return err
	}
	var replaced *state
	if err = t.catchUpWithWrites(ctx, next); err == nil {
		err = t.withTurn(func() error {
			err := t.replay(ctx, next)
			if err == nil {
				err = t.writeOrigin(next)
			}
			if err == nil {
				replaced = t.install(next)
			}
			return err
		})
	}
	if err != nil {
		t.discard(next)
		return err
	}
	t.release(replaced)
	return nil
}

// catchUpWithWrites replays what is visible, so that little is left to replay while writes wait.
func (t *Tablet) catchUpWithWrites(ctx context.Context, s *state) error {
	for range 3 {
		applied, err := s.kv.Applied()
		if err == nil {
			err = t.replayRange(ctx, s, applied, t.Visible())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// build makes a generation at the readable snapshot's offset. It is durable but for its origin.
func (t *Tablet) build(ctx context.Context, generation int) (*state, error) {
	seed := t.config.Seed()
	defer seed.Release()
	s, err := t.openState(generation, origin{})
	if err != nil {
		return nil, errors.Join(err, t.removeGeneration(generation))
	}
	// A live row's entry must replace any tombstone's, so it comes later.
	if err = t.seedTombstones(ctx, s, seed); err == nil {
		err = t.seedRows(ctx, s, seed)
	}
	if err == nil {
		update := s.kv.NewUpdate()
		for writer, last := range seed.Writers {
			update.SetLastWrite(writer, last)
		}
		update.Commit(seed.Tiered)
		err = s.kv.Flush()
	}
	if err != nil {
		t.discard(s)
		return nil, err
	}
	s.origin = origin{Floor: seed.Tiered, Rows: s.rows.End()}
	return s, nil
}

func (t *Tablet) seedTombstones(ctx context.Context, s *state, seed Seed) error {
	codec := t.config.Codec()
	var keys radix.Keys
	var entries []kv.Entry
	commit := func() error {
		update := s.kv.NewUpdate()
		for _, item := range keys.Order() {
			update.Set(keys.At(item.Index), entries[item.Index])
		}
		keys, entries = radix.Keys{}, nil
		update.Commit(0)
		return s.kv.Ready()
	}
	err := seed.Tombstones(ctx, func(b Burial) error {
		addKey(&keys, codec, codec.Upgrade(b.Row))
		if entries = append(entries, kv.Entry{}); !b.Revived {
			entries[len(entries)-1].Tombstone = &kv.Tombstone{Row: slices.Clone(b.Row), Time: b.Time}
		}
		if len(entries) < row.BatchRows {
			return nil
		}
		return commit()
	})
	if err != nil || len(entries) == 0 {
		return err
	}
	return commit()
}

func (t *Tablet) seedRows(ctx context.Context, s *state, seed Seed) error {
	loader := s.kv.NewLoader(t.config.Sort)
	defer loader.Close()
	codec := t.config.Codec()
	var key []byte
	var unsynced int64
	err := seed.Rows(ctx, func(rows [][]byte, rowIDs []ids.RowID) error {
		batch := changelog.Batch{Base: s.rows.End(), Ops: make([]changelog.Op, len(rows)), Rows: rows}
		if err := s.rows.Append(&batch); err != nil {
			return err
		}
		for i, ref := range batch.Refs() {
			key, unsynced = codec.AppendKey(key[:0], codec.Upgrade(rows[i])), unsynced+int64(ref.Bytes)
			if err := loader.Add(key, kv.Entry{RowID: rowIDs[i], Ref: ref}); err != nil {
				return err
			}
		}
		if unsynced < t.config.SegmentBytes {
			return nil
		}
		unsynced = 0
		return s.rows.Sync()
	})
	if err != nil {
		return err
	}
	synced := make(chan error, 1)
	go func() {
		if unsynced == 0 {
			synced <- nil
		} else {
			synced <- s.rows.Sync()
		}
	}()
	return errors.Join(loader.Finish(), <-synced)
}
