package tarn

import "github.com/tarn-db/tarn/internal/api"

// These aliases keep each value one type, from the engine to the caller. Their fields are documented in package api.
type (
	// TableSpec says what table to create.
	TableSpec = api.TableSpec
	// Description is what a table is.
	Description = api.Description
	// Column is one column of a table.
	Column = api.Column
	// WriteResult says what became of a write's rows.
	WriteResult = api.WriteResult
	// LoadOptions says how to apply a whole input.
	LoadOptions = api.LoadOptions
	// LoadResult says what a load did.
	LoadResult = api.LoadResult
	// TransactionResult is a transaction's outcome.
	TransactionResult = api.TransactionResult
	// TableResult is what a transaction did to one table.
	TableResult = api.TableResult
	// Position is how far a program has read a source.
	Position = api.Position
	// Query says what to read.
	Query = api.Query
	// Status is a table's state.
	Status = api.Status
	// File is a Parquet file of the lake table.
	File = api.File
	// Snapshot is one commit to the lake table.
	Snapshot = api.Snapshot
	// Usage is the stored bytes that one reason accounts for.
	Usage = api.Usage
	// KeyTrace says where one key's rows lie, at about one moment.
	KeyTrace = api.KeyTrace
	// StoredRow is where lookups read a row.
	StoredRow = api.StoredRow
	// LakeRow is one row of a data file, and what masks it.
	LakeRow = api.LakeRow
	// TierResult says what a round did.
	TierResult = api.TierResult
	// CompactOptions changes what Table.Compact rewrites.
	CompactOptions = api.CompactOptions
	// CompactResult says what a compaction rewrote.
	CompactResult = api.CompactResult
	// CheckpointResult says how large a checkpoint is, and how much of it the one before lacked.
	CheckpointResult = api.CheckpointResult
	// GCOptions changes what Table.GC removes.
	GCOptions = api.GCOptions
	// GCResult lists everything that a table had before a gc.
	GCResult = api.GCResult
	// KeptItems is what one rule of retention keeps.
	KeptItems = api.KeptItems
	// StoredItem is a snapshot or a file.
	StoredItem = api.StoredItem
	// VerifyOptions changes how DB.Verify runs.
	VerifyOptions = api.VerifyOptions
	// Finding is one thing that is wrong with a table.
	Finding = api.Finding
	// RecoverOptions says how far DB.Recover may go.
	RecoverOptions = api.RecoverOptions
	// RecoverResult says what was wrong, what was or would be done, and what that loses.
	RecoverResult = api.RecoverResult
	// Cluster says where a cluster's work runs.
	Cluster = api.Cluster
	// Node is a live server of a cluster.
	Node = api.Node
	// Placement names, by id, the nodes that run a table's parts.
	Placement = api.Placement
	// Endpoints are the URLs of a server's Iceberg REST catalogs.
	Endpoints = api.Endpoints
	// TabletStatus gives the changelog offsets that one bucket's writes have reached.
	TabletStatus = api.TabletStatus
)

// orEmpty makes a list that is nil an empty one, which JSON shows as [].
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
