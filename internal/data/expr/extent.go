package expr

import (
	"math"

	"github.com/tarn-db/tarn/internal/data/schema"
)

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
