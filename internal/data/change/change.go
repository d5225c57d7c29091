// Package change describes the rows of a change stream: what each one does, and
// where in its source it lies. That travels with a batch as one more column.
package change

import (
	"encoding/binary"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// Op is what a row does.
type Op uint8

const (
	Upsert Op = iota
	// Delete needs only the key.
	Delete
	// Retract takes the row's values out of the key's sums. Other tables pass it over.
	Retract
	// Origin changes nothing. It has the key that the next row had before.
	Origin
	// Arrive is an upsert that takes the columns that it lacks from the row of its Origin.
	Arrive
	// Truncate deletes every row, and needs no values.
	Truncate
)

// Mark is what a row of a change stream has beside its values.
type Mark struct {
	Op Op
	// SourcePartition says which part of the source the row is from. Positions compare only within one part.
	SourcePartition uint32
	// Position is zero if the source gives none.
	Position Position
	Check    Check
	// Unchanged names the columns whose large values the source left out, so the stored row must have a value for each.
	// Blank names null columns that may be such a value too, so the row is refused if the stored row has one there.
	Unchanged, Blank Names
}

// Check is what must be settled about a row before it is applied.
type Check uint8

const (
	NoCheck Check = iota
	// Repeat says that the input has had the event before.
	Repeat
	// MustMatch is for a delete whose key may be filler. It is refused unless the stored row has its other values too.
	MustMatch
	// MayMatch is the same, but the delete is left out instead.
	MayMatch
)

// Names is a list of columns, each followed by a zero byte.
type Names string

// With returns the list with one more name.
func (n Names) With(name string) Names { return n + Names(name) + "\x00" }

// Has reports whether the list has a name.
func (n Names) Has(name string) bool {
	return n != "" && strings.Contains("\x00"+string(n), "\x00"+name+"\x00")
}

// Verifies reports whether the row is valid only against some stored rows.
func (m Mark) Verifies() bool { return m.Check >= MustMatch || m.Unchanged != "" || m.Blank != "" }

const positionedBytes = 1 + 4 + positionBytes

// Append appends the mark's encoding. Parts at its end are left out if they are zero.
func (m Mark) Append(dst []byte) []byte {
	dst = append(dst, byte(m.Op))
	if m == (Mark{Op: m.Op, SourcePartition: m.SourcePartition}) {
		return dst
	}
	dst = m.Position.Append(binary.BigEndian.AppendUint32(dst, m.SourcePartition))
	if m.Check == NoCheck && !m.Verifies() {
		return dst
	}
	dst = binary.BigEndian.AppendUint32(append(dst, byte(m.Check)), uint32(len(m.Unchanged)))
	return append(append(dst, m.Unchanged...), m.Blank...)
}

var errMalformed = errs.Invalidf("the row's operation is malformed")

// ParseMark undoes Append.
func ParseMark(encoded []byte) (m Mark, err error) {
	if len(encoded) == 0 || Op(encoded[0]) > Truncate || len(encoded) > 1 && len(encoded) <= 5 {
		return m, errMalformed
	}
	m.Op = Op(encoded[0])
	if len(encoded) == 1 {
		return m, nil
	}
	end := min(len(encoded), positionedBytes)
	m.SourcePartition = binary.BigEndian.Uint32(encoded[1:])
	if m.Position, err = ParsePosition(encoded[5:end]); err != nil {
		return m, errMalformed
	}
	rest := encoded[end:]
	if len(rest) == 0 {
		return m, nil
	} else if len(rest) < 5 || Check(rest[0]) > MayMatch || int64(binary.BigEndian.Uint32(rest[1:])) > int64(len(rest)-5) {
		return m, errMalformed
	}
	cut := 5 + int(binary.BigEndian.Uint32(rest[1:]))
	m.Check, m.Unchanged, m.Blank = Check(rest[0]), Names(rest[5:cut]), Names(rest[cut:])
	return m, nil
}

// DefaultKey is the metadata of a new column's field that has, as text, its value in the rows that exist.
const DefaultKey = "tarn.default"

func special(name string, t arrow.DataType) arrow.Field {
	return arrow.Field{Name: name, Type: t, Metadata: arrow.NewMetadata([]string{name}, []string{"1"})}
}

// The extra columns of a write. Their metadata tells them from a user's column of the same name.
var (
	// MarkField holds each row's Mark. Such a write leaves the columns that a row lacks as they are.
	MarkField = special("tarn.change", arrow.BinaryTypes.Binary)
	// ExpectedField holds the RowId that a row's key must still have for the row to be applied.
	ExpectedField = special("tarn.expected", arrow.PrimitiveTypes.Int64)
)
