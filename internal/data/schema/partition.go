package schema

import (
	"math/big"
	"time"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
)

// Transform derives a partition value from a column's value.
type Transform string

// The transforms, with Iceberg's names and meanings.
const (
	Identity Transform = "identity"
	Year     Transform = "year"
	Month    Transform = "month"
	Day      Transform = "day"
	Hour     Transform = "hour"
	Truncate Transform = "truncate"
)

// Partition is one level of a table's layout in the lake.
type Partition struct {
	FieldID   int       `json:"field_id"`
	Transform Transform `json:"transform"`
	// Width is Truncate's parameter.
	Width int `json:"width,omitempty"`
}

const microsPerHour = int64(time.Hour / time.Microsecond)

// ResultType returns the type of the partition values of a column of this type.
func (p Partition) ResultType(column Type) Type {
	switch p.Transform {
	case Identity, Truncate:
		return column
	case Day:
		return Type{Kind: Date}
	default:
		return Type{Kind: Int}
	}
}

// Apply returns the partition value of v. Years, months, days and hours count from 1970.
func (p Partition) Apply(column Type, v Value) Value {
	switch {
	case v == nil || p.Transform == Identity:
		return v
	case p.Transform == Truncate:
		return truncate(column, v, p.Width)
	case p.Transform == Hour:
		// Iceberg's hours are an int, which wraps around for the farthest timestamps.
		return int64(int32(floorDiv(v.(int64), microsPerHour)))
	}
	days := v.(int64)
	if column.Kind != Date {
		days = floorDiv(days, 24*microsPerHour)
	}
	if p.Transform == Day {
		return days
	}
	year, month, _ := time.Unix(days*24*60*60, 0).UTC().Date()
	if p.Transform == Year {
		return int64(year - 1970)
	}
	return int64((year-1970)*12 + int(month) - 1)
}

func truncate(column Type, v Value, width int) Value {
	switch v := v.(type) {
	case int64:
		floor := floorDiv(v, int64(width)) * int64(width)
		if column.Kind == Int {
			// The lowest ints wrap around in Iceberg's own arithmetic, and filters must agree with it.
			return int64(int32(floor))
		}
		return floor
	case decimal128.Num:
		excess := new(big.Int).Mod(v.BigInt(), big.NewInt(int64(width)))
		return v.Sub(decimal128.FromBigInt(excess))
	}
	text := v.(string)
	if column.Kind != String {
		return text[:min(width, len(text))]
	}
	for i := range text {
		width--
		if width < 0 {
			return text[:i]
		}
	}
	return text
}

func floorDiv(a, b int64) int64 {
	if a%b < 0 {
		return a/b - 1
	}
	return a / b
}
