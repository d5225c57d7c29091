package api

import (
	"context"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
)

// Query says what to read. The zero value reads the whole table.
type Query struct {
	// Columns names the columns to return, in order. Nil means all.
	Columns []string
	// Where is a filter in SQL, such as "status = 'open' AND total > 100".
	Where string
	// Limit is the most rows to return. Zero means all.
	Limit int64
	// LakeOnly reads the table as of its last round, as other engines see it.
	LakeOnly bool
	// RowID adds the column __rowid: the changelog offset that made each row.
	RowID bool
	// SnapshotID, unless it is zero, reads that retained snapshot of the lake, whichever
	// engine made it. Such a read is lake-only, and has today's columns. It can have
	// RowIDs only while Tarn keeps those of all its files.
	SnapshotID int64
	// AsOf, unless it is zero, does the same for the snapshot that was current at that time.
	AsOf time.Time
	// At, unless it is empty, is the id of a pin. The read has the rows and the columns that the table had
	// when that was taken. It goes with none of LakeOnly, SnapshotID and AsOf.
	At string
}

// NoRows is the Limit of a Query that wants only the schema. The root package and the wire do not take it.
const NoRows = -1

// ChangeOption adds columns to a stream of changes.
type ChangeOption int

// WithCommits adds _commit_time and _transaction.
const WithCommits ChangeOption = 1

// Reader is a table, or one of its system tables.
type Reader interface {
	Scan(ctx context.Context, query Query) (array.RecordReader, error)
	Count(ctx context.Context, query Query) (int64, error)
}
