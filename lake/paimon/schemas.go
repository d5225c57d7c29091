package paimon

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/internal/cache"
)

// schemaVersion is the newest version of a schema file that this package knows.
const schemaVersion = 3

// Tarn's options. Another engine's schema inherits them, and so points at Tarn's last.
const (
	uuidOption = "tarn.uuid"
	// columnsOption has Tarn's id of the columns, and ownOption Paimon's id of the schema that Tarn wrote.
	columnsOption = "tarn.schema-id"
	ownOption     = "tarn.schema-file"
	// checksumOption covers the columns and keys of that schema.
	checksumOption = "tarn.checksum"
)

// fixedOptions decide where a row lies or which rows a reader sees, and have these defaults.
var fixedOptions = map[string]string{
	"bucket": "-1", "bucket-key": "", "bucket-function.type": "default", "deletion-vectors.enabled": "false",
	"merge-engine": "deduplicate", "sequence.field": "", "file.format": "parquet", "data-file.path-directory": "",
	"partition.default-name": blankPartition, "partition.legacy-name": "true", "index-file-in-data-file-dir": "false",
}

// tableSchema is a schema file. The one with the highest id is the table's, whatever its snapshots.
type tableSchema struct {
	Version        int               `json:"version"`
	ID             int64             `json:"id"`
	Fields         []field           `json:"fields"`
	HighestFieldID int               `json:"highestFieldId"`
	PartitionKeys  []string          `json:"partitionKeys"`
	PrimaryKeys    []string          `json:"primaryKeys"`
	Options        map[string]string `json:"options"`
	Comment        string            `json:"comment,omitempty"`
	TimeMillis     int64             `json:"timeMillis"`

	// columnsID and ownID are Tarn's options.
	columnsID int
	ownID     int64
	// columns are the fields, without the parts of nested types. A binary row has them all, or those of key or partition.
	columns, key, partition []schema.Field
	// names has the id of each column that a data file may have.
	names *schema.Schema
}

func (t *table) schemaKey(id int64) string { return t.key(schemaDir, numberedName(schemaPrefix, id)) }

// nextSchema keeps the comments of previous, which may be nil, and the options that do not concern Tarn.
func (t *table) nextSchema(previous *tableSchema, columns *schema.Schema) *tableSchema {
	if previous == nil {
		previous = &tableSchema{ID: -1, Options: map[string]string{"num-levels": strconv.Itoa(topLevel + 1)}}
	}
	s := &tableSchema{
		Version: schemaVersion, ID: previous.ID + 1, Fields: toFields(columns.Fields),
		HighestFieldID: max(previous.HighestFieldID, highestID(columns.Fields)),
		PartitionKeys:  schema.Names(partitionFields(t.layout, columns)),
		Options:        maps.Clone(previous.Options), Comment: previous.Comment, TimeMillis: t.env.Now().UnixMilli(),
	}
	for _, id := range t.layout.Key {
		s.PrimaryKeys = append(s.PrimaryKeys, fieldOf(columns, id).Name)
	}
	descriptions := map[int]string{}
	for _, f := range previous.Fields {
		descriptions[f.ID] = f.Description
	}
	for i, f := range s.Fields {
		s.Fields[i].Description = descriptions[f.ID]
	}
	for name := range fixedOptions {
		delete(s.Options, name)
	}
	delete(s.Options, coverOption)
	maps.Copy(s.Options, t.layoutOptions(s))
	setReaderOptions(s.Options)
	maps.Copy(s.Options, map[string]string{
		uuidOption: t.layout.UUID, columnsOption: strconv.Itoa(columns.ID), ownOption: strconv.FormatInt(s.ID, 10),
		checksumOption: s.checksum(),
	})
	return s
}

// layoutOptions returns the fixed options that Tarn sets in a schema with the columns of s.
func (t *table) layoutOptions(s *tableSchema) map[string]string {
	options := map[string]string{"bucket": strconv.Itoa(t.layout.Buckets), "deletion-vectors.enabled": "true", "file.format": "parquet"}
	for _, f := range s.Fields {
		if t.layout.Buckets > 1 && f.ID == t.layout.BucketKey {
			options["bucket-key"] = f.Name
		}
	}
	return options
}

