// Package ids gives each kind of number a type, so that one cannot stand in for another.
package ids

import "fmt"

// Offset numbers the records of one tablet's changelog from 0.
type Offset uint64

// RowID names a row version: the offset of the +I or +U that made it.
type RowID uint64

// Position numbers the rows of one data file from 0.
type Position uint32

// FileID names a data file for as long as it stays in Tarn's snapshots. It is
// random, so it is not reused after a crash.
type FileID uint64

func (id FileID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// SnapshotID is the lake format's id of a snapshot.
type SnapshotID int64

// NoSnapshot stands for the empty table before the first commit.
const NoSnapshot SnapshotID = 0
