package resume

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// Anyone with the same input may take an unfinished load over, since that is how
// a command resumes. If its first owner is in fact alive, both would count the
// one application as theirs. So a takeover leaves a note, named after the load
// and its new owner, from which the first learns that it must load again.

// noteRetention is far longer than a client retries.
const noteRetention = 24 * time.Hour

func (r *Registry) notesDir() string { return r.dir + "-taken" }

// owns reports whether the load is this id's. The caller holds mu.
func (r *Registry) owns(writer string, id uint64) (bool, error) {
	notes, err := r.names(r.notesDir())
	owner := writer
	for _, note := range notes {
		if strings.HasPrefix(note, writer+"-") {
			owner = note
		}
	}
	return strings.HasSuffix(owner, idSuffix(id)), err
}

// takeOver makes the load this id's, and reports whether it was another's. The caller holds mu.
func (r *Registry) takeOver(writer string, id uint64) (taken bool, err error) {
	if owned, err := r.owns(writer, id); owned || err != nil {
		return false, err
	}
	return true, r.replaceNotes(r.notesDir(), writer+"-", writer+idSuffix(id))
}

// replaceNotes leaves a note in place of those that start with prefix, and deletes the old ones.
func (r *Registry) replaceNotes(dir, prefix, name string) error {
	notes, err := r.store.List(uncancelled, dir)
	if err == nil {
		err = r.create(dir, name)
	}
	for _, note := range notes {
		if err == nil && note.Name != name && (strings.HasPrefix(note.Name, prefix) || time.Since(note.Modified) > noteRetention) {
			err = r.store.Delete(uncancelled, path.Join(dir, note.Name))
		}
	}
	return errors.Join(err, r.store.Settle(uncancelled, dir))
}

// ReceiptFormat spells a load's id and its writer id.
const ReceiptFormat = "%x %s"

// FinishLoad says that the result with this receipt has reached its client.
// superseded means that the load is another's now, and the client must load again.
func (r *Registry) FinishLoad(receipt string) (superseded bool, err error) {
	var id uint64
	var writer string
	if _, err := fmt.Sscanf(receipt, ReceiptFormat, &id, &writer); err != nil {
		return false, errs.Invalidf("%.80q is not the receipt of a load", receipt)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if owned, err := r.owns(writer, id); !owned || err != nil {
		return err == nil, err
	} else if r.claims[writer].running {
		return false, errs.Newf(errs.ErrRetry, "another try of the load is still running")
	}
	return false, r.forgetLocked(writer)
}
