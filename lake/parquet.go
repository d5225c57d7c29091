package lake

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path"
	"regexp"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/google/uuid"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake/parquetio"
)

// NewFile describes a data file to be written.
type NewFile struct {
	Columns      *schema.Schema
	Bucket       int
	Partition    []schema.Value
	RowGroupRows int
	Zstd         bool
	// Sorted promises that the rows are in key order.
	Sorted bool
}

// WriteFile stores batches, releasing each, as a durable data file that no commit names yet.
func WriteFile(ctx context.Context, s store.Store, table Table, file NewFile, batches iter.Seq[arrow.RecordBatch]) (DataFile, error) {
	key := table.NewDataKey(file.Columns, file.Bucket, file.Partition)
	object, err := s.Create(ctx, key)
	if err != nil {
		return DataFile{}, err
	}
	defer object.Abort()
	system := newSystemWriter(table.SystemColumns(file.Columns), file.Columns)
	writer, err := parquetio.NewWriter(object, system.fields, parquetio.WriterOptions{RowGroupRows: file.RowGroupRows, Zstd: file.Zstd})
	if err != nil {
		return DataFile{}, err
	}
	for batch := range batches {
		err := errors.Join(system.write(writer, batch), ctx.Err())
		batch.Release()
		if err != nil {
			return DataFile{}, err
		}
	}
	summary, err := writer.Close()
	if err != nil {
		return DataFile{}, err
	}
	return DataFile{
		Path: store.SpellLike(table.Location(), s.Location(key)), Bucket: file.Bucket, Partition: file.Partition,
		SchemaID: file.Columns.ID, Sorted: file.Sorted, FirstKey: system.first, LastKey: system.last,
		Rows: summary.Rows, Bytes: summary.Bytes, Stats: summary.Stats, RowGroupOffsets: summary.RowGroupOffsets,
	}, object.Commit()
}

// FileReader is an open data file.
type FileReader struct {
	*parquetio.File
	object store.Object
}

// OpenFile opens a data file. A missing file is damage, never a delete.
func OpenFile(ctx context.Context, s store.Store, file DataFile) (*FileReader, error) {
	object, err := store.OpenLocation(ctx, s, file.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errs.Corruptf("data file %s is missing", file.Path)
	} else if err != nil {
		return nil, err
	}
	parquet, err := parquetio.OpenNamed(object, object.Size(), file.Names)
	if err == nil {
		var rows int64
		for _, group := range parquet.RowGroups() {
			rows += group.Rows
		}
		if rows != file.Rows {
			err = errs.Corruptf("it has %d rows, and should have %d", rows, file.Rows)
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("data file %s: %w", file.Path, err), object.Close())
	}
	return &FileReader{parquet, object}, nil
}

// Close closes the file.
func (r *FileReader) Close() error { return r.object.Close() }

// MissingIsCorrupt classes the failure to open a file that a table's metadata names.
func MissingIsCorrupt(location string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errs.Corruptf("%s is missing: %w", location, err)
	}
	return err
}

// FileUUID returns a UUID for the name of a new file. It is of version 8, whose bits are the maker's
// to choose, and its third group is 8a17. Other engines use versions 4 and 7.
func FileUUID(e env.Env) uuid.UUID {
	id := e.UUID()
	id[6], id[7] = 0x8a, 0x17
	return id
}

var fileUUID = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f]{4}-8a17-[0-9a-f]{4}-[0-9a-f]{12}`)

// WrittenByTarn reports whether a file's name shows that no other engine made it.
func WrittenByTarn(key string) bool { return fileUUID.MatchString(path.Base(key)) }

// systemWriter puts a format's system columns before each batch of one file.
type systemWriter struct {
	fields []schema.Field
	schema *arrow.Schema
	// sources has the place in a batch of the column that each copies, or -1.
	sources     []int
	zeros       []byte
	first, last []schema.Value
}

func newSystemWriter(system []SystemColumn, columns *schema.Schema) *systemWriter {
	w := &systemWriter{}
	for _, column := range system {
		w.fields, w.sources = append(w.fields, column.Field), append(w.sources, columns.Index(column.CopyOf))
	}
	w.fields = append(w.fields, columns.Fields...)
	w.schema = schema.ArrowSchema(w.fields)
	return w
}

func (w *systemWriter) write(to *parquetio.Writer, batch arrow.RecordBatch) error {
	rows := int(batch.NumRows())
	if len(w.sources) == 0 {
		return to.Write(batch)
	} else if rows == 0 {
		return nil
	}
	columns := make([]arrow.Array, len(w.sources), len(w.fields))
	for i, source := range w.sources {
		if source >= 0 {
			columns[i] = batch.Column(source)
			continue
		}
		if size := rows * w.fields[i].Type.PlainWidth(); len(w.zeros) < size {
			w.zeros = make([]byte, size)
		}
		columns[i] = array.MakeFromData(array.NewData(w.schema.Field(i).Type, rows, []*memory.Buffer{nil, memory.NewBufferBytes(w.zeros)}, nil, 0, 0))
	}
	w.last = w.keyAt(batch, rows-1)
	if w.first == nil {
		w.first = w.keyAt(batch, 0)
	}
	whole := array.NewRecordBatch(w.schema, append(columns, batch.Columns()...), int64(rows))
	defer whole.Release()
	return to.Write(whole)
}

func (w *systemWriter) keyAt(batch arrow.RecordBatch, row int) (key []schema.Value) {
	for _, source := range w.sources {
		if source < 0 {
			continue
		}
		v := schema.ValueAt(batch.Column(source), row)
		if text, shared := v.(string); shared {
			v = strings.Clone(text)
		}
		key = append(key, v)
	}
	return key
}
