package lake

import (
	"context"
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// Streamed is a table whose streaming readers follow the changelog files of its commits.
// The last of its system columns holds a record's kind: 0 to 3, for +I, -U, +U and -D.
type Streamed interface {
	Table
	// NewChangelogKey returns an unused store key for a changelog file.
	NewChangelogKey(columns *schema.Schema, bucket int, partition []schema.Value) string
	// Changelog lists, in order, the changelog files of a snapshot on the Timeline.
	// It fails with errs.ErrStopped if Tarn cannot read files of their kind.
	Changelog(ctx context.Context, id ids.SnapshotID) ([]DataFile, error)
	// ExpireThrough takes the snapshots up to id off the Timeline, with their changelogs.
	// The current one stays. One that is pinned or tagged can still be read.
	ExpireThrough(ctx context.Context, id ids.SnapshotID) error
}

// ChangelogFile is a file of records, laid out as a data file is.
type ChangelogFile struct {
	DataFile
	// Retractions counts its -U and -D records.
	Retractions int64
}

// KindField returns the column that holds the kind of each record of a changelog file.
func KindField(table Streamed, columns *schema.Schema) schema.Field {
	system := table.SystemColumns(columns)
	return system[len(system)-1].Field
}

// WriteChangelog is WriteFile for a changelog file. Each batch has KindField before the table's columns.
func WriteChangelog(ctx context.Context, s store.Store, table Streamed, file NewFile, batches iter.Seq[arrow.RecordBatch]) (DataFile, error) {
	file.Columns = &schema.Schema{ID: file.Columns.ID, Fields: slices.Concat([]schema.Field{KindField(table, file.Columns)}, file.Columns.Fields)}
	return WriteFile(ctx, s, changelogLayout{table}, file, batches)
}

// changelogLayout names a file as a changelog's, and leaves the kinds to its writer.
type changelogLayout struct{ Streamed }

func (t changelogLayout) NewDataKey(columns *schema.Schema, bucket int, partition []schema.Value) string {
	return t.NewChangelogKey(columns, bucket, partition)
}

func (t changelogLayout) SystemColumns(columns *schema.Schema) []SystemColumn {
	system := t.Streamed.SystemColumns(columns)
	return system[:len(system)-1]
}

// CloneAsChangelog returns a changelog file that inserts a data file's rows. It cannot be that
// file itself, since an expiry deletes a snapshot's changelog files whatever else names them.
func CloneAsChangelog(ctx context.Context, s store.Store, table Streamed, columns *schema.Schema, file DataFile) (ChangelogFile, error) {
	from, err := s.Key(file.Path)
	if err != nil {
		return ChangelogFile{}, err
	}
	to := table.NewChangelogKey(columns, file.Bucket, file.Partition)
	file.Path = s.Location(to)
	return ChangelogFile{DataFile: file}, store.Clone(ctx, s, from, to)
}
