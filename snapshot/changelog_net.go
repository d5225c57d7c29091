package snapshot

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/extsort"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// role is what one version of a row is to a commit.
type role byte

const (
	// replaced is in Tarn's last snapshot, and not in the commit. committed is new in the commit.
	replaced role = iota
	committed
	// takenOutside is in Tarn's last snapshot, and not in the head. addedOutside is the reverse.
	takenOutside
	addedOutside
	// announced was made, and withdrawn retracted, by a record of another engine's changelog.
	announced
	withdrawn
	roles
)

// version is a row in one role. order is the place of its record in other engines' changelogs, from 1.
type version struct {
	role  role
	order uint64
	row   []byte
}

func (v version) appendTo(dst []byte) []byte {
	return append(binary.AppendUvarint(append(dst, byte(v.role)), v.order), v.row...)
}

func parseVersion(src []byte) version {
	order, n := binary.Uvarint(src[1:])
	return version{role(src[0]), order, src[1+n:]}
}

// keyVersions has one key's last version in each role. Its row is empty if there is none.
type keyVersions [roles]version

func (k *keyVersions) reset() {
	for i := range k {
		k[i] = version{row: k[i].row[:0]}
	}
}

func (k *keyVersions) add(v version) {
	if last := &k[v.role]; v.order >= last.order {
		last.order, last.row = v.order, append(last.row[:0], v.row...)
	}
}

// record is one record of a changelog file.
type record struct {
	op  changelog.Op
	row []byte
	// old means that the row is from before the commit.
	old bool
}

// appendRecords appends what takes a stream to the key's row in the commit. With fills, that differs from any old one.
//
// A stream that has run all along holds what changelogs have told it. One that began at the head holds the
// head's row, which is another after an overwrite or a rollback. The records are exact for the first,
// and then there are always some, so that the second ends at the right row too.
func (k *keyVersions) appendRecords(records []record, fills bool) []record {
	told, after := k[replaced].row, k[committed].row
	if len(told) == 0 {
		told = k[takenOutside].row
		if len(after) == 0 {
			after = told
		}
	}
	shown := told
	if len(k[takenOutside].row)+len(k[addedOutside].row) > 0 {
		shown = k[addedOutside].row
	}
	if k[announced].order > k[withdrawn].order {
		told = k[announced].row
	} else if k[withdrawn].order > 0 {
		told = nil
	}
	switch {
	case bytes.Equal(told, after) && bytes.Equal(shown, after) && (!fills || len(after) == 0):
		return records
	case len(told) > 0 && len(after) > 0:
		return append(records, record{changelog.UpdateBefore, told, true}, record{changelog.UpdateAfter, after, false})
	case len(after) > 0:
		return append(records, record{changelog.Insert, after, false})
	case len(told) > 0:
		return append(records, record{changelog.Delete, told, true})
	}
	return append(records, record{changelog.Insert, shown, true}, record{changelog.Delete, shown, true})
}

// netChanges is at the records of one key, or at its end if there are none.
type netChanges struct {
	key     []byte
	records []record

	sorted      *extsort.Cursor
	more, fills bool
	versions    keyVersions
}

func (n *netChanges) advance() {
	for n.records = n.records[:0]; n.more && len(n.records) == 0; n.records = n.versions.appendRecords(n.records, n.fills) {
		n.versions.reset()
		for n.key = append(n.key[:0], n.sorted.Key...); n.more && bytes.Equal(n.key, n.sorted.Key); n.more = n.sorted.Next() {
			n.versions.add(parseVersion(n.sorted.Value))
		}
	}
}

// write stores the net changes in key order, each key's in one file.
func (c *changes) write(ctx context.Context) (files []lake.ChangelogFile, err error) {
	n := &netChanges{sorted: c.sorter.Sorted(), fills: len(c.filled.Fields) > 0}
	n.more = n.sorted.Next()
	for n.advance(); len(n.records) > 0; {
		file, err := c.writeFile(ctx, n)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, n.sorted.Err()
}

// writeFile takes the records of one bucket and partition, up to as many as make a round's data file.
func (c *changes) writeFile(ctx context.Context, n *netChanges) (file lake.ChangelogFile, err error) {
	columns, bucket, first := c.commit.Columns, int(binary.BigEndian.Uint32(n.key)), bytes.Clone(n.records[0].row)
	prefix, room := c.appendFileKey(nil, bucket, first), max(c.settings.SortBytes, 1)
	fits := func() bool { return len(n.records) > 0 && room > 0 && bytes.HasPrefix(n.key, prefix) }
	decoder := c.settings.Codec.NewDecoder(columns.Fields)
	columns = &schema.Schema{ID: columns.ID, Fields: slices.Clone(columns.Fields)}
	for _, f := range c.filled.Fields {
		columns.Fields[columns.Index(f.ID)].Required = false
	}
	layout := schema.ArrowSchema(slices.Concat([]schema.Field{lake.KindField(c.table, columns)}, columns.Fields))
	take := func() arrow.RecordBatch {
		var rows row.Arena
		defer rows.Reset()
		kinds := array.NewInt32Builder(memory.DefaultAllocator)
		var old []int
		for ; fits() && !rows.Full(); n.advance() {
			for _, r := range n.records {
				if r.old && n.fills {
					old = append(old, len(rows.Rows))
				}
				rows.Add(r.row)
				kinds.Append(int32(r.op))
				room -= len(r.row)
				if r.op.Retracts() {
					file.Retractions++
				}
			}
		}
		decoded := decoder.Decode(rows.Rows)
		defer decoded.Release()
		values := slices.Clone(decoded.Columns())
		for _, f := range c.filled.Fields {
			at := columns.Index(f.ID)
			values[at] = withNulls(values[at], old)
			defer values[at].Release()
		}
		return array.NewRecordBatch(layout, append([]arrow.Array{kinds.NewArray()}, values...), decoded.NumRows())
	}
	spec := lake.NewFile{Columns: columns, Bucket: bucket, Partition: c.partitions.values(first), RowGroupRows: c.settings.RowGroupRows, Zstd: c.settings.Zstd}
	written, err := lake.WriteChangelog(ctx, c.Store, c.table, spec, func(yield func(arrow.RecordBatch) bool) {
		for going := true; going && fits(); {
			going = yield(take())
		}
	})
	file.DataFile = written
	return file, err
}

// withNulls returns a whole array of a type that is not nested, with nulls at some rows.
func withNulls(values arrow.Array, rows []int) arrow.Array {
	valid := make([]byte, bitutil.BytesForBits(int64(values.Len())))
	for i := range values.Len() {
		bitutil.SetBitTo(valid, i, values.IsValid(i))
	}
	for _, i := range rows {
		bitutil.ClearBit(valid, i)
	}
	buffers := append([]*memory.Buffer{memory.NewBufferBytes(valid)}, values.Data().Buffers()[1:]...)
	return assemble(values.DataType(), values.Len(), buffers...)
}
