package conform

import (
	"fmt"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// check finds a value in [from, to) of a canonical array that f forbids. What
// lies under a null, at any depth, may be anything.
func check(values arrow.Array, f schema.Field, from, to int) (int, error) {
	if from == to {
		return 0, nil
	}
	if f.Required && values.NullN() > 0 {
		for i := from; i < to; i++ {
			if values.IsNull(i) {
				return i, ErrNull
			}
		}
	}
	switch a := values.(type) {
	case *array.String:
		return checkStrings(a, f.Type, from, to)
	case *array.Decimal128:
		return checkDecimals(a, f.Type, from, to)
	case *array.Time64:
		for i, v := range a.Time64Values()[from:to] {
			if uint64(v) >= text.MicrosPerDay && a.IsValid(from+i) {
				return from + i, text.OutOfRange.Err(f.Type, fmt.Sprintf("%d µs", v))
			}
		}
	case *array.List, *array.Map, *array.Struct:
		return checkNested(values, f.Type, from, to)
	}
	return 0, nil
}

func checkStrings(a *array.String, t schema.Type, from, to int) (int, error) {
	// If the whole is valid and no value starts inside a character, each is valid.
	offsets, data := a.ValueOffsets()[from:to+1], []byte(nil)
	if buffer := a.Data().Buffers()[2]; buffer != nil {
		data = buffer.Bytes()[:offsets[len(offsets)-1]]
	}
	valid := utf8.Valid(data[min(int(offsets[0]), len(data)):])
	for _, start := range offsets {
		if int(start) < len(data) && !utf8.RuneStart(data[start]) {
			valid = false
		}
	}
	for i := from; !valid && i < to; i++ {
		if a.IsValid(i) && !utf8.ValidString(a.Value(i)) {
			return i, text.NotUTF8.Err(t, a.Value(i))
		}
	}
	return 0, nil
}

func checkDecimals(a *array.Decimal128, t schema.Type, from, to int) (int, error) {
	above := decimal128.GetScaleMultiplier(t.Precision)
	below := above.Negate()
	for i, v := range a.Values()[from:to] {
		if (!v.Less(above) || !below.Less(v)) && a.IsValid(from+i) {
			return from + i, text.OutOfRange.Err(t, v.ToString(int32(t.Scale)))
		}
	}
	return 0, nil
}

// checkNested checks each run of rows that are not null in one go.
func checkNested(values arrow.Array, t schema.Type, from, to int) (int, error) {
	for start := from; start < to; start++ {
		end := start
		for end < to && values.IsValid(end) {
			end++
		}
		if end > start {
			if row, err := checkParts(values, t, start, end); err != nil {
				return row, err
			}
		}
		start = end
	}
	return 0, nil
}

func checkParts(values arrow.Array, t schema.Type, from, to int) (int, error) {
	list, isList := values.(array.ListLike)
	if !isList {
		return checkMembers(values.(*array.Struct), t, from, to)
	}
	start, _ := list.ValueOffsets(from)
	_, end := list.ValueOffsets(to - 1)
	var at int
	var err error
	if t.Kind == schema.Map {
		at, err = checkMembers(list.ListValues().(*array.Struct), t, int(start), int(end))
	} else if at, err = check(list.ListValues(), t.Fields[0], int(start), int(end)); err != nil {
		err = inPart(t.Fields[0], err)
	}
	for row := from; err != nil; row++ {
		if _, end := list.ValueOffsets(row); int64(at) < end {
			return row, err
		}
	}
	return 0, nil
}

func checkMembers(members *array.Struct, t schema.Type, from, to int) (int, error) {
	for i, f := range t.Fields {
		if row, err := check(members.Field(i), f, from, to); err != nil {
			return row, inPart(f, err)
		}
	}
	return 0, nil
}

func inPart(part schema.Field, err error) error { return fmt.Errorf("in %q: %w", part.Name, err) }
