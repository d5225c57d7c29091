// Package unionread reads a table as its readable snapshot plus its changelog
// tail. It masks rows with bitmaps and never compares keys (R6). It is a part
// of the engine, not a stable API.
package unionread

import (
	"context"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

// Source is the tablets of one table, in this process or behind a server.
type Source interface {
	// GetLakeDvSnapshot returns a bucket's masks from a leased snapshot up to an offset of its Point.
	GetLakeDvSnapshot(ctx context.Context, snapshot ids.SnapshotID, bucket int, planned []string, end ids.Offset) (Masks, error)
	// ReadTail emits the tail's live rows. emit takes over the batch, and must not keep the RowIds.
	ReadTail(ctx context.Context, tail Tail, emit func(arrow.RecordBatch, []ids.RowID) error) error
	// RowIDs returns the RowId at each position of a data file.
	RowIDs(ctx context.Context, snapshot ids.SnapshotID, path string) ([]ids.RowID, error)
}

// Tail asks for the rows of the changelog batches that start in [From, To).
type Tail struct {
	Bucket   int
	From, To ids.Offset
	Masked   dv.LogDV
	Fields   []schema.Field
}

// Table is what a reader needs to know about a table.
type Table struct {
	Layout  catalog.Layout
	Columns *schema.Schema
	Format  lake.Format
	Lake    lake.Table
	Store   store.Store
	Source  Source
	// Far says that Source waits for a network, so that its tablets are asked at once.
	Far bool
}

// RowIDColumn is the name of the virtual column of RowIds (R10).
const RowIDColumn = "__rowid"

// FreeName returns name, with as many underscores before it as set it apart from the table's columns.
func FreeName(name string, columns *schema.Schema) string {
	for _, f := range columns.Fields {
		if strings.EqualFold(f.Name, name) {
			return FreeName("_"+name, columns)
		}
	}
	return name
}
