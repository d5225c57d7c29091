package table

import (
	"errors"
	"slices"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
)

// Exam tells a tablet what is known of a snapshot, for it to check itself against.
type Exam struct {
	Snapshot    ids.SnapshotID
	LakeDamaged bool
	DamagedSSTs []ids.FileID
}

// Examination is what an open tablet finds of itself.
type Examination struct {
	Findings Findings
	// These are set if those are damaged.
	KV, Index, LogDamaged bool
	// OnlyKV is set if the lake and the changelog are both damaged, and the KV is whole.
	OnlyKV bool
	// Differs is set if the KV and the lake both read well, and disagree.
	Differs bool
	// Restorable is set if the index has every damaged SST.
	Restorable bool
	Visible    ids.Offset
}

// Findings lists what is wrong with a table, each thing once.
type Findings []api.Finding

// Note adds err if it is damage, and returns any other.
func (f *Findings) Note(part string, err error) (damaged bool, _ error) {
	if !errors.Is(err, errs.ErrCorrupt) && !errors.Is(err, errs.ErrStopped) {
		return false, err
	}
	f.Add(part, err.Error())
	return true, nil
}

// Add leaves out a text that is listed already.
func (f *Findings) Add(part, text string) {
	if !slices.ContainsFunc(*f, func(known api.Finding) bool { return known.Text == text }) {
		*f = append(*f, api.Finding{Part: part, Text: text})
	}
}
