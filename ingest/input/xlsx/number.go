package xlsx

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source/cell"
)

// A numberFormat says what a spreadsheet's number stands for.
type numberFormat struct {
	date, clock bool
	// padTo is the width of a code, such as 00501, that is stored as a number.
	padTo int
}

// builtInFormat returns a code that means the same as a numbered format.
func builtInFormat(id int) string {
	switch {
	case id == 22:
		return "yy h"
	case id >= 18 && id <= 21, id >= 45 && id <= 47, id == 32, id == 33:
		return "h"
	case id >= 14 && id <= 17, id >= 27 && id <= 36, id >= 50 && id <= 58:
		return "yy"
	default:
		return ""
	}
}

// decoration matches the parts of a format code that are shown as they are.
var decoration = regexp.MustCompile(`"[^"]*"|[\\_*].|\[[^\]]*\]|general`)

func parseNumberFormat(code string) numberFormat {
	if len(code) > 1 && strings.Trim(code, "0") == "" {
		return numberFormat{padTo: min(len(code), 64)}
	}
	code = decoration.ReplaceAllString(strings.ToLower(code), "")
	return numberFormat{date: strings.ContainsAny(code, "yd") || strings.Contains(code, "mmm"), clock: strings.ContainsAny(code, "hs")}
}

// cellOf turns a stored number into what the sheet means by it.
func (f numberFormat) cellOf(stored string, from1904 bool) (cell.Cell, error) {
	v, err := strconv.ParseFloat(stored, 64)
	if err != nil {
		return cell.Cell{}, fmt.Errorf("the workbook is damaged: %s is not a number", text.Quote(stored))
	}
	const lastDay = 2958466 // The year 10000.
	switch isDigits := strings.Trim(stored, cell.Digits) == ""; {
	case v >= 0 && (f.date && v < lastDay || f.clock && v < 1):
		return cell.Written.Of(f.moment(v, from1904)), nil
	case isDigits && len(stored) < f.padTo:
		return cell.Written.Of(strings.Repeat("0", f.padTo-len(stored)) + stored), nil
	case isDigits:
		return cell.Literal.Of(stored), nil
	default:
		// Excel stores 0.07 as 7.0000000000000007E-2.
		return cell.Literal.Of(string(text.Append(nil, schema.Type{Kind: schema.Double}, v))), nil
	}
}

// moment spells a count of days to the millisecond, which is all that a
// spreadsheet keeps.
func (f numberFormat) moment(days float64, from1904 bool) string {
	epoch := time.Date(1899, 12, 30, 0, 0, 0, 0, time.UTC)
	if from1904 {
		epoch = time.Date(1904, 1, 1, 0, 0, 0, 0, time.UTC)
	} else if days < 60 { // Excel counts a 29 February 1900.
		epoch = epoch.AddDate(0, 0, 1)
	}
	const millisPerDay = text.MicrosPerDay / 1000
	millis := int64(math.Round(days * millisPerDay))
	moment := time.UnixMilli(epoch.UnixMilli() + millis).UTC()
	switch {
	case !f.date:
		return moment.Format("15:04:05.999")
	case !f.clock && millis%millisPerDay == 0:
		return moment.Format(time.DateOnly)
	default:
		return moment.Format("2006-01-02T15:04:05.999")
	}
}
