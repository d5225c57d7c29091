package iceberg

import (
	"cmp"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

const (
	metadataDir = "metadata"
	dataDir     = "data"
	// Folders only help a person to browse, so they may be cut short: manifests hold the real values.
	maxSlugBytes       = 32
	maxPartitionLevels = 4
)

// NewDataKey returns a key such as data/region-north_east/bucket-3/UUID.parquet.
// It has no percent sign, which only some readers decode, and no equals sign,
// from which some would infer a column.
func (t *lakeTable) NewDataKey(columns *schema.Schema, bucket int, partition []schema.Value) string {
	parts := []string{t.dir, dataDir}
	for i, p := range t.layout.Partitions[:min(len(t.layout.Partitions), len(partition), maxPartitionLevels)] {
		if at := columns.Index(p.FieldID); at >= 0 {
			f := columns.Fields[at]
			parts = append(parts, slug(f.Name, "")+"-"+slug(partitionText(p, f.Type, partition[i]), "-"))
		}
	}
	if t.layout.Buckets > 1 {
		parts = append(parts, "bucket-"+strconv.Itoa(bucket))
	}
	return path.Join(append(parts, lake.FileUUID(t.env).String()+".parquet")...)
}

func partitionText(p schema.Partition, source schema.Type, v schema.Value) string {
	n, _ := v.(int64)
	switch {
	case v == nil:
		return "null"
	case p.Transform == schema.Year:
		return strconv.FormatInt(1970+n, 10)
	case p.Transform == schema.Month:
		return time.Date(1970, time.Month(1+n), 1, 0, 0, 0, 0, time.UTC).Format("2006-01")
	case p.Transform == schema.Hour:
		return time.Unix(n*60*60, 0).UTC().Format("2006-01-02-15")
	default:
		return fmt.Sprint(defaultJSON(p.ResultType(source), v))
	}
}

// slug returns a short word for text, of ASCII letters, digits, underscores and the characters in extra.
func slug(text, extra string) string {
	word := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune(extra, r) {
			return r
		}
		return '_'
	}, text[:min(len(text), maxSlugBytes)])
	return cmp.Or(word, "_")
}
