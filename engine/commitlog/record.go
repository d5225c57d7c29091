package commitlog

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/tablet"
)

// record is one entry of the log, stored as JSON. It has one of its fields.
type record struct {
	// Checkpoint takes the place of all earlier records.
	Checkpoint *state     `json:"checkpoint,omitempty"`
	Commit     *Commit    `json:"commit,omitempty"`
	Abort      *Entry     `json:"abort,omitempty"`
	Claim      *claim     `json:"claim,omitempty"`
	Pin        *pinRecord `json:"pin,omitempty"`
	Unpin      *api.PinID `json:"unpin,omitempty"`
	// Forget is the UUID of a table that has been dropped.
	Forget string `json:"forget,omitempty"`
}

// Commit decides an attempt. Small transactions that come together share one.
type Commit struct {
	Attempt uint64  `json:"attempt"`
	Entries []Entry `json:"entries"`
	Parts   []Part  `json:"parts,omitempty"`
	// Proposals has the UUIDs of the tables whose proposed definitions it makes theirs.
	Proposals []string       `json:"proposals,omitempty"`
	Positions []api.Position `json:"positions,omitempty"`
}

// Part is one tablet's part in a commit.
type Part struct {
	Tablet
	tablet.Part
}

// Tablet names a bucket of a table of the log's namespace.
type Tablet struct {
	Table  string `json:"table"`
	UUID   string `json:"uuid"`
	Bucket int    `json:"bucket"`
}

func (t Tablet) key() string { return t.UUID + "/" + strconv.Itoa(t.Bucket) }

// claim says that a tablet has a new owner.
type claim struct {
	Tablet
	Fence uint64 `json:"fence"`
}

// Entry is what is remembered of one transaction.
type Entry struct {
	ID        string    `json:"id"`
	Time      time.Time `json:"time"`
	Committed bool      `json:"committed,omitempty"`
	// Named says that the id may be sent again or asked about, and so is kept for IDRetention.
	Named  bool   `json:"named,omitempty"`
	Digest string `json:"digest,omitempty"`
	// Fresh says that this process has just made the id up, so that no archive need be searched for it.
	Fresh bool `json:"-"`
	// Settled counts the times that the id has been settled as aborted.
	Settled      uint32        `json:"settled,omitempty"`
	Tables       []TableResult `json:"tables,omitempty"`
	RepeatedKeys int64         `json:"repeated_keys,omitempty"`
}

// TableResult is what a transaction did to one table.
type TableResult struct {
	UUID string `json:"uuid"`
	// Schema is the id of the columns that its input was read under.
	Schema int `json:"schema,omitempty"`
	api.TableResult
}

// Result returns the entry as a caller is told of it.
func (e Entry) Result() api.TransactionResult {
	result := api.TransactionResult{ID: e.ID, Time: e.Time, Committed: e.Committed, Settled: e.Settled, RepeatedKeys: e.RepeatedKeys}
	for _, table := range e.Tables {
		result.Tables = append(result.Tables, table.TableResult)
		result.Add(table.WriteResult)
	}
	return result
}

// state is what the records so far add up to.
type state struct {
	// ID is random. A changelog's undecided batches name it, so that they are not taken for aborted by a log that has replaced this one.
	ID      uint64                  `json:"id"`
	Tablets map[string]*tabletState `json:"tablets,omitempty"`
	// Proposals has, by a table's UUID, the last attempt to commit a definition of it.
	Proposals map[string]uint64 `json:"proposals,omitempty"`
	Positions map[string][]byte `json:"positions,omitempty"`
	// Dropped has when each table was dropped, by UUID, for IDRetention.
	Dropped map[string]time.Time `json:"dropped,omitempty"`
	// Recent has the newest entries, and Indexes names the files that find the named ones before them. Both have the oldest first.
	Recent  []Entry  `json:"recent,omitempty"`
	Indexes []string `json:"indexes,omitempty"`
	Pins    pinState `json:"pins,omitzero"`

	// named has the place in Recent of each id's last named entry.
	named map[string]int
}

type tabletState struct {
	Tablet
	// Fence is that of the newest owner that has claimed the tablet.
	Fence uint64 `json:"fence,omitempty"`
	// Parts are those that the tablet has not been seen to seal.
	Parts []tablet.Part `json:"parts,omitempty"`
}

func newState() *state { return (&state{}).complete() }

// complete fills in what JSON leaves out.
func (s *state) complete() *state {
	s.Tablets, s.Proposals, s.Positions, s.Dropped = orMade(s.Tablets), orMade(s.Proposals), orMade(s.Positions), orMade(s.Dropped)
	recent := s.Recent
	s.Recent, s.named = nil, map[string]int{}
	s.add(recent...)
	return s
}

func orMade[V any](m map[string]V) map[string]V {
	if m == nil {
		return map[string]V{}
	}
	return m
}

func (s *state) add(entries ...Entry) {
	for _, e := range entries {
		if e.Named {
			s.named[e.ID] = len(s.Recent)
		}
		s.Recent = append(s.Recent, e)
	}
}

func (s *state) tablet(t Tablet) *tabletState {
	if s.Tablets[t.key()] == nil {
		s.Tablets[t.key()] = &tabletState{Tablet: t}
	}
	return s.Tablets[t.key()]
}

// apply takes in a record that was written at a time.
func (s *state) apply(r record, at time.Time) {
	switch {
	case r.Checkpoint != nil:
		*s = *r.Checkpoint.complete()
	case r.Commit != nil:
		s.commit(r.Commit)
	case r.Abort != nil:
		s.add(*r.Abort)
	case r.Claim != nil:
		t := s.tablet(r.Claim.Tablet)
		t.Fence = max(t.Fence, r.Claim.Fence)
	case r.Pin != nil:
		s.Pins.add(r.Pin)
	case r.Unpin != nil:
		s.Pins.release(*r.Unpin)
	case r.Forget != "":
		s.forget(r.Forget, at)
	}
}

func (s *state) commit(c *Commit) {
	s.add(c.Entries...)
	for _, part := range c.Parts {
		t := s.tablet(part.Tablet)
		t.Parts = append(t.Parts, part.Part)
	}
	for _, uuid := range c.Proposals {
		s.Proposals[uuid] = c.Attempt
	}
	for _, position := range c.Positions {
		s.Positions[position.Source] = slices.Clone(position.Value)
		if len(position.Value) == 0 {
			delete(s.Positions, position.Source)
		}
	}
}

func (s *state) forget(uuid string, at time.Time) {
	maps.DeleteFunc(s.Tablets, func(_ string, t *tabletState) bool { return t.UUID == uuid })
	delete(s.Proposals, uuid)
	delete(s.Pins.Runs, uuid)
	s.Dropped[uuid] = at.UTC()
}
