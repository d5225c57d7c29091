package input

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	dayFirst   = "dmy"
	monthFirst = "mdy"
)

// A writtenDate is a date in any common spelling, with or without a time.
type writtenDate struct {
	year int
	// first and second are the month and the day, unless ordered.
	first, second int
	// ordered means that the year comes last and the month is a number, so that
	// the column's order says which of first and second is the day.
	ordered   bool
	dotted    bool
	shortYear bool
	clock     string
}

var numericDate = regexp.MustCompile(`^\d+(/\d+/|-\d+-|\. ?\d+\. ?)\d+\.?$`)

func parseWrittenDate(s string) (d writtenDate, ok bool) {
	if colon := strings.IndexByte(s, ':'); colon >= 0 {
		date := strings.TrimRight(s[:colon], "0123456789")
		d.clock = plainClock(s[len(date):])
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
		d.ordered, d.dotted = monthNumber(month) == 0, strings.Contains(s, ".")
	}
	if d.first = monthNumber(month); d.first > 0 {
		day = ordinal.ReplaceAllString(day, "")
	} else if numericDate.MatchString(s) && len(month) <= 2 {
		d.first = number(month)
	}
	d.year, d.second, d.shortYear = number(year), number(day), len(year) == 2
	if d.shortYear && d.year >= 0 {
		d.year = 1969 + (d.year+31)%100 // As POSIX reads it.
	}
	return d, d.year >= 0 && d.first > 0 && d.second > 0 && len(day) <= 2 && (len(year) == 4 || d.shortYear)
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

// proves returns the only order in which the date makes sense, or "".
func (d writtenDate) proves() string {
	switch {
	case d.ordered && d.first > 12:
		return dayFirst
	case d.ordered && d.second > 12:
		return monthFirst
	default:
		return ""
	}
}

func (d writtenDate) ambiguous() bool { return d.ordered && d.proves() == "" && d.first != d.second }

// plain respells the date for package text.
func (d writtenDate) plain(order string) string {
	month, day := d.first, d.second
	if d.ordered && order == dayFirst {
		month, day = day, month
	}
	return strings.TrimSpace(fmt.Sprintf("%04d-%02d-%02d %s", d.year, month, day, d.clock))
}

var twelveHourClock = regexp.MustCompile(`(?i)^(0?[1-9]|1[0-2])(:[\d:.,]+)?[\s\x{a0}\x{202f}]*([ap])\.?m\.?( .*)?$`)

// plainClock respells a time with AM or PM, and returns any other as it is.
func plainClock(s string) string {
	if !strings.ContainsAny(s, "mM") {
		return s
	}
	parts := twelveHourClock.FindStringSubmatch(s)
	if parts == nil {
		return s
	}
	hour, rest := number(parts[1])%12, parts[2]
	if strings.EqualFold(parts[3], "p") {
		hour += 12
	}
	if rest == "" {
		rest = ":00"
	}
	return fmt.Sprintf("%02d%s%s", hour, rest, parts[4])
}

// eraDate matches how databases write a year before 1 or after 9999.
var eraDate = regexp.MustCompile(`^(\d{4,7})(-\d\d-\d\d.*?)( BC| AD)?$`)

// withSignedYear respells such a date as ISO 8601 does, in which the year 0 is 1 BC.
func withSignedYear(s string) (signed string, ok bool) {
	if strings.IndexByte(s, '-') <= len("9999") && !strings.HasSuffix(s, " BC") && !strings.HasSuffix(s, " AD") {
		return "", false
	}
	parts := eraDate.FindStringSubmatch(s)
	if parts == nil {
		return "", false
	}
	year, _ := strconv.Atoi(parts[1]) // The pattern checked it.
	if ok = year > 0; parts[3] == " BC" {
		year = 1 - year
	}
	return fmt.Sprintf("%+05d%s", year, parts[2]), ok
}
