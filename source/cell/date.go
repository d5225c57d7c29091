package cell

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// The orders of a date such as 03/04/2024.
const (
	DayFirst   = "dmy"
	MonthFirst = "mdy"
)

// Date is a date in any common spelling, with or without a time.
type Date struct {
	year int
	// first and second are the month and the day, unless ordered.
	first, second int
	// ordered means that the year comes last and the month is a number, so that
	// the column's order says which of first and second is the day.
	ordered bool
	// Dotted dates, such as 03.04.2024, usually have the day first. A ShortYear has two digits.
	Dotted, ShortYear bool
	time              string
}

var numericDate = regexp.MustCompile(`^\d+(/\d+/|-\d+-|\. ?\d+\. ?)\d+\.?$`)

// ParseDate reports false for a text that is no date.
func ParseDate(s string) (d Date, ok bool) {
	if colon := strings.IndexByte(s, ':'); colon >= 0 {
		date := strings.TrimRight(s[:colon], Digits)
		d.time = PlainTime(s[len(date):])
		date = strings.TrimSuffix(strings.TrimRightFunc(date, unicode.IsSpace), " at")
		s = strings.TrimRight(date, ",T")
	}
	parts := strings.FieldsFunc(s, func(r rune) bool { return strings.ContainsRune("/-.,", r) || unicode.IsSpace(r) })
	if len(parts) == 4 && isWeekday(parts[0]) {
		parts = parts[1:]
	}
	if len(parts) != 3 {
		return d, false
	}
	year, month, day := parts[2], parts[0], parts[1]
	if len(parts[0]) == 4 && number(parts[0]) >= 0 {
		year, month, day = parts[0], parts[1], parts[2]
	} else if monthNumber(parts[1]) > 0 {
		month, day = parts[1], parts[0]
	} else {
		d.ordered, d.Dotted = monthNumber(month) == 0, strings.Contains(s, ".")
	}
	if d.first = monthNumber(month); d.first > 0 {
		day = ordinal.ReplaceAllString(day, "")
	} else if numericDate.MatchString(s) && len(month) <= 2 {
		d.first = number(month)
	}
	d.year, d.second, d.ShortYear = number(year), number(day), len(year) == 2
	if d.ShortYear && d.year >= 0 {
		d.year = 1969 + (d.year+31)%100 // As POSIX reads it.
	}
	return d, d.year >= 0 && d.first > 0 && d.second > 0 && len(day) <= 2 && (len(year) == 4 || d.ShortYear)
}

var ordinal = regexp.MustCompile(`(?i)(st|nd|rd|th)$`)

// number returns -1 unless s is a few digits.
func number(s string) int {
	n, err := strconv.ParseUint(s, 10, 16)
	if err != nil {
		return -1
	}
	return int(n)
}

func abbreviates(s, name string) bool {
	return len(s) >= 3 && len(s) <= len(name) && strings.EqualFold(s, name[:len(s)])
}

func monthNumber(s string) int {
	for month := time.January; month <= time.December; month++ {
		if abbreviates(s, month.String()) {
			return int(month)
		}
	}
	return 0
}

func isWeekday(s string) bool {
	for day := time.Sunday; day <= time.Saturday; day++ {
		if abbreviates(s, day.String()) {
			return true
		}
	}
	return false
}

// ProvedOrder returns the only order in which the date makes sense, or "".
func (d Date) ProvedOrder() string {
	switch {
	case d.ordered && d.first > 12:
		return DayFirst
	case d.ordered && d.second > 12:
		return MonthFirst
	default:
		return ""
	}
}

// Ambiguous reports whether the two orders give different dates.
func (d Date) Ambiguous() bool { return d.ordered && d.ProvedOrder() == "" && d.first != d.second }

// Plain respells the date for package text.
func (d Date) Plain(order string) string {
	month, day := d.first, d.second
	if d.ordered && order == DayFirst {
		month, day = day, month
	}
	return strings.TrimSpace(fmt.Sprintf("%04d-%02d-%02d %s", d.year, month, day, d.time))
}

var twelveHourClock = regexp.MustCompile(`(?i)^(0?[1-9]|1[0-2])(:[\d:.,]+)?[\s\x{a0}\x{202f}]*([ap])\.?m\.?( .*)?$`)

// PlainTime respells a time with AM or PM, and returns any other as it is.
func PlainTime(s string) string {
	if !strings.ContainsAny(s, "mM") {
		return s
	}
	parts := twelveHourClock.FindStringSubmatch(s)
	if parts == nil {
		return s
	}
	hour := number(parts[1]) % 12
	if strings.EqualFold(parts[3], "p") {
		hour += 12
	}
	return fmt.Sprintf("%02d%s%s", hour, cmp.Or(parts[2], ":00"), parts[4])
}

// eraDate matches how databases write a year before 1 or after 9999.
var eraDate = regexp.MustCompile(`^(\d{4,7})(-\d\d-\d\d.*?)( BC| AD)?$`)

// WithSignedYear respells a date before the year 1 or after 9999 as ISO 8601 does, in which the year 0 is 1 BC.
func WithSignedYear(s string) (signed string, ok bool) {
	if strings.IndexByte(s, '-') <= len("9999") && !strings.HasSuffix(s, " BC") && !strings.HasSuffix(s, " AD") {
		return "", false
	}
	parts := eraDate.FindStringSubmatch(s)
	if parts == nil {
		return "", false
	}
	year, _ := strconv.Atoi(parts[1]) // The pattern checked it.
	if year == 0 {
		return "", false
	} else if parts[3] == " BC" {
		year = 1 - year
	}
	return fmt.Sprintf("%+05d%s", year, parts[2]), true
}
