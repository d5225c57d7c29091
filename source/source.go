// Package source holds what all change sources share. A source turns another system's changes
// into Arrow batches whose rows each have a change.Mark.
//
// The packages under it, each of which imports only those after it:
//
//	debezium  Debezium's envelope, types, schema changes and positions
//	convert   cells to the values of a column whose type is known
//	infer     the types that hold an input's cells
//	jsonrow   JSON objects to cells
//	cell      a value as it was written
package source
