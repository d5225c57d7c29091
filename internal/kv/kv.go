package kv

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tarn-db/tarn/internal/ids"
	"github.com/tarn-db/tarn/internal/localdb"
)

// The first byte of a key says what it holds. Rows sort last, so that keys
// which only ever ascend never overlap the rest.
const (
	// appliedPrefix, alone, holds the changelog offset that the KV has reached.
	appliedPrefix = 'a'
	// writerPrefix and a writer's id hold its last sequence number.
	writerPrefix = 'b'
	// RowPrefix and a primary key hold an Entry. Callers put it before every such key.
	RowPrefix = 'r'
)

// KV holds only what the changelog has synced. It is safe for concurrent use.
type KV struct{ db *localdb.DB }

// Open opens or creates the KV in dir.
func Open(config localdb.Config, dir string) (*KV, error) {
	db, err := localdb.Open(config, dir)
	if err != nil {
		return nil, err
	}
	return &KV{db}, nil
}

// Close flushes and closes the KV.
func (k *KV) Close() error { return k.db.Close() }

// Applied returns the offset from which the changelog must be replayed.
func (k *KV) Applied() (ids.Offset, error) {
	offset, err := k.number([]byte{appliedPrefix})
	return ids.Offset(offset), err
}

// Sequence returns a writer's last sequence number, or 0.
func (k *KV) Sequence(writer string) (uint64, error) { return k.number(writerKey(writer)) }

func writerKey(writer string) []byte { return append([]byte{writerPrefix}, writer...) }

func (k *KV) number(key []byte) (n uint64, err error) {
	err = k.read(key, func(value []byte) error {
		if len(value) < 8 {
			return errBadEntry
		}
		n = binary.BigEndian.Uint64(value)
		return nil
	})
	return n, err
}

// read calls use with the key's value, if it has one.
func (k *KV) read(key []byte, use func(value []byte) error) error {
	value, closer, err := k.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil
	} else if err == nil {
		err = errors.Join(use(value), closer.Close())
	}
	return k.db.Explain(err)
}

// Find returns the entries of sorted keys, all as of one moment.
func (k *KV) Find(sorted [][]byte) (entries []Entry, err error) {
	entries = make([]Entry, len(sorted))
	if len(sorted) == 1 {
		return entries, k.read(sorted[0], func(value []byte) (err error) {
			entries[0], err = parseEntry(value)
			return err
		})
	}
	iter, err := k.db.NewIter(nil)
	if err != nil {
		return nil, k.db.Explain(err)
	}
	defer func() { err = k.db.Explain(errors.Join(err, iter.Close())) }()
	for i, key := range sorted {
		// The iterator rests on the first entry at or after the previous key,
		// so a key before that entry is absent.
		if (i == 0 || bytes.Compare(iter.Key(), key) < 0) && !iter.SeekGE(key) {
			break
		}
		if bytes.Equal(iter.Key(), key) {
			if entries[i], err = parseEntry(iter.Value()); err != nil {
				return nil, err
			}
		}
	}
	return entries, nil
}

// Update is changes that the KV takes all at once, the last for a key winning.
type Update struct {
	kv      *KV
	batch   *pebble.Batch
	scratch []byte
	err     error
}

// NewUpdate starts an update. The caller must Close it.
func (k *KV) NewUpdate() *Update { return &Update{kv: k, batch: k.db.NewBatch()} }

func (u *Update) keep(err error) {
	if u.err == nil {
		u.err = err
	}
}

// Set gives a key its entry. It is fastest in key order.
func (u *Update) Set(key []byte, e Entry) {
	if e == (Entry{}) {
		u.keep(u.batch.Delete(key, nil))
		return
	}
	u.scratch = e.appendTo(u.scratch[:0])
	u.keep(u.batch.Set(key, u.scratch, nil))
}

// Clear removes every key's entry.
func (u *Update) Clear() { u.keep(u.batch.DeleteRange([]byte{RowPrefix}, []byte{RowPrefix + 1}, nil)) }

// SetSequence records a writer's last sequence number.
func (u *Update) SetSequence(writer string, sequence uint64) {
	u.keep(u.batch.Set(writerKey(writer), binary.BigEndian.AppendUint64(nil, sequence), nil))
}

// Commit applies the update, which brings the KV up to offset.
func (u *Update) Commit(offset ids.Offset) error {
	u.keep(u.batch.Set([]byte{appliedPrefix}, binary.BigEndian.AppendUint64(nil, uint64(offset)), nil))
	if u.err == nil {
		u.err = u.batch.Commit(pebble.NoSync)
	}
	return u.kv.db.Explain(u.err)
}

// Close releases the update.
func (u *Update) Close() { _ = u.batch.Close() }
