package paimon

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"

	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

// Each record starts with the version of its layout.
const (
	manifestVersion = 2
	indexVersion    = 1
)

// The kinds of entry.
const (
	added = iota
	deleted
)

// storedStats has binary rows of bounds, with a null where one is unknown.
type storedStats struct {
	Min   []byte   `avro:"_MIN_VALUES"`
	Max   []byte   `avro:"_MAX_VALUES"`
	Nulls []*int64 `avro:"_NULL_COUNTS"`
}

// listedManifest is a record of a manifest list.
type listedManifest struct {
	Version    int32       `avro:"_VERSION"`
	Name       string      `avro:"_FILE_NAME"`
	Bytes      int64       `avro:"_FILE_SIZE"`
	Added      int64       `avro:"_NUM_ADDED_FILES"`
	Deleted    int64       `avro:"_NUM_DELETED_FILES"`
	Partitions storedStats `avro:"_PARTITION_STATS"`
	SchemaID   int64       `avro:"_SCHEMA_ID"`
	MinBucket  *int32      `avro:"_MIN_BUCKET"`
	MaxBucket  *int32      `avro:"_MAX_BUCKET"`
	MinLevel   *int32      `avro:"_MIN_LEVEL"`
	MaxLevel   *int32      `avro:"_MAX_LEVEL"`
	MinRowID   *int64      `avro:"_MIN_ROW_ID"`
	MaxRowID   *int64      `avro:"_MAX_ROW_ID"`
}

// storedEntry is a record of a manifest.
type storedEntry struct {
	Version   int32      `avro:"_VERSION"`
	Kind      int32      `avro:"_KIND"`
	Partition []byte     `avro:"_PARTITION"`
	Bucket    int32      `avro:"_BUCKET"`
	Buckets   int32      `avro:"_TOTAL_BUCKETS"`
	File      storedFile `avro:"_FILE"`
}

type storedFile struct {
	Name          string      `avro:"_FILE_NAME"`
	Bytes         int64       `avro:"_FILE_SIZE"`
	Rows          int64       `avro:"_ROW_COUNT"`
	MinKey        []byte      `avro:"_MIN_KEY"`
	MaxKey        []byte      `avro:"_MAX_KEY"`
	KeyStats      storedStats `avro:"_KEY_STATS"`
	ValueStats    storedStats `avro:"_VALUE_STATS"`
	MinSequence   int64       `avro:"_MIN_SEQUENCE_NUMBER"`
	MaxSequence   int64       `avro:"_MAX_SEQUENCE_NUMBER"`
	SchemaID      int64       `avro:"_SCHEMA_ID"`
	Level         int32       `avro:"_LEVEL"`
	ExtraFiles    []string    `avro:"_EXTRA_FILES"`
	CreatedMillis *int64      `avro:"_CREATION_TIME"`
	DeleteRows    *int64      `avro:"_DELETE_ROW_COUNT"`
	EmbeddedIndex *[]byte     `avro:"_EMBEDDED_FILE_INDEX"`
	Source        *int32      `avro:"_FILE_SOURCE"`
	// StatsColumns names those of ValueStats. Nil means all.
	StatsColumns *[]string `avro:"_VALUE_STATS_COLS"`
	ExternalPath *string   `avro:"_EXTERNAL_PATH"`
	FirstRowID   *int64    `avro:"_FIRST_ROW_ID"`
	WriteColumns *[]string `avro:"_WRITE_COLS"`
}

// storedIndex is a record of an index manifest: one index file, of one bucket of one partition.
type storedIndex struct {
	Version      int32           `avro:"_VERSION"`
	Kind         int32           `avro:"_KIND"`
	Partition    []byte          `avro:"_PARTITION"`
	Bucket       int32           `avro:"_BUCKET"`
	Type         string          `avro:"_INDEX_TYPE"`
	Name         string          `avro:"_FILE_NAME"`
	Bytes        int64           `avro:"_FILE_SIZE"`
	Count        int64           `avro:"_ROW_COUNT"`
	Vectors      []*storedVector `avro:"_DELETIONS_VECTORS_RANGES"`
	ExternalPath *string         `avro:"_EXTERNAL_PATH"`
}

type storedVector struct {
	DataFile string `avro:"f0"`
	Offset   int32  `avro:"f1"`
	Bytes    int32  `avro:"f2"`
	Rows     *int64 `avro:"_CARDINALITY"`
}

// record spells an Avro record from pairs of a name and a type. Paimon's readers check their order.
func record(name string, pairs ...string) string {
	var fields []string
	for i := 0; i < len(pairs); i += 2 {
		fallback := ""
		if strings.HasPrefix(pairs[i+1], `["null"`) {
			fallback = `,"default":null`
		}
		fields = append(fields, fmt.Sprintf(`{"name":%q,"type":%s%s}`, pairs[i], pairs[i+1], fallback))
	}
	return fmt.Sprintf(`{"type":"record","name":%q,"namespace":"org.apache.paimon.avro.generated","fields":[%s]}`, name, strings.Join(fields, ","))
}

func orNull(t string) string  { return `["null",` + t + `]` }
func arrayOf(t string) string { return `{"type":"array","items":` + t + `}` }

const aInt, aLong, aBytes, aString = `"int"`, `"long"`, `"bytes"`, `"string"`

