package tablet

import (
	"context"
	"math"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/radix"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

// replay brings a KV up to the changelog's end. No write may be running.
func (t *Tablet) replay(ctx context.Context, gen *generation) error {
	applied, err := gen.kv.Applied()
	if err == nil {
		err = t.checkReached(applied)
	}
	if err != nil {
		return err
	}
	return t.replayUpTo(ctx, gen, math.MaxUint64)
}

// replayUpTo applies the batches that the KV lacks and that start before end.
func (t *Tablet) replayUpTo(ctx context.Context, gen *generation, end ids.Offset) error {
	applied, err := gen.kv.Applied()
	if err != nil {
		return err
	}
	return t.log.Scan(ctx, applied, end, changelog.WithImages, func(b *changelog.Batch) error {
		t.replayBatch(gen, b)
		return nil
	})
}

// replayBatch needs no merge engine and no lookup: the records say what happened.
func (t *Tablet) replayBatch(gen *generation, b *changelog.Batch) {
	changed := entryList{codec: t.config.Codec(), keys: radix.MakeKeys(len(b.Ops)), entries: make([]kv.Entry, 0, len(b.Ops))}
	refs := b.Refs()
	made, retracted := 0, 0
	for i, op := range b.Ops {
		switch op {
		case changelog.UpdateBefore: // The +U that follows replaces the key's entry.
			retracted++
		case changelog.Delete:
			changed.add(b.Images[retracted], kv.Entry{})
			retracted++
		default:
			changed.add(b.Rows[made], kv.Entry{RowID: ids.RowID(b.Base) + ids.RowID(i), Ref: refs[made]})
			made++
		}
	}
	for _, r := range b.Tombstones {
		if !t.tombstoneExpired(b.Time) {
			changed.add(r, kv.Entry{Tombstone: &kv.Tombstone{Row: r, Time: b.Time}})
		}
	}
	update := gen.kv.NewUpdate()
	if b.Emptied {
		update.Clear()
	}
	changed.moveTo(update)
	if b.Writer != "" {
		update.SetLastWrite(b.Writer, kv.LastWriteOf(b))
	}
	update.Commit(b.End())
	_ = gen.kv.Ready() // A full disk must not keep a table from opening. Writes are refused instead.
}

// entryList collects KV entries in any order. Of two for one key, the later wins.
type entryList struct {
	codec   *row.Codec
	keys    radix.Keys
	entries []kv.Entry
}

// add gives the key of row r an entry.
func (l *entryList) add(r []byte, e kv.Entry) {
	l.keys.Data = l.codec.AppendKey(l.keys.Data, l.codec.Upgrade(r))
	l.keys.End()
	l.entries = append(l.entries, e)
}

// moveTo sets the entries in key order, and empties the list.
func (l *entryList) moveTo(update *kv.Update) {
	for _, item := range l.keys.Order() {
		update.Set(l.keys.At(item.Index), l.entries[item.Index])
	}
	*l = entryList{codec: l.codec}
}
