package tarn

import "context"

// Status returns the table's state.
func (t *Table) Status(ctx context.Context) (Status, error) {
	return byName(ctx, t, backendTable.Status)
}

// Files lists the data files of the readable snapshot.
func (t *Table) Files(ctx context.Context) ([]File, error) {
	files, err := byName(ctx, t, backendTable.Files)
	return orEmpty(files), err
}

// Snapshots lists the lake table's snapshots, oldest first.
func (t *Table) Snapshots(ctx context.Context) ([]Snapshot, error) {
	snapshots, err := byName(ctx, t, backendTable.Snapshots)
	return orEmpty(snapshots), err
}

// Storage says where the table's bytes are. It lists the table's folders, so it costs more than [Table.Status].
func (t *Table) Storage(ctx context.Context) ([]Usage, error) {
	usage, err := byName(ctx, t, backendTable.Storage)
	return orEmpty(usage), err
}

// TraceKey finds a key, given as to [Table.Get]. It reads the key columns of the data files that may have it.
func (t *Table) TraceKey(ctx context.Context, key ...any) (KeyTrace, error) {
	trace, err := byName(ctx, t, func(t backendTable, ctx context.Context) (KeyTrace, error) { return t.TraceKey(ctx, key) })
	trace.LakeRows = orEmpty(trace.LakeRows)
	return trace, err
}
