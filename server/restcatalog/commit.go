package restcatalog

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/lake"
)

// maxCommitBytes holds the ids of a few hundred thousand expired snapshots.
const maxCommitBytes = 8 << 20

// tableChange is the specification's CommitTableRequest.
type tableChange struct {
	Identifier   *identifier      `json:"identifier,omitempty"`
	Requirements *json.RawMessage `json:"requirements"`
	Updates      *json.RawMessage `json:"updates"`
}

func (s *service) commitTable(w http.ResponseWriter, r *http.Request) error {
	var change tableChange
	if err := s.readCommit(w, r, &change); err != nil {
		return err
	}
	id := inPath(r)
	if named := change.Identifier; named != nil && (named.Name != id.Name || !slices.Equal(named.Namespace, id.Namespace)) {
		return errs.Invalidf("the commit names another table than its path does")
	}
	metadata, err := s.commit(w, r, id, change)
	if err != nil {
		return err
	}
	return replyTable(w, metadata)
}

// commitTransaction serves the engines that send every commit as a transaction, such as DuckDB.
func (s *service) commitTransaction(w http.ResponseWriter, r *http.Request) error {
	var transaction struct {
		Changes []tableChange `json:"table-changes"`
	}
	if err := s.readCommit(w, r, &transaction); err != nil {
		return err
	}
	switch changes := transaction.Changes; {
	case len(changes) > 1:
		return errs.Newf(errs.ErrDenied, "a transaction can change one Tarn table, and this has %d changes. Commit to each table by itself", len(changes))
	case len(changes) == 0 || changes[0].Identifier == nil:
		return errs.Invalidf("a transaction needs the list table-changes, with one change that has an identifier")
	default:
		if _, err := s.commit(w, r, *changes[0].Identifier, changes[0]); err != nil {
			return err
		}
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (s *service) readCommit(w http.ResponseWriter, r *http.Request, into any) error {
	if err := s.require(r, rpc.AdminRole); err != nil {
		return err
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxCommitBytes))
	if err == nil {
		err = json.Unmarshal(body, into)
	}
	if err != nil {
		return errs.Invalidf("the commit cannot be read as JSON of up to %d MB: %w", maxCommitBytes>>20, err)
	}
	return nil
}

func (s *service) commit(w http.ResponseWriter, r *http.Request, id identifier, change tableChange) (none lake.Metadata, _ error) {
	if change.Requirements == nil || change.Updates == nil {
		return none, errs.Invalidf("a commit needs the lists requirements and updates")
	}
	table, err := s.table(r, id)
	if err != nil {
		return none, err
	}
	body, err := json.Marshal(change)
	if err != nil {
		return none, err
	}
	// Logging a large delete takes a while.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
	// A commit that has begun is not left in doubt because its client went away.
	metadata, err := table.CommitToLake(context.WithoutCancel(r.Context()), body)
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(replyTimeout))
	if err != nil && classify(err).Code >= http.StatusInternalServerError {
		// After a 503 a client would send the commit again, take the conflict for failure, and delete committed files.
		return none, failf(http.StatusInternalServerError, "CommitStateUnknownException", "%v", err)
	}
	return metadata, err
}
