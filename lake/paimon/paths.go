package paimon

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/lake"
)

// The folders of a table, and the starts of the numbered files' names.
const (
	schemaDir     = "schema"
	snapshotDir   = "snapshot"
	manifestDir   = "manifest"
	indexDir      = "index"
	statisticsDir = "statistics"
	tagDir        = "tag"
	// longDir has the partitions whose own folders would have too long a name.
	longDir = "long-partitions"

	schemaPrefix    = "schema-"
	snapshotPrefix  = "snapshot-"
	bucketPrefix    = "bucket-"
	changelogPrefix = "changelog-"

	// A name has 255 bytes at most on a disk, and a whole key 1,024 on S3.
	mostNameBytes, mostFolderBytes = 255, 512
)

func (t *table) key(parts ...string) string { return t.dir + "/" + path.Join(parts...) }

func numberedName(prefix string, n int64) string { return prefix + strconv.FormatInt(n, 10) }

// numberOf undoes numberedName.
func numberOf(prefix, name string) (n int64, ok bool) {
	n, _ = strconv.ParseInt(strings.TrimPrefix(name, prefix), 10, 64)
	return n, n >= 0 && name == numberedName(prefix, n)
}

// numbered returns, in order, the numbers of the files in dir that numberedName could have named.
func (t *table) numbered(ctx context.Context, dir, prefix string) (numbers []int64, err error) {
	entries, err := t.store.List(ctx, dir)
	for _, e := range entries {
		if n, ok := numberOf(prefix, e.Name); ok {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// isName reports whether a name from metadata stays within its folder.
func isName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, `/\`)
}

func (t *table) NewDataKey(columns *schema.Schema, bucket int, partition []schema.Value) string {
	return t.newFileKey("data-", columns, bucket, partition)
}

func (t *table) NewChangelogKey(columns *schema.Schema, bucket int, partition []schema.Value) string {
	return t.newFileKey(changelogPrefix, columns, bucket, partition)
}

func (t *table) newFileKey(prefix string, columns *schema.Schema, bucket int, partition []schema.Value) string {
	folder := bucketFolder(partitionFields(t.layout, columns), partition, bucket)
	if len(folder) > mostFolderBytes || slices.ContainsFunc(strings.Split(folder, "/"), func(name string) bool { return len(name) > mostNameBytes }) {
		folder = path.Join(longDir, path.Base(folder))
	}
	return t.key(folder, prefix+lake.FileUUID(t.env).String()+"-0.parquet")
}

// bucketFolder is where Paimon looks for a data file, since a manifest has only its name.
func bucketFolder(fields []schema.Field, partition []schema.Value, bucket int) string {
	var folder strings.Builder
	for i, v := range partition {
		fmt.Fprintf(&folder, "%s=%s/", escape(fields[i].Name), escape(partitionText(fields[i].Type, v)))
	}
	return folder.String() + numberedName(bucketPrefix, int64(bucket))
}

const blankPartition = "__DEFAULT_PARTITION__"

// partitionText is Java's toString of the value as Paimon holds it. A date is its number of days.
func partitionText(t schema.Type, v schema.Value) string {
	switch v := v.(type) {
	case nil:
		return blankPartition
	case string:
		if strings.TrimFunc(v, isJavaSpace) == "" {
			return blankPartition
		}
	case decimal128.Num:
		return string(text.Append(nil, t, v))
	case int64:
		if t.Kind == schema.Timestamp || t.Kind == schema.TimestampTZ {
			return timestampText(time.UnixMicro(v).UTC())
		}
	}
	return fmt.Sprint(v)
}

func isJavaSpace(r rune) bool {
	return 0x1c <= r && r <= 0x1f || unicode.IsSpace(r) && !strings.ContainsRune("\u0085\u00a0\u2007\u202f", r)
}

func timestampText(at time.Time) string {
	layout := "2006-01-02T15:04"
	switch {
	case at.Nanosecond()%int(time.Millisecond) != 0:
		layout += ":05.000000"
	case at.Nanosecond() != 0:
		layout += ":05.000"
	case at.Second() != 0:
		layout += ":05"
	}
	if at.Year() > 9999 {
		return "+" + at.Format(layout)
	}
	return at.Format(layout)
}

func escape(name string) string {
	var escaped strings.Builder
	for _, b := range []byte(name) {
		if b < ' ' || strings.IndexByte("\"#%'*/:=?\\\x7f{}[]^", b) >= 0 {
			fmt.Fprintf(&escaped, "%%%02X", b)
		} else {
			escaped.WriteByte(b)
		}
	}
	return escaped.String()
}

func (t *table) KindOf(key string) string {
	folder, _, _ := strings.Cut(strings.TrimPrefix(key, t.dir+"/"), "/")
	switch {
	case folder == manifestDir:
		return "manifest"
	case folder == indexDir:
		return "deletes"
	case holdsData(folder) && strings.HasPrefix(path.Base(key), changelogPrefix):
		return "stream"
	case holdsData(folder):
		return "data"
	}
	return "metadata"
}

// holdsData reports whether a folder directly under the table's is one of data files.
func holdsData(folder string) bool {
	return folder == longDir || strings.HasPrefix(folder, bucketPrefix) || strings.Contains(folder, "=")
}
