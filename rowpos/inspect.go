package rowpos

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/tarn-db/tarn/internal/base/ids"
)

// PrintSST prints the payload of an SST for people. w keeps its own errors.
func PrintSST(w io.Writer, payload []byte) error {
	var sst SST
	file, ok := sst.parse(payload)
	if !ok {
		return errBadBlock
	}
	_, _ = fmt.Fprintf(w, "file %s: %d RowIds, and %d positions with none\n", file, sst.rows, sst.holes)
	for i, number := range sst.numbers {
		if err := printBlock(w, number, sst.blocks[i]); err != nil {
			return err
		}
	}
	return nil
}

// PrintIndexEntry prints one key of a RowPosIndex for people.
func PrintIndexEntry(w io.Writer, key, value []byte) error {
	be := binary.BigEndian
	switch {
	case len(key) == 17 && key[0] == blockPrefix:
		_, _ = fmt.Fprintf(w, "block %d of file %s\n", be.Uint64(key[1:]), ids.FileID(be.Uint64(key[9:])))
		return printBlock(w, be.Uint64(key[1:]), value)
	case len(key) == 9 && key[0] == filePrefix && len(value) >= 8:
		_, _ = fmt.Fprintf(w, "file %s: %d RowIds, %d blocks\n", ids.FileID(be.Uint64(key[1:])), be.Uint64(value), len(value)/8-1)
		return nil
	}
	return errBadBlock
}

// printBlock gives a line to each run of RowIds whose rows follow one another.
func printBlock(w io.Writer, number uint64, encoded []byte) error {
	var b block
	if err := b.load(encoded); err != nil {
		return err
	}
	var first, start, n uint64
	flush := func() {
		if n == 1 {
			_, _ = fmt.Fprintf(w, "  rowid %d at position %d\n", first, start)
		} else if n > 1 {
			_, _ = fmt.Fprintf(w, "  rowids %d-%d at positions %d-%d\n", first, first+n-1, start, start+n-1)
		}
	}
	b.each(number, func(id ids.RowID, at ids.Position) {
		if uint64(id) != first+n || uint64(at) != start+n {
			flush()
			first, start, n = uint64(id), uint64(at), 0
		}
		n++
	})
	flush()
	return nil
}
