package api

// Mode says what is done with a batch's rows.
type Mode int

// The modes have the numbers of tarn.v1.WriteMode.
const (
	Upsert Mode = iota
	// Partial is an upsert that leaves the columns that a row lacks as they are.
	Partial
	Delete
	// Update is a partial write that no merge engine combines or passes over.
	Update
)

// Identity lets a write be retried (R3). The zero value gives it none.
type Identity struct {
	Writer   string
	Sequence uint64
}

// LentWriterPrefix starts the ids that clients make up for their own retries. A table forgets those after a day.
const LentWriterPrefix = "~"

// WriteResult says what became of a write's rows.
type WriteResult struct {
	Inserted int64 `json:"inserted"`
	Updated  int64 `json:"updated"`
	Deleted  int64 `json:"deleted"`
	// Unchanged counts rows that left their key as it was: an equal row, one that
	// the merge engine passed over, or a delete of an absent key.
	Unchanged int64 `json:"unchanged"`
	// Ignored counts deletes that the option delete.behavior dropped.
	Ignored int64 `json:"ignored"`
	// Replayed counts rows left out because the table had them already, by their writer's sequence number or their source.
	Replayed int64 `json:"replayed"`
}

// Rows returns how many rows are accounted for.
func (c WriteResult) Rows() int64 {
	return c.Inserted + c.Updated + c.Deleted + c.Unchanged + c.Ignored + c.Replayed
}

// Add adds other to c.
func (c *WriteResult) Add(other WriteResult) {
	c.Inserted += other.Inserted
	c.Updated += other.Updated
	c.Deleted += other.Deleted
	c.Unchanged += other.Unchanged
	c.Ignored += other.Ignored
	c.Replayed += other.Replayed
}

// LoadOptions says how to apply a whole input.
type LoadOptions struct {
	// ID names the load's transaction, in at most 128 bytes. If one with this id has committed in the table's
	// namespace in the last 48 hours, the same input returns its result, and any other is refused. Empty means a new id.
	ID string
	// Committed, if set, is called as soon as the load has committed, before its round.
	Committed func(LoadResult) `wire:"-"`
	// Delete deletes the input's keys instead of writing its rows.
	Delete bool `wire:"-"`
	// Partial leaves the columns that the input lacks as they are.
	Partial bool `wire:"-"`
	// Evolve adds the input's new columns to the table, in the same transaction as its rows.
	Evolve bool
	// NoTier leaves the changes in the changelog. Otherwise, in a folder,
	// the lake is current when the load returns. After Connect the server decides when to tier.
	NoTier bool `wire:"-"`
	// Progress, if set, is called as rows are applied. None of them shows before the commit.
	Progress func(applied, total int64) `wire:"-"`
	// DryRun checks the input and counts what it would change, and changes nothing.
	DryRun bool
	// DeleteMissing makes the table equal to the input, whatever its merge engine, and
	// writes only the difference. A row that is written during the load is not deleted.
	DeleteMissing bool
	// DeleteMost lets DeleteMissing delete more than half of the rows.
	DeleteMost bool
	// Source names where the input is from, and is stored with the write: the same
	// input from the same source is applied once, however often it is loaded.
	Source string
	// Refused, if set, hears of a row, counted from 0, that the table cannot take.
	// After a lost connection it may hear of a row again, or not hear of one that SkipRefused left out.
	Refused func(row int64, reason error) `wire:"-"`
	// SkipRefused leaves out the rows that are bad only for what their key holds,
	// such as one that makes a sum overflow. Otherwise one of them fails the load.
	SkipRefused bool
}

// LoadResult says what a load did.
type LoadResult struct {
	// ID is the transaction's. A dry run has none.
	ID string `json:"id,omitempty"`
	// AlreadyCommitted says that an earlier attempt with this id had committed. The counts are then that attempt's.
	AlreadyCommitted bool `json:"already_committed"`
	WriteResult      `wire:"counts"`
	// RepeatedKeys counts the keys that the input has more than once.
	RepeatedKeys int64 `json:"repeated_keys"`
	// TieringStopped, of class ErrStopped, is set if the rows were written but could not go to the lake.
	TieringStopped error `json:"-" wire:"-"`
}

// LoadRequest is a load as the engine gets it: the caller's options, and what the layers between add.
type LoadRequest struct {
	LoadOptions
	// Update gives the rows that match Where the values of the input's one row. Delete with a Where deletes them.
	Update bool `wire:"-"`
	Where  string
	// Truncate deletes every row. Such a load has no input, nor has a Delete with Where.
	Truncate bool
	// Settled is as in TransactionRequest.
	Settled *uint32
	// CheckTruncate, if set, may forbid an input to truncate the table.
	CheckTruncate func() error `wire:"-"`
}

// Mode returns what the load does with its rows.
func (r LoadRequest) Mode() Mode {
	switch {
	case r.Update:
		return Update
	case r.Delete:
		return Delete
	case r.Partial:
		return Partial
	}
	return Upsert
}

// HasRows reports whether the load reads an input.
func (r LoadRequest) HasRows() bool { return !r.Truncate && (!r.Delete || r.Where == "") }

// SetMode undoes Mode.
func (r *LoadRequest) SetMode(mode Mode) {
	r.Update, r.Delete, r.Partial = mode == Update, mode == Delete, mode == Partial
}
