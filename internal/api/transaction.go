package api

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// TransactionRequest says what a transaction is, apart from its writes.
type TransactionRequest struct {
	// Namespace is that of all its tables.
	Namespace string
	// ID is as in LoadOptions.
	ID string
	// Settled, if set, is how often the sender knows ID to have been settled as aborted. The attempt is
	// refused if that has happened more often. If it is nil, the count is taken when the attempt arrives.
	Settled   *uint32
	Positions []Position
}

// TableWrite is one of a transaction's writes: a load, with no Source, DryRun or ID of its own.
type TableWrite struct {
	// Table is its name. If UUID is set, a table that has another is refused.
	Table, UUID string
	LoadRequest
	// Rows is nil for a truncate, and for a delete that has a filter.
	Rows array.RecordReader `wire:"-"`
}

// Position is how far a program has read a source. It is stored by a transaction, together with the rows.
type Position struct {
	// Source is any name. It holds for the whole namespace.
	Source string `json:"source"`
	// Value means nothing to Tarn. An empty one removes the position.
	Value []byte `json:"value"`
	// Expected, if set, makes the transaction fail unless the source is at this position.
	Expected *[]byte `json:"-"`
}

// Check refuses a position that is past the limits.
func (p Position) Check() error {
	if p.Source == "" || len(p.Source) > MaxSourceBytes || !utf8.ValidString(p.Source) {
		return errs.Invalidf("a source's name is 1 to %d bytes of UTF-8", MaxSourceBytes)
	} else if len(p.Value) > MaxPositionBytes {
		return errs.Invalidf("the position of source %q has %d bytes, and may have at most %d", p.Source, len(p.Value), MaxPositionBytes)
	}
	return nil
}

// The limits of a transaction.
const (
	MaxIDBytes       = 128
	MaxSourceBytes   = 128
	MaxPositionBytes = 64 << 10
	MaxWrites        = 4096
)

// GeneratedIDPrefix starts the ids that Tarn makes up.
const GeneratedIDPrefix = "auto-"

// OtherInput is in the error for an id that has committed with other input.
const OtherInput = "with other input. Give this write an id of its own"

// NewID makes up a transaction's id.
func NewID(random func() uint64) string {
	return fmt.Sprintf("%s%016x%08x", GeneratedIDPrefix, random(), uint32(random()))
}

// CheckID refuses text that cannot be a transaction's id.
func CheckID(id string) error {
	if id == "" || len(id) > MaxIDBytes || !utf8.ValidString(id) || strings.ContainsFunc(id, unicode.IsControl) {
		return errs.Invalidf("a transaction's id is 1 to %d bytes of UTF-8, with no control character. %.140q is not", MaxIDBytes, id)
	}
	return nil
}

// TransactionResult is a transaction's outcome.
type TransactionResult struct {
	ID string `json:"id"`
	// Committed is false only in an answer about a transaction that has aborted, or was never sent.
	Committed bool `json:"committed"`
	// AlreadyCommitted says that an earlier attempt had committed. The rest is then that attempt's result.
	AlreadyCommitted bool      `json:"already_committed"`
	Time             time.Time `json:"time"`
	// WriteResult is the sum of Tables.
	WriteResult `wire:"counts"`
	Tables      []TableResult `json:"tables"`
	// RepeatedKeys is that of a load.
	RepeatedKeys int64 `json:"-"`
	// Settled counts the times that ID has been settled as aborted.
	Settled uint32 `json:"-"`
}

// LoadResult returns the result of a transaction that is one load.
func (r TransactionResult) LoadResult() LoadResult {
	return LoadResult{ID: r.ID, AlreadyCommitted: r.AlreadyCommitted, WriteResult: r.WriteResult, RepeatedKeys: r.RepeatedKeys}
}

// TableResult is what a transaction did to one table.
type TableResult struct {
	Table       string `json:"table"`
	WriteResult `wire:"counts"`
}
