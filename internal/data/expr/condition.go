package expr

import (
	"bytes"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// condition is true, false or unknown for each row. It is never changed once
// made. Inputs and extents are indexed by a column's slot.
type condition interface {
	// negate swaps true and false, and leaves unknown as it is.
	negate() condition
	// eval sets a byte for each row: 1 where the condition is true, and 0 elsewhere.
	eval(inputs []arrow.ArrayData, matches []byte)
	// mayMatch is false only if the condition is true for no row within the extents.
	mayMatch(extents []extent) bool
	// values is Filter.Values. The caller owns the result.
	values(fieldID int) (values []schema.Value, finite bool)
}

func negateIf(negated bool, c condition) condition {
	if negated {
		return c.negate()
	}
	return c
}

// constant is the same for every row.
type constant int

const (
	never   constant = -1
	unknown constant = 0
	always  constant = 1
)

func constantOf(b bool) constant {
	if b {
		return always
	}
	return never
}

func (c constant) negate() condition                 { return -c }
func (c constant) mayMatch([]extent) bool            { return c == always }
func (c constant) values(int) ([]schema.Value, bool) { return nil, c != always }

func (c constant) eval(_ []arrow.ArrayData, matches []byte) { memory.Set(matches, bit(c == always)) }

// junction is an AND of its parts if all is set, and otherwise an OR.
type junction struct {
	all   bool
	parts []condition
}

func allOf(parts ...condition) condition { return &junction{true, parts} }
func anyOf(parts ...condition) condition { return &junction{false, parts} }

func (j *junction) negate() condition {
	parts := make([]condition, len(j.parts))
	for i, part := range j.parts {
		parts[i] = part.negate()
	}
	return &junction{!j.all, parts}
}

func (j *junction) eval(inputs []arrow.ArrayData, matches []byte) {
	j.parts[0].eval(inputs, matches)
	next := bufpool.Get(len(matches))[:len(matches)]
	defer bufpool.Put(next)
	undecided := bit(j.all)
	for _, part := range j.parts[1:] {
		if bytes.IndexByte(matches, undecided) < 0 {
			return
		}
		part.eval(inputs, next)
		if j.all {
			for i := range matches {
				matches[i] &= next[i]
			}
		} else {
			for i := range matches {
				matches[i] |= next[i]
			}
		}
	}
}

func (j *junction) mayMatch(extents []extent) bool {
	for _, part := range j.parts {
		if part.mayMatch(extents) != j.all {
			return !j.all
		}
	}
	return j.all
}

func (j *junction) values(fieldID int) ([]schema.Value, bool) {
	if j.all {
		return j.commonValues(fieldID)
	}
	var union []schema.Value
	for _, part := range j.parts {
		values, finite := part.values(fieldID)
		if !finite {
			return nil, false
		}
		union = append(union, values...)
	}
	return sortDistinct(union), true
}

func (j *junction) commonValues(fieldID int) (common []schema.Value, found bool) {
	for _, part := range j.parts {
		switch values, finite := part.values(fieldID); {
		case finite && !found:
			common, found = values, true
		case finite:
			common = slices.DeleteFunc(common, func(v schema.Value) bool {
				_, shared := slices.BinarySearchFunc(values, v, schema.Compare)
				return !shared
			})
		}
	}
	return common, found
}

func sortDistinct(values []schema.Value) []schema.Value {
	slices.SortFunc(values, schema.Compare)
	return slices.CompactFunc(values, func(a, b schema.Value) bool { return schema.Compare(a, b) == 0 })
}

// nullTest is IS NULL if wanted, and otherwise IS NOT NULL.
type nullTest struct {
	column column
	wanted bool
}

func (t nullTest) negate() condition                 { return nullTest{t.column, !t.wanted} }
func (t nullTest) values(int) ([]schema.Value, bool) { return nil, false }

func (t nullTest) eval(inputs []arrow.ArrayData, matches []byte) {
	memory.Set(matches, 1)
	clearNulls(inputs[t.column.slot], matches)
	invertIf(t.wanted, matches)
}

func (t nullTest) mayMatch(extents []extent) bool {
	if t.wanted {
		return extents[t.column.slot].nulls
	}
	return extents[t.column.slot].hasValues()
}

// truthTest is IS TRUE if wanted, and otherwise IS NOT TRUE.
type truthTest struct {
	inner  condition
	wanted bool
}

func (t truthTest) negate() condition              { return truthTest{t.inner, !t.wanted} }
func (t truthTest) mayMatch(extents []extent) bool { return !t.wanted || t.inner.mayMatch(extents) }

func (t truthTest) eval(inputs []arrow.ArrayData, matches []byte) {
	t.inner.eval(inputs, matches)
	invertIf(!t.wanted, matches)
}

func (t truthTest) values(fieldID int) ([]schema.Value, bool) {
	if !t.wanted {
		return nil, false
	}
	return t.inner.values(fieldID)
}

// extent says what one column of some rows may hold.
type extent struct {
	nulls, nans bool
	// others is whether there may be values other than null and NaN. They lie
	// within min and max, each of which is nil if unknown.
	others   bool
	min, max schema.Value
}

func extentOf(t schema.Type, s schema.Stats) extent {
	if t.Nested() {
		// File formats count the parts of a nested column, not the column itself.
		return extent{nulls: true, others: true}
	}
	e := extent{nulls: true, nans: t.Floating(), others: true, min: usableBound(s.Min), max: usableBound(s.Max)}
	if s.Counted {
		e.nulls, e.others = s.Nulls > 0, s.Values > s.Nulls
		e.nans = e.nans && e.others
	}
	if e.nans && s.NaNsCounted {
		e.nans = s.NaNs > 0
		e.others = !s.Counted || s.Values > s.Nulls+s.NaNs
	}
	return e
}

// usableBound drops the NaN that some writers leave in a bound.
func usableBound(v schema.Value) schema.Value {
	if f, isFloat := v.(float64); isFloat && math.IsNaN(f) {
		return nil
	}
	return v
}

func (e extent) hasValues() bool { return e.nans || e.others }

// outcomes returns how the column's values may compare with v, which is not NaN.
func (e extent) outcomes(v schema.Value) operator {
	var possible operator
	if e.nans {
		possible = greater
	}
	if !e.others {
		return possible
	}
	lowest, highest := -1, 1
	if e.min != nil {
		lowest = schema.Compare(e.min, v)
	}
	if e.max != nil {
		highest = schema.Compare(e.max, v)
	}
	for sign := lowest; sign <= highest; sign++ {
		possible |= outcome(sign)
	}
	return possible
}
