package paimon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// entry is a record of a manifest, and what it says. It is not changed once shared.
type entry struct {
	storedEntry
	// file has no Deletes.
	file lake.DataFile
	// key is the data file's in the store, or empty if it lies elsewhere.
	key string
}

// tree names the LSM tree of one bucket of one partition, which has its own levels and its own file of deletion vectors.
type tree struct {
	partition string
	bucket    int32
}

// identity is what matches a deleting entry with an adding one. Paimon moves a file to another level with such a pair.
type identity struct {
	path, extraFiles, embeddedIndex string
	level                           int32
}

func (e *entry) tree() tree { return tree{string(e.Partition), e.Bucket} }

func (e *entry) identity() identity {
	id := identity{path: e.file.Path, extraFiles: strings.Join(e.File.ExtraFiles, "/"), level: e.File.Level}
	if e.File.EmbeddedIndex != nil {
		id.embeddedIndex = string(*e.File.EmbeddedIndex)
	}
	return id
}

// unmerged reports whether the file holds writes of Paimon's that its compaction has yet to apply.
func (e *entry) unmerged() bool {
	return e.File.Level == 0 || e.File.DeleteRows != nil && *e.File.DeleteRows > 0
}

// decodeEntry fails with a plain error if the entry is malformed.
func (t *table) decodeEntry(stored storedEntry, s *tableSchema, altered bool) (*entry, error) {
	f := stored.File
	if stored.Version != manifestVersion || stored.Kind != added && stored.Kind != deleted || !isName(f.Name) ||
		f.Rows < 0 || f.Rows > math.MaxUint32 || f.Bytes < 0 || slices.ContainsFunc(f.ExtraFiles, func(name string) bool { return !isName(name) }) {
		return nil, fmt.Errorf("the entry of %q is malformed", f.Name)
	}
	e := &entry{storedEntry: stored, file: lake.DataFile{Bucket: int(stored.Bucket), Rows: f.Rows, Bytes: f.Bytes, SchemaID: s.columnsID, Names: s.names}}
	var failures [4]error
	e.file.Partition, failures[0] = decodeRow(s.partition, stored.Partition)
	e.file.FirstKey, failures[1] = decodeRow(s.key, f.MinKey)
	e.file.LastKey, failures[2] = decodeRow(s.key, f.MaxKey)
	if !altered {
		e.file.Stats, failures[3] = decodeStats(f, s.columns)
	}
	if err := cmp.Or(failures[:]...); err != nil {
		return nil, fmt.Errorf("in the entry of %q, %w", f.Name, err)
	} else if slices.Contains(e.file.FirstKey, nil) || slices.Contains(e.file.LastKey, nil) || slices.Contains(e.file.Partition, nil) {
		return nil, fmt.Errorf("the entry of %q has a null in a key", f.Name)
	}
	if int(stored.Buckets) != t.layout.Buckets || stored.Bucket < 0 || stored.Bucket >= stored.Buckets {
		e.file.Bucket = -1
	}
	e.key, e.file.Path = t.place(f.ExternalPath, bucketFolder(s.partition, e.file.Partition, int(stored.Bucket)), f.Name)
	return e, nil
}

// place returns where a file lies. The key is empty if that is outside the store.
func (t *table) place(external *string, folder, name string) (key, location string) {
	if external == nil {
		key = t.key(folder, name)
	} else if key, _ = t.store.Key(*external); key == "" {
		return "", *external
	}
	return key, t.store.Location(key)
}

func decodeStats(f storedFile, columns []schema.Field) (map[int]schema.Stats, error) {
	if f.StatsColumns != nil {
		all := &schema.Schema{Fields: columns}
		columns = nil
		for _, name := range *f.StatsColumns {
			column, _ := all.Find(name) // The bounds of a column that is not there are passed over.
			columns = append(columns, column)
		}
	}
	if len(columns) == 0 {
		return nil, nil
	}
	lowest, err := decodeRow(columns, f.ValueStats.Min)
	if err != nil {
		return nil, err
	}
	highest, err := decodeRow(columns, f.ValueStats.Max)
	if err != nil {
		return nil, err
	}
	all := make(map[int]schema.Stats, len(columns))
	for i, column := range columns {
		if column.Type.Kind == "" || column.Type.Nested() {
			continue
		}
		stats := schema.Stats{NaNsCounted: !column.Type.Floating()}
		if !isNaN(lowest[i]) && !isNaN(highest[i]) {
			stats.Min, stats.Max = lowest[i], highest[i]
		}
		if nulls := f.ValueStats.Nulls; i < len(nulls) && nulls[i] != nil {
			stats.Values, stats.Nulls, stats.Counted = f.Rows, *nulls[i], true
		}
		all[column.ID] = stats
	}
	return all, nil
}

