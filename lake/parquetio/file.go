package parquetio

import (
	"io"
	"math"
	"slices"

	"github.com/parquet-go/parquet-go/format"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake/parquetio/chunk"
	"github.com/tarn-db/tarn/lake/parquetio/wire"
)

// RowGroup is a run of a file's rows that can be read alone.
type RowGroup struct{ FirstRow, Rows int64 }

// File is an open Parquet file. It is safe for concurrent use.
type File struct {
	tree
	r      io.ReaderAt
	footer wire.Footer
	groups []RowGroup
	// checksummed means that Tarn wrote the file, and that its footer passed a checksum.
	checksummed bool
}

// Open reads a file's footer.
func Open(r io.ReaderAt, size int64) (*File, error) { return OpenNamed(r, size, nil) }

// OpenNamed is Open for a file whose columns, if they have no ids, take those of the same names in names.
func OpenNamed(r io.ReaderAt, size int64, names *schema.Schema) (*File, error) {
	f, err := openAny(r, size)
	if err == nil && len(f.root.byID) == 0 && names != nil {
		f.root.giveIDs(schema.Type{Kind: schema.Struct, Fields: names.Fields})
	}
	if err == nil && len(f.root.byID) == 0 {
		return nil, errs.Corruptf("the Parquet file's columns have no field ids")
	}
	return f, err
}

func openAny(r io.ReaderAt, size int64) (*File, error) {
	f := &File{r: r}
	var err error
	if f.footer, f.checksummed, err = readFooter(r, size); err != nil {
		return nil, err
	}
	if f.tree, err = parseTree(f.footer.Schema); err != nil {
		return nil, err
	}
	rows := int64(0)
	for i := range f.footer.RowGroups {
		group := &f.footer.RowGroups[i]
		if !f.plausible(group, size) || group.Rows > math.MaxUint32-rows {
			return nil, errs.Corruptf("the Parquet footer's row group %d is malformed", i)
		}
		f.groups = append(f.groups, RowGroup{FirstRow: rows, Rows: group.Rows})
		rows += group.Rows
	}
	if rows != f.footer.Rows {
		return nil, errs.Corruptf("the Parquet footer counts %d rows, and its row groups %d", f.footer.Rows, rows)
	}
	return f, nil
}

func (f *File) plausible(group *wire.RowGroup, size int64) bool {
	if group.Rows < 0 || len(group.Columns) != len(f.leaves) {
		return false
	}
	for i, leaf := range f.leaves {
		c := &group.Columns[i].Chunk
		if c.Physical != leaf.Type.V || c.Start() < 0 || c.CompressedBytes < 0 || c.CompressedBytes > size-c.Start() ||
			c.Entries < group.Rows || leaf.rep == 0 && c.Entries != group.Rows {
			return false
		}
	}
	return true
}

// RowGroups lists the row groups in file order. The caller must not change the list.
func (f *File) RowGroups() []RowGroup { return f.groups }

// Has reports whether the file has a top-level column with this field id.
func (f *File) Has(id int) bool { return f.root.byID[id] != nil }

// WorkingBytes estimates what a Read of all columns holds beside its batch, in a file that Tarn wrote.
func (f *File) WorkingBytes() (most int64) {
	for _, group := range f.footer.RowGroups {
		var size int64
		for i := range group.Columns {
			c := &group.Columns[i].Chunk
			size += c.CompressedBytes + chunk.PageBytes(c)
		}
		most = max(most, size)
	}
	return most
}

func (f *File) chunk(group int, leaf *node) *wire.Chunk {
	return &f.footer.RowGroups[group].Columns[leaf.leaf].Chunk
}

// Stats bounds a top-level column's values in a row group. It says nothing of a
// nested column that the file has.
func (f *File) Stats(group int, field schema.Field) schema.Stats {
	n, rows := f.root.byID[field.ID], f.groups[group].Rows
	if n == nil {
		return schema.ConstantStats(field.DefaultValue(), rows)
	}
	if field.Type.Nested() || !n.fits(field.Type) {
		return schema.Stats{}
	}
	stored := f.chunk(group, n).Statistics
	stats := schema.Stats{Values: rows, Nulls: stored.Nulls.V, Counted: stored.Nulls.Valid || n.def == 0}
	if orders := f.footer.ColumnOrders; n.leaf < len(orders) && (orders[n.leaf].ByType.Valid || field.Type.Floating()) {
		column := n.column(field.Type)
		lower, upper := storedBounds(f.chunk(group, n))
		// Old writers let a NaN spoil either bound, so each needs the other.
		if lowest, highest := column.Bound(lower), column.Bound(upper); lowest != nil && highest != nil {
			stats.Min, stats.Max = lowest, highest
		}
	}
	// Tarn gives bounds only to a chunk without NaNs.
	stats.NaNsCounted = !field.Type.Floating() || f.checksummed && stats.Min != nil || stats.Counted && stats.Nulls == rows
	return stats
}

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
