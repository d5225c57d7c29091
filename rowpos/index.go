package rowpos

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/localdb"
)

// The index has two kinds of key:
//
//	'b' block file → the file's entry for that block, as in its SST
//	'f' file       → its row count and block numbers
//
// A file's keys come and go in one batch, so a file is indexed whole or not at all.
const (
	blockPrefix = 'b'
	filePrefix  = 'f'
)

func blockKey(number uint64, file ids.FileID) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{blockPrefix}, number), uint64(file))
}

func fileKey(file ids.FileID) []byte {
	return binary.BigEndian.AppendUint64([]byte{filePrefix}, uint64(file))
}

// Index is one tablet's RowPosIndex: a local copy of its files' SSTs, ordered by RowId.
// It is never synced, since Load fetches what a crash has lost. It is not safe for concurrent use.
type Index struct {
	db *localdb.DB
	// rows has the row count of each indexed file.
	rows map[ids.FileID]int64
}

// OpenIndex opens or creates the index in dir.
func OpenIndex(config localdb.Config, dir string) (*Index, error) {
	db, err := localdb.Open(config, dir)
	if err != nil {
		return nil, err
	}
	x := &Index{db: db, rows: map[ids.FileID]int64{}}
	iter, err := db.NewIter(&pebble.IterOptions{LowerBound: []byte{filePrefix}})
	if err == nil {
		for iter.First(); iter.Valid(); iter.Next() {
			x.rows[ids.FileID(binary.BigEndian.Uint64(iter.Key()[1:]))] = int64(binary.BigEndian.Uint64(iter.Value()))
		}
		err = iter.Close()
	}
	if err != nil {
		return nil, errors.Join(db.Explain(err), db.Close())
	}
	return x, nil
}

// Close closes the index.
func (x *Index) Close() error { return x.db.Close() }

// Entries returns how many RowIds the index holds.
func (x *Index) Entries() int64 {
	var total int64
	for _, rows := range x.rows {
		total += rows
	}
	return total
}

// Load fetches, checks and indexes the SSTs of the files that the index lacks.
// Locate ignores them until it is given a snapshot that has them.
func (x *Index) Load(ctx context.Context, ssts Store, files []ids.FileID) error {
	for _, file := range files {
		if _, loaded := x.rows[file]; loaded {
			continue
		}
		sst, err := ssts.Read(ctx, file)
		if err != nil {
			return err
		}
		batch := x.db.NewBatch()
		record := binary.BigEndian.AppendUint64(nil, uint64(sst.rows))
		for i, number := range sst.numbers {
			err = errors.Join(err, batch.Set(blockKey(number, file), sst.blocks[i], nil))
			record = binary.BigEndian.AppendUint64(record, number)
		}
		if err := x.commit(batch, errors.Join(err, batch.Set(fileKey(file), record, nil))); err != nil {
			return err
		}
		x.rows[file] = int64(sst.rows)
	}
	return nil
}

func (x *Index) commit(batch *pebble.Batch, err error) error {
	if err == nil {
		err = batch.Commit(pebble.NoSync)
	}
	return x.db.Explain(errors.Join(err, batch.Close()))
}

// Clean removes the entries of every file but those in keep (R11). An entry's
// key names its file, so no other file's entry for the same RowId is touched.
func (x *Index) Clean(keep map[ids.FileID]bool) error {
	for file := range x.rows {
		if keep[file] {
			continue
		}
		record, closer, err := x.db.Get(fileKey(file))
		if err != nil {
			return x.db.Explain(err)
		}
		batch := x.db.NewBatch()
		for numbers := record[8:]; len(numbers) > 0; numbers = numbers[8:] {
			err = errors.Join(err, batch.Delete(blockKey(binary.BigEndian.Uint64(numbers), file), nil))
		}
		if err := x.commit(batch, errors.Join(err, closer.Close(), batch.Delete(fileKey(file), nil))); err != nil {
			return err
		}
		delete(x.rows, file)
	}
	return nil
}

// SST returns a file's map as the index has it. It is fs.ErrNotExist if the index lacks the file.
func (x *Index) SST(file ids.FileID) (*SST, error) {
	rows, loaded := x.rows[file]
	if !loaded {
		return nil, fs.ErrNotExist
	}
	record, err := x.get(fileKey(file))
	sst := &SST{rows: int(rows)}
	for at := 8; at+8 <= len(record) && err == nil; at += 8 {
		number := binary.BigEndian.Uint64(record[at:])
		var entry []byte
		entry, err = x.get(blockKey(number, file))
		sst.numbers, sst.blocks = append(sst.numbers, number), append(sst.blocks, entry)
	}
	return sst, err
}

func (x *Index) get(key []byte) ([]byte, error) {
	value, closer, err := x.db.Get(key)
	if errors.Is(err, pebble.ErrNotFound) {
		err = errs.Corruptf("an entry is missing")
	}
	if err != nil {
		return nil, x.db.Explain(err)
	}
	return bytes.Clone(value), closer.Close()
}

// Check compares what the index has of a file, if anything, with the file's SST.
func (x *Index) Check(file ids.FileID, sst *SST) error {
	indexed, err := x.SST(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil && (!slices.Equal(indexed.numbers, sst.numbers) || !slices.EqualFunc(indexed.blocks, sst.blocks, bytes.Equal)) {
		return x.db.Explain(errs.Corruptf("it differs from %s", sst.location))
	}
	return err
}

// Locate finds sorted RowIds in the files of one snapshot. A RowId that a
// rewrite left in two files is masked in both. One that is in none would leave
// a stale row unmasked, so it is an error.
func (x *Index) Locate(sorted []ids.RowID, snapshot map[ids.FileID]bool) (_ dv.LakeDV, err error) {
	iter, err := x.db.NewIter(nil)
	if err != nil {
		return nil, x.db.Explain(err)
	}
	defer func() { err = x.db.Explain(errors.Join(err, iter.Close())) }()
	positions := map[ids.FileID][]ids.Position{}
	var b block
	for len(sorted) > 0 {
		var wanted []ids.RowID
		wanted, sorted = nextBlock(sorted)
		prefix, found := blockKey(blockOf(wanted[0]), 0)[:9], 0
		for iter.SeekGE(prefix); iter.Valid() && bytes.HasPrefix(iter.Key(), prefix); iter.Next() {
			file := ids.FileID(binary.BigEndian.Uint64(iter.Key()[len(prefix):]))
			if !snapshot[file] {
				continue
			}
			if err := b.load(iter.Value()); err != nil {
				return nil, errs.Corruptf("file %s: %w", file, err)
			}
			before := len(positions[file])
			positions[file] = b.appendPositions(positions[file], wanted)
			found += len(positions[file]) - before
		}
		if err := iter.Error(); err != nil {
			return nil, err
		} else if found < len(wanted) {
			return nil, errs.Corruptf("no file holds %d of the RowIds from %d to %d", len(wanted)-found, wanted[0], wanted[len(wanted)-1])
		}
	}
	located := dv.LakeDV{}
	for file, list := range positions {
		if len(list) > 0 {
			located[file] = bitmapOf(list)
		}
	}
	return located, nil
}
