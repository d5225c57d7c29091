package iceberg

import (
	"fmt"
	"math"
	"slices"
	"strings"

	ice "github.com/apache/iceberg-go"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// entry is a live row of a manifest: a data file, a deletion vector, or a position delete file.
// It is not changed once it is in a manifest.
type entry struct {
	// file is the data file, without Deletes. For deletes it holds only Deletes, and the data
	// file's Bucket, Partition and Path. Position deletes that may be for several files have no Path.
	file        lake.DataFile
	puffinBytes int64
	sortOrderID *int
	// The rest says when the entry was added, and outlives rewrites of its manifest.
	snapshotID, sequence     int64
	fileSequence, firstRowID *int64
}

func (e *entry) isVector() bool { return e.file.Deletes.Path != "" && !e.file.Deletes.Parquet }

// codec converts entries under one version of a table's columns. Values do not
// depend on a type's width, so whatever it writes again is in the current types.
type codec struct {
	layout  catalog.Layout
	columns []schema.Field
	// partitionTypes has the type of each of layout.Partitions.
	partitionTypes []schema.Type
	// signature is equal for codecs that decode alike.
	signature string
}

func newCodec(layout catalog.Layout, columns *schema.Schema) (*codec, error) {
	c := &codec{layout: layout}
	var signature strings.Builder
	for _, f := range columns.Fields {
		if !f.Type.Nested() {
			c.columns = append(c.columns, f)
			fmt.Fprint(&signature, f.ID, f.Type.Kind)
		}
	}
	c.signature = layout.UUID + signature.String()
	for _, p := range layout.Partitions {
		at := columns.Index(p.FieldID)
		if at < 0 {
			return nil, errs.Invalidf("the columns lack the partition column with field id %d", p.FieldID)
		}
		c.partitionTypes = append(c.partitionTypes, p.ResultType(columns.Fields[at].Type))
	}
	return c, nil
}

// partitionID returns the partition field id of layout.Partitions[i].
func (c *codec) partitionID(i int) int {
	if c.layout.Buckets > 1 {
		i++
	}
	return partitionFieldID(c.layout, i)
}

// checkFile says why the table cannot hold f, or returns nil.
func (c *codec) checkFile(f lake.DataFile) error {
	switch {
	case f.Rows < 0 || f.Rows > math.MaxUint32 || f.Bytes < 0:
		return fmt.Errorf("it has %d rows in %d bytes", f.Rows, f.Bytes)
	case f.Bucket < 0 || f.Bucket >= c.layout.Buckets:
		return fmt.Errorf("it is in none of the %d buckets", c.layout.Buckets)
	case len(f.Partition) != len(c.partitionTypes):
		return fmt.Errorf("it has %d partition values, not %d", len(f.Partition), len(c.partitionTypes))
	}
	for i, v := range f.Partition {
		if v != nil && !isValueOf(c.partitionTypes[i], v) {
			return fmt.Errorf("its partition value %v is not a %s", v, c.partitionTypes[i])
		}
	}
	return nil
}

// decode fails with errs.ErrStopped for what Tarn cannot read.
func (c *codec) decode(stored ice.ManifestEntry) (*entry, error) {
	d := stored.DataFile()
	e := &entry{snapshotID: stored.SnapshotID(), sequence: stored.SequenceNum(), fileSequence: stored.FileSequenceNum()}
	if err := checkReadable(d); err != nil {
		return nil, err
	}
	switch {
	case d.ContentType() == ice.EntryContentEqDeletes:
		return nil, errs.Stoppedf("%s holds equality deletes, which Tarn does not read", d.FilePath())
	case holdsVector(d):
		e.file.Path, e.file.Deletes = decodeVectorEntry(d)
		e.puffinBytes = d.FileSizeBytes()
	case d.ContentType() == ice.EntryContentPosDeletes:
		e.file.Path = referencedFile(d)
		e.file.Deletes = lake.DeletionVector{Path: d.FilePath(), Bytes: d.FileSizeBytes(), Rows: d.Count(), Parquet: true}
	default:
		e.firstRowID, e.sortOrderID = d.FirstRowID(), d.SortOrderID()
		e.file = c.decodeFile(stored)
	}
	c.decodePartition(&e.file, d.Partition())
	if err := c.checkFile(e.file); err != nil {
		return nil, errs.Stoppedf("Tarn cannot use %s: %w", d.FilePath(), err)
	}
	return e, nil
}

func hasFormat(d ice.DataFile, format ice.FileFormat) bool {
	return strings.EqualFold(string(d.FileFormat()), string(format))
}

func holdsVector(d ice.DataFile) bool {
	return d.ContentType() == ice.EntryContentPosDeletes && hasFormat(d, ice.PuffinFile)
}

// checkReadable refuses a file whose bytes Tarn could make nothing of.
func checkReadable(d ice.DataFile) error {
	switch {
	case len(d.KeyMetadata()) > 0:
		return errs.Stoppedf("%s is encrypted, and Tarn does not read such files", d.FilePath())
	case !holdsVector(d) && !hasFormat(d, ice.ParquetFile):
		return errs.Stoppedf("%s is an %s file, and Tarn reads only Parquet", d.FilePath(), strings.ToUpper(string(d.FileFormat())))
	case holdsVector(d) && (d.ReferencedDataFile() == nil || d.ContentOffset() == nil || d.ContentSizeInBytes() == nil):
		return fmt.Errorf("a deletion vector in %s lacks its data file, offset or size", d.FilePath())
	}
	return nil
}

// decodeVectorEntry takes a deletion vector that checkReadable accepts.
func decodeVectorEntry(d ice.DataFile) (target string, vector lake.DeletionVector) {
	return *d.ReferencedDataFile(), lake.DeletionVector{Path: d.FilePath(), Offset: *d.ContentOffset(), Bytes: *d.ContentSizeInBytes(), Rows: d.Count()}
}

// referencedFile returns the one data file that a position delete file is for, or nothing if there may be several.
func referencedFile(d ice.DataFile) string {
	if referenced := d.ReferencedDataFile(); referenced != nil {
		return *referenced
	}
	if lower := string(d.LowerBoundValues()[pathFieldID]); lower == string(d.UpperBoundValues()[pathFieldID]) {
		return lower
	}
	return ""
}

// decodeFile leaves out the data file's bucket and partition.
func (c *codec) decodeFile(stored ice.ManifestEntry) lake.DataFile {
	d := stored.DataFile()
	file := lake.DataFile{
		Path: d.FilePath(), Rows: d.Count(), Bytes: d.FileSizeBytes(),
		Stats: c.decodeStats(d), RowGroupOffsets: d.SplitOffsets(),
		Lineage: lake.Lineage{Sequence: stored.SequenceNum()},
	}
	if first := d.FirstRowID(); first != nil {
		file.Lineage.Known, file.Lineage.FirstRow = true, *first
	}
	file.Outdated = slices.ContainsFunc(c.columns, func(f schema.Field) bool { return misleads(f.Type, file.Stats[f.ID]) })
	return file
}

// misleads reports whether a column has bounds that encodeStats leaves out, since an engine fails on them or skips rows.
func misleads(t schema.Type, s schema.Stats) bool {
	return (s.Min != nil || s.Max != nil) && (s.NaNs > 0 || t.Kind == schema.Fixed)
}

// LineageFields goes by the newest metadata seen. Whoever rewrites files has listed them first.
func (t *lakeTable) LineageFields() []schema.Field {
	if v := t.catalog.last.Load(); v != nil && v.Version() < vectorsVersion {
		return nil
	}
	long := schema.Type{Kind: schema.Long}
	return []schema.Field{
		{ID: ice.RowIDFieldID, Name: ice.RowIDColumnName, Type: long},
		{ID: ice.LastUpdatedSequenceNumberFieldID, Name: ice.LastUpdatedSequenceNumberColumnName, Type: long},
	}
}

func (c *codec) decodePartition(f *lake.DataFile, values map[int]any) {
	if c.layout.Buckets > 1 {
		f.Bucket = -1
		if bucket, present := fromPartitionValue(values[partitionFieldID(c.layout, 0)]).(int64); present {
			f.Bucket = int(bucket)
		}
	}
	for i := range c.partitionTypes {
		f.Partition = append(f.Partition, fromPartitionValue(values[c.partitionID(i)]))
	}
}

func (c *codec) decodeStats(d ice.DataFile) map[int]schema.Stats {
	values, nulls, nans := d.ValueCounts(), d.NullValueCounts(), d.NaNValueCounts()
	lower, upper := d.LowerBoundValues(), d.UpperBoundValues()
	all := make(map[int]schema.Stats, len(values))
	for _, f := range c.columns {
		var s schema.Stats
		count, hasCount := values[f.ID]
		if nullCount, hasNulls := nulls[f.ID]; hasCount && hasNulls {
			s.Values, s.Nulls, s.Counted = count, nullCount, true
		}
		if b, found := lower[f.ID]; found {
			s.Min = decodeBound(f.Type, b)
		}
		if b, found := upper[f.ID]; found {
			s.Max = decodeBound(f.Type, b)
		}
		s.NaNs, s.NaNsCounted = nans[f.ID]
		if s != (schema.Stats{}) {
			s.NaNsCounted = s.NaNsCounted || !f.Type.Floating()
			all[f.ID] = s
		}
	}
	return all
}

func (c *codec) encode(spec ice.PartitionSpec, e *entry) (ice.DataFile, error) {
	f, partition := e.file, map[int]any{}
	if c.layout.Buckets > 1 {
		partition[partitionFieldID(c.layout, 0)] = int32(f.Bucket)
	}
	for i, t := range c.partitionTypes {
		partition[c.partitionID(i)] = toPartitionValue(t, f.Partition[i])
	}
	if f.Deletes.Parquet {
		return encodePositionsEntry(spec, partition, f)
	}
	if vector := f.Deletes; e.isVector() {
		b, err := ice.NewDataFileBuilder(spec, ice.EntryContentPosDeletes, vector.Path, ice.PuffinFile, partition, nil, nil, vector.Rows, e.puffinBytes)
		if err != nil {
			return nil, err
		}
		return b.ReferencedDataFile(f.Path).ContentOffset(vector.Offset).ContentSizeInBytes(vector.Bytes).Build(), nil
	}
	b, err := ice.NewDataFileBuilder(spec, ice.EntryContentData, f.Path, ice.ParquetFile, partition, nil, nil, f.Rows, f.Bytes)
	if err != nil {
		return nil, err
	}
	if e.firstRowID != nil {
		b.FirstRowID(*e.firstRowID)
	}
	if e.sortOrderID != nil {
		b.SortOrderID(*e.sortOrderID)
	}
	if len(f.RowGroupOffsets) > 0 {
		b.SplitOffsets(f.RowGroupOffsets)
	}
	c.encodeStats(b, f.Stats)
	return b.Build(), nil
}

// encodePositionsEntry names the data file twice. Older readers go by the bounds, and only if those are whole and equal.
func encodePositionsEntry(spec ice.PartitionSpec, partition map[int]any, f lake.DataFile) (ice.DataFile, error) {
	rows := f.Deletes.Rows
	b, err := ice.NewDataFileBuilder(spec, ice.EntryContentPosDeletes, f.Deletes.Path, ice.ParquetFile, partition, nil, nil, rows, f.Deletes.Bytes)
	if err != nil {
		return nil, err
	}
	if f.Path != "" {
		bound := map[int][]byte{pathFieldID: []byte(f.Path)}
		b.ReferencedDataFile(f.Path).LowerBoundValues(bound).UpperBoundValues(bound)
	}
	return b.Build(), nil
}

func (c *codec) encodeStats(b *ice.DataFileBuilder, all map[int]schema.Stats) {
	values, nulls, nans := map[int]int64{}, map[int]int64{}, map[int]int64{}
	lowers, uppers := map[int][]byte{}, map[int][]byte{}
	for _, f := range c.columns {
		s := all[f.ID]
		if s.Counted {
			values[f.ID], nulls[f.ID] = s.Values, s.Nulls
		}
		if s.NaNsCounted && f.Type.Floating() {
			nans[f.ID] = s.NaNs
		}
		if s.NaNs > 0 {
			continue // Engines that order NaN above every number would skip the file by its bounds.
		}
		lower, upper := storedBounds(f.Type, s.Min, s.Max)
		if lower != nil {
			lowers[f.ID] = encodeBound(f.Type, lower)
		}
		if upper != nil {
			uppers[f.ID] = encodeBound(f.Type, upper)
		}
	}
	b.ValueCounts(values).NullValueCounts(nulls).NaNValueCounts(nans).LowerBoundValues(lowers).UpperBoundValues(uppers)
}
