package rowpos

import (
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"math"
	"path"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/radix"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/store"
)

var sstFormat = checksummed.Format{Kind: "rowpos", Version: 1}

// Store is the folder beside the lake table that holds one SST for each data file.
type Store struct {
	Store store.Store
	Dir   string
}

// Key returns the store key of a file's SST.
func (s Store) Key(file ids.FileID) string { return path.Join(s.Dir, file.String()+".sst") }

// NoRowID stands for the RowId of a row that was already masked when Tarn adopted its file.
const NoRowID = ids.RowID(math.MaxUint64)

// Write stores the SST of a file whose row at position i has rowIDs[i].
func (s Store) Write(ctx context.Context, file ids.FileID, rowIDs []ids.RowID) error {
	rows := make([]radix.Item, 0, len(rowIDs))
	for position, id := range rowIDs {
		if id != NoRowID {
			rows = append(rows, radix.Item{Key: uint64(id), Index: position})
		}
	}
	radix.Sort(rows)
	sst := &SST{rows: len(rows)}
	for len(rows) > 0 {
		number, n := rows[0].Key>>blockShift, 1
		for n < len(rows) && rows[n].Key>>blockShift == number {
			n++
		}
		entry, err := appendBlock(nil, rows[:n])
		if err != nil {
			return err
		}
		sst.numbers, sst.blocks = append(sst.numbers, number), append(sst.blocks, entry)
		rows = rows[n:]
	}
	return s.Restore(ctx, file, sst, int64(len(rowIDs)))
}

// Restore stores an SST, such as one from Index.SST, for a file of this many rows.
func (s Store) Restore(ctx context.Context, file ids.FileID, sst *SST, fileRows int64) error {
	be := binary.BigEndian
	holes := int(fileRows) - sst.rows
	payload := be.AppendUint32(be.AppendUint32(be.AppendUint64(nil, uint64(file)), uint32(holes)), uint32(sst.rows))
	for i, number := range sst.numbers {
		payload = row.AppendPrefixed(payload, append(be.AppendUint64(nil, number), sst.blocks[i]...))
	}
	return s.Store.Put(ctx, s.Key(file), sstFormat.Encode(payload))
}

// SST is the map of one data file, as a table of blocks sorted by number.
type SST struct {
	location string
	// rows counts the RowIds, and holes the positions that have none.
	rows, holes int
	numbers     []uint64
	blocks      [][]byte
}

// Read fetches and checks a file's SST.
func (s Store) Read(ctx context.Context, file ids.FileID) (*SST, error) {
	location := s.Store.Location(s.Key(file))
	payload, err := sstFormat.Read(ctx, s.Store, s.Key(file))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errs.Corruptf("the RowPos SST %s is missing", location)
	} else if err != nil {
		return nil, err
	}
	sst := &SST{location: location}
	if named, ok := sst.parse(payload); !ok || named != file {
		return nil, sst.damaged()
	}
	return sst, nil
}

// parse fills the SST in, and returns the file that the payload names.
func (s *SST) parse(payload []byte) (_ ids.FileID, ok bool) {
	const headerBytes = 16
	if len(payload) < headerBytes {
		return 0, false
	}
	be := binary.BigEndian
	s.holes, s.rows = int(be.Uint32(payload[8:])), int(be.Uint32(payload[12:]))
	entries, ok := row.SplitPrefixed(nil, payload[headerBytes:])
	if !ok || s.rows > len(entries)<<blockShift {
		return 0, false
	}
	for _, entry := range entries {
		if len(entry) < 8 {
			return 0, false
		}
		s.numbers, s.blocks = append(s.numbers, be.Uint64(entry)), append(s.blocks, entry[8:])
	}
	return ids.FileID(be.Uint64(payload)), true
}

func (s *SST) damaged() error { return errs.Corruptf("the RowPos SST %s is damaged", s.location) }

// Count returns how many SSTs are stored.
func (s Store) Count(ctx context.Context) (int, error) {
	entries, err := s.Store.List(ctx, s.Dir)
	return len(entries), err
}

// RowIDs reads the map backwards: it returns the RowId at each position of a file of this many rows.
func (s *SST) RowIDs(fileRows int64) ([]ids.RowID, error) {
	if int64(s.rows+s.holes) != fileRows {
		return nil, s.damaged()
	}
	rowIDs, filled := slices.Repeat([]ids.RowID{NoRowID}, int(fileRows)), 0
	var b block
	for i, number := range s.numbers {
		if b.load(s.blocks[i]) != nil {
			return nil, s.damaged()
		}
		b.each(number, func(id ids.RowID, at ids.Position) {
			if int(at) < len(rowIDs) && rowIDs[at] == NoRowID {
				rowIDs[at] = id
				filled++
			}
		})
	}
	if filled != s.rows {
		return nil, s.damaged()
	}
	return rowIDs, nil
}

// Locate returns the positions of those sorted RowIds that the file holds, or nil if none.
func (s *SST) Locate(sorted []ids.RowID) (*roaring.Bitmap, error) {
	var positions []ids.Position
	var b block
	for i, number := range s.numbers {
		first, _ := slices.BinarySearch(sorted, ids.RowID(number<<blockShift))
		if first == len(sorted) || blockOf(sorted[first]) != number {
			continue
		}
		if b.load(s.blocks[i]) != nil {
			return nil, s.damaged()
		}
		wanted, _ := nextBlock(sorted[first:])
		positions = b.appendPositions(positions, wanted)
	}
	if len(positions) == 0 {
		return nil, nil
	}
	return bitmapOf(positions), nil
}