// damageTo says how a schema differs from what Tarn wrote. It is empty if it does not, or is another engine's.
func (t *table) damageTo(s *tableSchema) string {
	if s.ownID != s.ID {
		return ""
	} else if s.Options[checksumOption] != s.checksum() {
		return "its columns do not match their checksum"
	}
	written := t.layoutOptions(s)
	for _, name := range slices.Sorted(maps.Keys(fixedOptions)) {
		if s.Options[name] != written[name] {
			return "its option " + name + " is not as Tarn wrote it"
		}
	}
	return ""
}

func (s *tableSchema) checksum() string {
	return fmt.Sprintf("%08x", checksummed.Checksum(fmt.Appendf(nil, "%s %q %q", dataType{Fields: s.Fields}, s.PrimaryKeys, s.PartitionKeys)))
}

func (t *table) putSchema(ctx context.Context, guard lake.Guard, s *tableSchema) error {
	data, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return t.claim(ctx, guard, t.schemaKey(s.ID), data)
}

func (t *table) newestSchema(ctx context.Context) (*tableSchema, error) {
	numbers, err := t.numbered(ctx, t.key(schemaDir), schemaPrefix)
	if err != nil {
		return nil, err
	} else if len(numbers) == 0 {
		return nil, errs.Corruptf("%s has no schema file", t.store.Location(t.key(schemaDir)))
	}
	s, _, err := t.readSchema(ctx, numbers[len(numbers)-1])
	return s, err
}

// schemaOf returns a schema of this table's.
func (t *table) schemaOf(ctx context.Context, id int64) (*tableSchema, error) {
	return cache.Through(t.cache, t.cacheKey(t.schemaKey(id), ""), func() (*tableSchema, int, error) {
		s, size, err := t.readSchema(ctx, id)
		if err == nil {
			err = t.checkOwn(s)
		}
		return s, size, err
	})
}

func (t *table) cacheKey(key, signature string) cache.Key {
	return cache.Key{Location: t.store.Location(key), Signature: t.layout.UUID + signature}
}

func (t *table) checkOwn(s *tableSchema) error {
	key := t.schemaKey(s.ID)
	switch {
	case s.Options[uuidOption] != t.layout.UUID:
		return errs.Corruptf("%s belongs to another table: its option %s is %q, and the UUID of %s.%s is %s",
			t.store.Location(key), uuidOption, s.Options[uuidOption], t.layout.Namespace, t.layout.Name, t.layout.UUID)
	case s.columnsID < 0 || s.ownID < 0 || s.ownID > s.ID:
		return errs.Corruptf("%s has lost the option %s or %s", t.store.Location(key), columnsOption, ownOption)
	}
	if damage := t.damageTo(s); damage != "" {
		return t.damaged(key, damage)
	} else if len(s.partition) != len(t.layout.Partitions) {
		return t.damaged(key, "its partition columns are not the table's")
	}
	return nil
}

func (t *table) readSchema(ctx context.Context, id int64) (s *tableSchema, size int, err error) {
	data, err := t.read(ctx, t.schemaKey(id))
	if err != nil {
		return nil, 0, err
	}
	s = &tableSchema{columnsID: -1, ownID: -1}
	if err := json.Unmarshal(data, s); err != nil {
		return nil, 0, t.damaged(t.schemaKey(id), err)
	} else if s.ID != id {
		return nil, 0, t.damaged(t.schemaKey(id), "it has another id than its name")
	}
	_, _ = fmt.Sscan(s.Options[columnsOption]+" "+s.Options[ownOption], &s.columnsID, &s.ownID) // checkOwn reports a failure.
	s.names = &schema.Schema{Fields: append(namesOf(s.Fields), kindField)}
	byName := map[string]schema.Field{}
	for _, f := range s.Fields {
		byName[f.Name] = schema.Field{ID: f.ID, Name: f.Name, Type: f.Type.outline()}
		s.columns = append(s.columns, byName[f.Name])
	}
	for _, name := range s.PartitionKeys {
		s.partition = append(s.partition, byName[name])
	}
	for _, name := range s.PrimaryKeys {
		if !slices.Contains(s.PartitionKeys, name) {
			s.key = append(s.key, byName[name])
		}
	}
	return s, 8 * len(data), nil
}

