// Package merge holds the merge engines, which decide what a write does to a key.
package merge

// Change is one incoming row. For a delete, only its key need be set.
type Change struct {
	Row    []byte
	Delete bool
}

// Action is what an engine decides.
type Action int

// The actions.
const (
	Keep Action = iota
	Replace
	Delete
)

// Decision is an action and, for Replace, the new row.
type Decision struct {
	Action Action
	Row    []byte
}

// Engine is a pure function (R4). old is nil if the key has no row. All rows
// are in the table's newest schema. An error is bad input, and refuses the batch.
type Engine func(old []byte, change Change) (Decision, error)

// Last lets the latest write win.
func Last(_ []byte, change Change) (Decision, error) {
	if change.Delete {
		return Decision{Action: Delete}, nil
	}
	return Decision{Replace, change.Row}, nil
}
