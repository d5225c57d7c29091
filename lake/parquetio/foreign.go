package parquetio

import (
	"io"
	"slices"

	"github.com/parquet-go/parquet-go/format"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// mostForeignGroupBytes bounds the memory of a Read, which fetches its chunks whole.
const mostForeignGroupBytes = 64 << 20

// OpenFlat opens a file that is no table's, if it has exactly these columns, none
// of them nested, in row groups of moderate size. Else it returns nil. The columns
// match by place, and must have the ids 1, 2 and so on.
func OpenFlat(r io.ReaderAt, size int64, fields []schema.Field) *File {
	f, err := openAny(r, size)
	if err != nil || len(f.root.children) != len(fields) {
		return nil
	}
	for i, n := range f.root.children {
		if fields[i].Type.Nested() || !n.fits(fields[i].Type) {
			return nil
		}
		f.root.byID[fields[i].ID] = n
	}
	for _, group := range f.footer.RowGroups {
		room := int64(mostForeignGroupBytes)
		for i, n := range f.leaves {
			c := &group.Columns[i].Chunk
			oldLevels := n.def > 0 && slices.Contains(c.Encodings, format.BitPacked) && !slices.Contains(c.Encodings, format.RLE)
			if room -= max(c.CompressedBytes, c.RawBytes/4); room < 0 || oldLevels {
				return nil
			}
		}
	}
	return f
}
