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

// WriteResult says what became of a write's rows. After an error, the error says how many were applied.
type WriteResult struct {
	Inserted int64 `json:"inserted"`
	Updated  int64 `json:"updated"`
	Deleted  int64 `json:"deleted"`
	// Unchanged counts rows that left their key as it was: an equal row, one that
	// the merge engine passed over, or a delete of an absent key.
	Unchanged int64 `json:"unchanged"`
	// Ignored counts deletes that the option delete.behavior dropped.
	Ignored int64 `json:"ignored"`
	// Replayed counts rows left out because an earlier try had applied them.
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
	// Delete deletes the input's keys instead of writing its rows.
	Delete bool `wire:"-"`
	// Partial leaves the columns that the input lacks as they are.
	Partial bool `wire:"-"`
	// Evolve adds the input's new columns to the table, once the input has proved valid.
	Evolve bool
	// NoTier leaves the changes in the changelog. Otherwise, in a folder,
	// the lake is current when the load returns. After Connect the server decides when to tier.
	NoTier bool `wire:"-"`
	// Progress, if set, is called as rows are applied.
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
	// After a lost connection it may hear of a row again, or, if the result has
	// Replayed rows, not hear of one among those that SkipRefused left out.
	Refused func(row int64, reason error) `wire:"-"`
	// SkipRefused leaves out the rows that are bad only for what their key holds,
	// such as one that makes a sum overflow. Otherwise one of them fails the load.
	SkipRefused bool
}

// LoadResult says what a load did.
type LoadResult struct {
	WriteResult `wire:"counts"`
	// RepeatedKeys counts the keys that the input has more than once.
	RepeatedKeys int64 `json:"repeated_keys"`
	// TieringStopped, of class ErrStopped, is set if the rows were written but could not go to the lake.
	TieringStopped error `json:"-" wire:"-"`
}

// LoadRequest is a load as the engine gets it: the caller's options, and what the layers between add.
type LoadRequest struct {
	LoadOptions
	// Update gives the rows that match Where the values of the input's one row.
	Update bool `wire:"-"`
	Where  string
	// Fresh never resumes an earlier load, nor lets a later one resume this.
	Fresh bool `wire:"-"`
	// ID, if not 0, makes the load resumable even after it has succeeded, until FinishLoad.
	ID uint64 `wire:"load_id"`
	// EarlierTries counts the times that ID was sent before. None of those can run after this one.
	EarlierTries uint32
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

// SetMode undoes Mode.
func (r *LoadRequest) SetMode(mode Mode) {
	r.Update, r.Delete, r.Partial = mode == Update, mode == Delete, mode == Partial
}

// LoadReply is a load's result as the engine gives it.
type LoadReply struct {
	LoadResult
	// Receipt, if set, is for FinishLoad.
	Receipt string
}
