package expr

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// longestScannedList is where one lookup a row overtakes one pass a member.
const longestScannedList = 4

// membership is IN if wanted, and otherwise NOT IN.
type membership struct {
	column column
	wanted bool
	// members are sorted and distinct, and none is null or NaN.
	members []schema.Value
	lookUp  func(data arrow.ArrayData, matches []byte)
}

func newMembership(c column, members []schema.Value) condition {
	members = sortDistinct(members)
	if len(members) <= longestScannedList {
		parts := make([]condition, len(members))
		for i, member := range members {
			parts[i] = &comparison{c, equal, member}
		}
		return anyOf(parts...)
	}
	m := &membership{column: c, wanted: true, members: members}
	switch c.Type.Kind {
	case schema.Int, schema.Date:
		m.lookUp = lookUpNumbers(setOf(members, func(v int64) int32 { return int32(v) }))
	case schema.Long, schema.Time, schema.Timestamp, schema.TimestampTZ:
		m.lookUp = lookUpNumbers(setOf(members, same[int64]))
	case schema.Float:
		m.lookUp = lookUpNumbers(setOf(members, func(v float64) float32 { return float32(v) }))
	case schema.Double:
		m.lookUp = lookUpNumbers(setOf(members, same[float64]))
	case schema.Decimal:
		m.lookUp = lookUpNumbers(setOf(members, same[decimal128.Num]))
	default:
		m.lookUp = lookUpStrings(setOf(members, same[string]))
	}
	return m
}

func same[T any](v T) T { return v }

// setOf maps each member to 1, so that a lookup gives the row's match byte.
func setOf[From any, Key comparable](members []schema.Value, key func(From) Key) map[Key]byte {
	set := make(map[Key]byte, len(members))
	for _, member := range members {
		set[key(member.(From))] = 1
	}
	return set
}

func lookUpNumbers[T number](set map[T]byte) func(arrow.ArrayData, []byte) {
	return func(data arrow.ArrayData, matches []byte) {
		for i, v := range numbers[T](data) {
			matches[i] = set[v]
		}
	}
}

func lookUpStrings(set map[string]byte) func(arrow.ArrayData, []byte) {
	return func(data arrow.ArrayData, matches []byte) {
		values := stringsOf(data)
		for i := range matches {
			matches[i] = set[values.at(i)]
		}
	}
}

func (m *membership) negate() condition { return &membership{m.column, !m.wanted, m.members, m.lookUp} }

func (m *membership) eval(inputs []arrow.ArrayData, matches []byte) {
	m.lookUp(inputs[m.column.slot], matches)
	invertIf(!m.wanted, matches)
	clearNulls(inputs[m.column.slot], matches)
}

func (m *membership) mayMatch(extents []extent) bool {
	e := extents[m.column.slot]
	// The first member within the bounds stands for all of them.
	first := 0
	if e.min != nil {
		first, _ = slices.BinarySearchFunc(m.members, e.min, schema.Compare)
	}
	outcomes := e.outcomes(m.members[min(first, len(m.members)-1)])
	if m.wanted {
		return outcomes&equal != 0
	}
	return outcomes&^equal != 0
}

func (m *membership) values(fieldID int) ([]schema.Value, bool) {
	if !m.wanted || !m.column.listable(fieldID) {
		return nil, false
	}
	return slices.Clone(m.members), true
}
