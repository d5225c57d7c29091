package simulation

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// The table's first columns, by field id. Its key is (id, tag). Strings hold digits.
const (
	idField = 1 + iota
	tagField
	versionField
	sumField
	textField
	// fieldLimit is above the id of every column that is added later.
	fieldLimit = 12

	firstColumns = "id int, tag string, version int, n int, s string"
	// ownIDs are for Tarn's writers, and as many again for other engines.
	ownIDs  = 16
	keys    = 4 * ownIDs
	writers = 3
)

// value is a number, or one of the constants below.
type value int32

const (
	// unset is a column that the row lacks: it is newer than the row, or left out of a partial write.
	unset value = math.MinInt32 + iota
	null
)

// row is indexed by field id. Element 0 is 1, so that the zero row is no row.
type row [fieldLimit]value

func blankRow() row {
	r := row(slices.Repeat([]value{unset}, fieldLimit))
	r[0] = 1
	return r
}

func (r row) exists() bool { return r[0] != 0 }

func (r row) key() int { return int(2*r[idField] + r[tagField]) }

func (r row) String() string {
	if !r.exists() {
		return "no row"
	}
	return strings.NewReplacer(fmt.Sprint(unset), "_", fmt.Sprint(null), "null").Replace(fmt.Sprint(r[1:]))
}

// defaultOf is the default that a column is added with.
func defaultOf(field int) value {
	if field > textField && field%2 == 0 {
		return 7
	}
	return null
}

func (r row) get(field int) value {
	if r[field] == unset {
		return defaultOf(field)
	}
	return r[field]
}

func (r row) equals(other row) bool {
	for field := range r {
		if r.get(field) != other.get(field) {
			return false
		}
	}
	return true
}

// table has a row for each key.
type table [keys]row

// state is all that decides what a bucket does next.
type state struct {
	rows table
	// tombstones has one more than the version of each.
	tombstones [keys]value
	sequences  [writers + 1]uint64
	// doomed numbers, from 1, the file of each row that another engine has deleted. Files are adopted one by one.
	doomed [keys]uint8
	// accepted is the last row of another engine that a recovery has applied. A second try leaves its key alone.
	accepted row
}

func (s *state) outranks(engine string, r row) bool {
	held := s.tombstones[r.key()] - 1
	if old := s.rows[r.key()]; old.exists() {
		held = old[versionField]
	}
	return engine == "versioned:version" && r[versionField] < held
}

func (s *state) upsert(engine string, r row) {
	key := r.key()
	old := s.rows[key]
	if engine == "first" && old.exists() || s.outranks(engine, r) {
		return
	}
	for field := versionField; field < fieldLimit && old.exists(); field++ {
		if r[field] == unset {
			r[field] = old[field]
		} else if engine == "aggregate" {
			r[field] = aggregate(field, old.get(field), r[field])
		}
	}
	if r.equals(old) {
		r = old // Nothing is logged, so the write must not count as a change.
	}
	s.rows[key], s.tombstones[key], s.doomed[key] = r, 0, 0
}

var functions = map[string]string{"version": "max", "n": "sum", "s": "first_non_null"}

func aggregate(field int, old, added value) value {
	switch {
	case added == null || field == textField && old != null:
		return old
	case old != null && field == versionField:
		return max(old, added)
	case old != null && field == sumField:
		return old + added
	}
	return added
}

func (s *state) remove(engine string, r row) {
	versioned := r[versionField] != null
	if versioned && s.outranks(engine, r) {
		return
	}
	if s.rows[r.key()], s.doomed[r.key()] = (row{}), 0; versioned && engine == "versioned:version" {
		s.tombstones[r.key()] = r[versionField] + 1
	}
}

func (s *state) adoptFile(file uint8) {
	for key, doomed := range s.doomed {
		if doomed == file && file != 0 {
			s.rows[key], s.doomed[key] = row{}, 0
		}
	}
}

func (s *state) adopt() {
	for _, file := range s.doomed {
		s.adoptFile(file)
	}
}

func (s *state) truncate() { *s = state{sequences: s.sequences, accepted: s.accepted} }

// change is what one call does to one bucket.
type change func(*state)

// world is a state that a bucket may be in, in which the first passed of its doubts can no longer happen.
type world struct {
	state
	passed int
	// committed is the outcome, in this world, of the last transaction that was left in doubt.
	committed bool
}

// bucket is every state that a bucket may be in, given all that callers have been told.
type bucket struct {
	worlds []world
	// doubts are the failed calls that the bucket decides alone. Each may still take effect, in order, until a later change or a restart.
	doubts []change
}

func (b *bucket) add(w world) {
	if !slices.Contains(b.worlds, w) {
		b.worlds = append(b.worlds, w)
	}
}

// branch adds the worlds that can come about with no further call.
func (b *bucket) branch() {
	for i := 0; i < len(b.worlds); i++ {
		for doubt := b.worlds[i].passed; doubt < len(b.doubts); doubt++ {
			next := world{b.worlds[i].state, doubt + 1, b.worlds[i].committed}
			b.doubts[doubt](&next.state)
			b.add(next)
		}
		for _, file := range b.worlds[i].doomed {
			if file != 0 {
				next := b.worlds[i]
				next.adoptFile(file)
				b.add(next)
			}
		}
	}
}

func (b *bucket) update(do func(*world)) {
	b.branch()
	before := b.worlds
	b.worlds = nil
	for i := range before {
		do(&before[i])
		b.add(before[i])
	}
}

func (b *bucket) record(c change, acknowledged bool) {
	if !acknowledged {
		b.doubts = append(b.doubts, c)
		return
	}
	b.update(func(w *world) {
		before := w.state
		if c(&w.state); w.state != before {
			w.passed = len(b.doubts)
		}
	})
}

// split gives each world a twin in which a transaction has committed. Unlike a doubt, that is decided before the next call.
func (b *bucket) split(c change) {
	b.update(func(w *world) { w.committed = false })
	twins := bucket{slices.Clone(b.worlds), b.doubts}
	twins.record(c, true)
	for _, w := range twins.worlds {
		w.committed = true
		b.add(w)
	}
}

// agree drops the outcome that any of a transaction's buckets rules out. It reports whether one is left (R17).
func agree(parties []*bucket) bool {
	for _, committed := range []bool{false, true} {
		has := func(w world) bool { return w.committed == committed }
		if !slices.ContainsFunc(parties, func(b *bucket) bool { return !slices.ContainsFunc(b.worlds, has) }) {
			continue
		}
		for _, b := range parties {
			if b.worlds = slices.DeleteFunc(b.worlds, has); len(b.worlds) == 0 {
				return false
			}
		}
	}
	return true
}

func (b *bucket) restart() { b.update(func(w *world) { w.passed = len(b.doubts) }) }

// openDoubts counts the failed calls that may still take effect.
func (b *bucket) openDoubts() (most int) {
	for i := range b.worlds {
		most = max(most, len(b.doubts)-b.worlds[i].passed)
	}
	return most
}

// narrow keeps the worlds that differ finds no difference from. If none is left, it returns the differences.
func (b *bucket) narrow(differ func(*table) string) (differences []string) {
	b.branch()
	var kept []world
	for i := range b.worlds {
		if difference := differ(&b.worlds[i].rows); difference != "" {
			differences = append(differences, difference)
		} else {
			kept = append(kept, b.worlds[i])
		}
	}
	if b.worlds = kept; len(kept) > 0 {
		return nil
	}
	return differences
}
