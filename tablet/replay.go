package tablet

import (
	"context"
	"math"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/radix"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

// replay brings a KV up to the changelog's end. No write may be running.
func (t *Tablet) replay(ctx context.Context, s *state) error {
	applied, err := s.kv.Applied()
	if err == nil {
		err = t.checkReached(applied)
	}
	if err != nil {
		return err
	}
	return t.replayRange(ctx, s, applied, math.MaxUint64)
}

func (t *Tablet) replayRange(ctx context.Context, s *state, from, to ids.Offset) error {
	return t.log.Scan(ctx, from, to, changelog.WithImages, func(b *changelog.Batch) error {
		t.replayBatch(s, b)
		return nil
	})
}

// replayBatch needs no merge engine and no lookup: the records say what happened.
func (t *Tablet) replayBatch(s *state, b *changelog.Batch) {
	codec := t.config.Codec()
	keys, entries := radix.MakeKeys(len(b.Ops)), make([]kv.Entry, 0, len(b.Ops))
	rows, refs, images := b.Rows, b.Refs(), b.Images
	for i, op := range b.Ops {
		var r []byte
		var entry kv.Entry
		if op.Retracts() {
			r, images = images[0], images[1:]
		} else {
			r, entry = rows[0], kv.Entry{RowID: ids.RowID(b.Base) + ids.RowID(i), Ref: refs[0]}
			rows, refs = rows[1:], refs[1:]
		}
		if op != changelog.UpdateBefore {
			addKey(&keys, codec, codec.Upgrade(r))
			entries = append(entries, entry)
		}
	}
	for _, r := range b.Tombstones {
		if t.expired(b.Time) {
			break
		}
		addKey(&keys, codec, codec.Upgrade(r))
		entries = append(entries, kv.Entry{Tombstone: &kv.Tombstone{Row: r, Time: b.Time}})
	}
	update := s.kv.NewUpdate()
	if b.Emptied {
		update.Clear()
	}
	for _, item := range keys.Order() {
		update.Set(keys.At(item.Index), entries[item.Index])
	}
	if b.Writer != "" {
		update.SetLastWrite(b.Writer, kv.LastWriteOf(b))
	}
	update.Commit(b.End())
	_ = s.kv.Ready() // A full disk must not keep a table from opening. Writes are refused instead.
}