func isNaN(v schema.Value) bool {
	f, isFloat := v.(float64)
	return isFloat && math.IsNaN(f)
}

func encodeStats(fields []schema.Field, all map[int]schema.Stats) storedStats {
	lowest, highest, nulls := make([]schema.Value, len(fields)), make([]schema.Value, len(fields)), make([]*int64, len(fields))
	for i, f := range fields {
		stats := all[f.ID]
		if stats.Counted {
			nulls[i] = &stats.Nulls
		}
		// Java orders NaN above every number, and -0 below 0.
		if f.Type.Floating() && (!stats.NaNsCounted || stats.NaNs > 0) || stats.Min == nil || stats.Max == nil {
			continue
		}
		lowest[i], highest[i] = stats.Min, stats.Max
		if stats.Min == 0.0 {
			lowest[i] = math.Copysign(0, -1)
		}
		if stats.Max == 0.0 {
			highest[i] = 0.0
		}
	}
	return storedStats{encodeRow(fields, lowest), encodeRow(fields, highest), nulls}
}

// The sources of a file.
const (
	fromWrite = iota
	fromCompaction
)

// newEntry describes a file to be added. It has no level yet.
func (t *table) newEntry(ctx context.Context, f lake.DataFile, newest *tableSchema, replaces bool) (*entry, error) {
	s, err := t.schemaWith(ctx, newest, f.SchemaID)
	if err != nil {
		return nil, err
	}
	key, err := t.store.Key(f.Path)
	if err = cmp.Or(err, t.checkFile(f, s)); err != nil {
		return nil, errs.Invalidf("the commit cannot add %s: %w", f.Path, err)
	}
	stored := storedEntry{
		Version: manifestVersion, Partition: encodeRow(s.partition, f.Partition), Bucket: int32(f.Bucket), Buckets: int32(t.layout.Buckets),
		File: storedFile{
			Name: path.Base(key), Bytes: f.Bytes, Rows: f.Rows, MinKey: encodeRow(s.key, f.FirstKey), MaxKey: encodeRow(s.key, f.LastKey),
			KeyStats: encodeStats(s.key, f.Stats), ValueStats: encodeStats(s.columns, f.Stats), SchemaID: s.ID,
			CreatedMillis: new(t.env.Now().UnixMilli()), DeleteRows: new(int64(0)), Source: new(int32(fromWrite)),
		},
	}
	if replaces {
		*stored.File.Source = fromCompaction
	}
	if path.Dir(key) != t.key(bucketFolder(s.partition, f.Partition, f.Bucket)) {
		stored.File.ExternalPath = &f.Path
	}
	return t.decodeEntry(stored, s, false)
}

func (t *table) checkFile(f lake.DataFile, s *tableSchema) error {
	switch {
	case f.Rows < 1 || f.Rows > math.MaxUint32 || f.Bytes < 0:
		return fmt.Errorf("it has %d rows in %d bytes", f.Rows, f.Bytes)
	case f.Bucket < 0 || f.Bucket >= t.layout.Buckets:
		return fmt.Errorf("it is in none of the %d buckets", t.layout.Buckets)
	case len(f.Partition) != len(s.partition) || slices.Contains(f.Partition, nil):
		return fmt.Errorf("it needs %d partition values", len(s.partition))
	case len(f.FirstKey) != len(s.key) || len(f.LastKey) != len(s.key):
		return errors.New("it lacks its first or its last key")
	}
	return nil
}

// deleting returns the entry that undoes e. Paimon's lookups find the file that it removes by all its fields.
func (e *entry) deleting() *entry {
	undoing := *e
	undoing.Kind = deleted
	return &undoing
}

// appendKeys appends the keys of the file, and of those that go with it.
func (e *entry) appendKeys(keys []string) []string {
	for _, name := range e.File.ExtraFiles {
		keys = append(keys, path.Join(path.Dir(e.key), name))
	}
	return append(keys, e.key)
}