// alterations says how s differs from the last schema that Tarn wrote before it.
func (t *table) alterations(ctx context.Context, s *tableSchema) (string, error) {
	if s.ownID == s.ID {
		return "", nil
	}
	own, err := t.schemaOf(ctx, s.ownID)
	if err != nil {
		return "", err
	}
	changes := fieldChanges(own.Fields, s.Fields)
	if !slices.Equal(own.PrimaryKeys, s.PrimaryKeys) {
		changes = append(changes, fmt.Sprintf("the primary key was changed to %q", s.PrimaryKeys))
	}
	for _, name := range slices.Sorted(maps.Keys(fixedOptions)) {
		if now := s.fixedOption(name); !strings.EqualFold(now, own.fixedOption(name)) {
			changes = append(changes, fmt.Sprintf("the option %s was changed to %q", name, now))
		}
	}
	return strings.Join(changes, "; "), nil
}

func (s *tableSchema) fixedOption(name string) string {
	if value, isSet := s.Options[name]; isSet {
		return value
	}
	return fixedOptions[name]
}

func fieldChanges(before, after []field) (changes []string) {
	for _, old := range before {
		switch i := slices.IndexFunc(after, func(f field) bool { return f.ID == old.ID }); {
		case i < 0:
			changes = append(changes, fmt.Sprintf("column %q was dropped", old.Name))
		case after[i].Name != old.Name:
			changes = append(changes, fmt.Sprintf("column %q was renamed to %q", old.Name, after[i].Name))
		case after[i].Type.String() != old.Type.String():
			changes = append(changes, fmt.Sprintf("the type of column %q was changed to %s", old.Name, after[i].Type))
		}
	}
	for _, f := range after {
		if !slices.ContainsFunc(before, func(old field) bool { return old.ID == f.ID }) {
			changes = append(changes, fmt.Sprintf("column %q was added", f.Name))
		}
	}
	if changes == nil && !slices.EqualFunc(before, after, func(a, b field) bool { return a.ID == b.ID }) {
		return []string{"the columns were reordered"}
	}
	return changes
}

// schemaWith returns Tarn's last schema, up to newest, that has the columns with this id.
func (t *table) schemaWith(ctx context.Context, newest *tableSchema, columnsID int) (*tableSchema, error) {
	var missing error
	for id := newest.ID; id >= 0; id-- {
		// A crash can leave ids below a cover unused.
		if s, err := t.schemaOf(ctx, id); errors.Is(err, fs.ErrNotExist) {
			missing = err
		} else if err != nil || s.ownID == id && s.columnsID == columnsID && s.Options[coverOption] == "" {
			return s, err
		}
	}
	return nil, cmp.Or(missing, errs.Invalidf("the table has never had the schema %d", columnsID))
}

// setReaderOptions sets the options without which some of Paimon's readers get wrong rows.
func setReaderOptions(options map[string]string) {
	// A stream then reads each commit's changelog, and not its new data files.
	options["changelog-producer"] = "lookup"
	// Paimon refuses a table that has one of these beside that producer.
	delete(options, "streaming-read-overwrite")
	delete(options, "full-compaction.delta-commits")
	// With AUTO, Flink's lookup join reads data files without their deletion vectors. MEMORY is FULL, on the heap.
	if !strings.EqualFold(options["lookup.cache"], "MEMORY") {
		options["lookup.cache"] = "FULL"
	}
	// The other modes of a read between two snapshots pass over an overwrite.
	options["incremental-between-scan-mode"] = "diff"
}

// hasReaderOptions is false for a schema of an earlier release, or if another engine has changed one.
func (s *tableSchema) hasReaderOptions() bool {
	wanted := maps.Clone(s.Options)
	setReaderOptions(wanted)
	return maps.Equal(wanted, s.Options)
}