func statsRecord(name string) string {
	return record(name, "_MIN_VALUES", aBytes, "_MAX_VALUES", aBytes, "_NULL_COUNTS", orNull(arrayOf(orNull(aLong))))
}

// avroFile is a kind of file of records.
type avroFile struct {
	prefix string
	text   string
	schema func() *avro.Schema
}

func newAvroFile(prefix, text string) avroFile {
	return avroFile{prefix, text, sync.OnceValue(func() *avro.Schema { return avro.MustParse(text) })}
}

var (
	listFile = newAvroFile("manifest-list-", record("record",
		"_VERSION", aInt, "_FILE_NAME", aString, "_FILE_SIZE", aLong, "_NUM_ADDED_FILES", aLong, "_NUM_DELETED_FILES", aLong,
		"_PARTITION_STATS", statsRecord("record__PARTITION_STATS"), "_SCHEMA_ID", aLong,
		"_MIN_BUCKET", orNull(aInt), "_MAX_BUCKET", orNull(aInt), "_MIN_LEVEL", orNull(aInt), "_MAX_LEVEL", orNull(aInt),
		"_MIN_ROW_ID", orNull(aLong), "_MAX_ROW_ID", orNull(aLong)))

	manifestFile = newAvroFile("manifest-", record("record",
		"_VERSION", aInt, "_KIND", aInt, "_PARTITION", aBytes, "_BUCKET", aInt, "_TOTAL_BUCKETS", aInt, "_FILE", record("record__FILE",
			"_FILE_NAME", aString, "_FILE_SIZE", aLong, "_ROW_COUNT", aLong, "_MIN_KEY", aBytes, "_MAX_KEY", aBytes,
			"_KEY_STATS", statsRecord("record__FILE__KEY_STATS"), "_VALUE_STATS", statsRecord("record__FILE__VALUE_STATS"),
			"_MIN_SEQUENCE_NUMBER", aLong, "_MAX_SEQUENCE_NUMBER", aLong, "_SCHEMA_ID", aLong, "_LEVEL", aInt,
			"_EXTRA_FILES", arrayOf(aString), "_CREATION_TIME", orNull(`{"type":"long","logicalType":"timestamp-millis"}`),
			"_DELETE_ROW_COUNT", orNull(aLong), "_EMBEDDED_FILE_INDEX", orNull(aBytes), "_FILE_SOURCE", orNull(aInt),
			"_VALUE_STATS_COLS", orNull(arrayOf(aString)), "_EXTERNAL_PATH", orNull(aString), "_FIRST_ROW_ID", orNull(aLong),
			"_WRITE_COLS", orNull(arrayOf(aString)))))

	indexManifestFile = newAvroFile("index-manifest-", record("record",
		"_VERSION", aInt, "_KIND", aInt, "_PARTITION", aBytes, "_BUCKET", aInt, "_INDEX_TYPE", aString,
		"_FILE_NAME", aString, "_FILE_SIZE", aLong, "_ROW_COUNT", aLong,
		"_DELETIONS_VECTORS_RANGES", orNull(arrayOf(orNull(record("record__DELETIONS_VECTORS_RANGES",
			"f0", aString, "f1", aInt, "f2", aInt, "_CARDINALITY", orNull(aLong))))),
		"_EXTERNAL_PATH", orNull(aString)))
)

// checksumMark precedes a file's checksum in its name, since Avro has none.
const checksumMark = "-crc"

func checksumSuffix(data []byte) string {
	return fmt.Sprintf("%s%08x", checksumMark, checksummed.Checksum(data))
}

func encodeRecords[T any](kind avroFile, marker [16]byte, records []T) ([]byte, error) {
	var file bytes.Buffer
	w, err := ocf.NewWriter(&file, kind.schema(), ocf.WithSchema(kind.text), ocf.WithSyncMarker(marker))
	for i := 0; i < len(records) && err == nil; i++ {
		err = w.Encode(&records[i])
	}
	if err != nil {
		return nil, err
	}
	err = w.Close()
	return file.Bytes(), err
}

func decodeRecords[T any](data []byte) (records []T, err error) {
	r, err := ocf.NewReader(bytes.NewReader(data), ocf.WithDecodeOpts(avro.SkipUnknown()))
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	// No real record takes as little as a byte, however well it is compressed.
	for len(records) <= len(data) {
		var next T
		if err := r.Decode(&next); errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return nil, err
		}
		records = append(records, next)
	}
	return nil, errors.New("it has more records than bytes")
}

// readRecords reads a file of the manifest folder. Its size is checked if that is known, and not 0.
func readRecords[T any](ctx context.Context, t *table, name string, size int64) ([]T, error) {
	key := t.key(manifestDir, name)
	data, err := t.read(ctx, key)
	switch {
	case err != nil:
		return nil, err
	case size != 0 && size != int64(len(data)):
		return nil, t.damaged(key, fmt.Sprintf("it has %d bytes, and should have %d", len(data), size))
	case strings.Contains(name, checksumMark) && !strings.HasSuffix(name, checksumSuffix(data)):
		return nil, t.damaged(key, "its checksum does not match")
	}
	records, err := decodeRecords[T](data)
	if err != nil {
		return nil, t.damaged(key, err)
	}
	return records, nil
}
