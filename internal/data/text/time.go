package text

import (
	"math"
	"strconv"
	"strings"
	"time"
)

const (
	secondsPerDay   = 24 * 60 * 60
	microsPerSecond = 1_000_000
	// MicrosPerDay is one more than the last time of day.
	MicrosPerDay = secondsPerDay * microsPerSecond
)

// Moment is an ISO 8601 date, with or without a time and an offset.
type Moment struct {
	days, clockMicros, offsetMicros int64
	HasTime, HasOffset              bool
}

// ParseMoment reads a date, then optionally a T or a space and a time, then
// optionally Z, UTC, GMT or an offset.
func ParseMoment(s string) (m Moment, fault Fault) {
	if m.days, s, fault = cutDate(s); fault != OK || s == "" {
		return m, fault
	}
	if s[0] != 'T' && s[0] != 't' && s[0] != ' ' {
		return m, Malformed
	}
	m.HasTime = true
	if m.clockMicros, s, fault = cutTime(s[1:]); fault != OK || s == "" {
		return m, fault
	}
	m.HasOffset = true
	m.offsetMicros, fault = parseOffset(strings.TrimPrefix(s, " "))
	return m, fault
}

func (m Moment) micros() (int64, Fault) {
	const lastDay = math.MaxInt64/MicrosPerDay + 2
	v := m.days*MicrosPerDay + m.clockMicros - m.offsetMicros
	// So near the range, a sum that wrapped around has the wrong sign.
	if m.days > lastDay || m.days < -lastDay || m.days > 1 && v < 0 || m.days < -2 && v > 0 {
		return 0, OutOfRange
	}
	return v, OK
}

// parseDate takes a time of midnight too, which is how dataframes write dates.
func parseDate(s string) (int64, Fault) {
	m, fault := ParseMoment(s)
	switch {
	case fault != OK:
		return 0, fault
	case m.clockMicros != 0:
		return 0, Inexact
	case m.offsetMicros != 0:
		return 0, HasOffset
	case m.days < math.MinInt32 || m.days > math.MaxInt32:
		return 0, OutOfRange
	default:
		return m.days, OK
	}
}

func parseTime(s string) (int64, Fault) {
	micros, rest, fault := cutTime(s)
	if fault == OK && rest != "" {
		return 0, Malformed
	}
	return micros, fault
}

// cutPair reads a separator and exactly two digits.
func cutPair(s string, separator byte) (v int64, rest string, ok bool) {
	if len(s) < 3 || s[0] != separator || s[1]-'0' > 9 || s[2]-'0' > 9 {
		return 0, s, false
	}
	return int64(s[1]-'0')*10 + int64(s[2]-'0'), s[3:], true
}

func cutDate(s string) (days int64, rest string, fault Fault) {
	negative, unsigned := cutSign(s)
	digits, rest := cutDigits(unsigned)
	if signed := len(unsigned) < len(s); len(digits) < 4 || len(digits) > 7 || len(digits) > 4 && !signed {
		return 0, s, Malformed
	}
	year := accumulate(0, digits)
	if negative {
		year = -year
	}
	month, rest, _ := cutPair(rest, '-')
	day, rest, _ := cutPair(rest, '-')
	if month < 1 || month > 12 || day < 1 {
		return 0, s, Malformed
	}
	date := time.Date(int(year), time.Month(month), int(day), 0, 0, 0, 0, time.UTC)
	if day > 28 && date.Day() != int(day) {
		return 0, s, Malformed
	}
	return date.Unix() / secondsPerDay, rest, OK
}

func cutTime(s string) (micros int64, rest string, fault Fault) {
	digits, rest := cutDigits(s)
	minute, rest, hasMinute := cutPair(rest, ':')
	second, rest, hasSecond := cutPair(rest, ':')
	hour := accumulate(0, digits)
	if digits == "" || len(digits) > 2 || !hasMinute || hour > 23 || minute > 59 || second > 59 {
		return 0, s, Malformed
	}
	micros = ((hour*60+minute)*60 + second) * microsPerSecond
	if !hasSecond || rest == "" || rest[0] != '.' && rest[0] != ',' {
		return micros, rest, OK
	}
	if digits, rest = cutDigits(rest[1:]); digits == "" {
		return 0, s, Malformed
	}
	const places = 6
	if digits = strings.TrimRight(digits, "0"); len(digits) > places {
		return 0, s, Inexact
	}
	return micros + accumulate(0, digits)*powersOfTen[places-len(digits)], rest, OK
}

func parseOffset(s string) (int64, Fault) {
	if s == "Z" || s == "z" || s == "UTC" || s == "GMT" {
		return 0, OK
	}
	negative, unsigned := cutSign(s)
	digits, rest := cutDigits(unsigned)
	hour, minute := accumulate(0, digits), int64(0)
	if len(digits) == 4 {
		hour, minute = hour/100, hour%100
	} else {
		minute, rest, _ = cutPair(rest, ':')
	}
	second, rest, _ := cutPair(rest, ':') // Local mean time, which Postgres gives to old dates, has seconds.
	if unsigned == s || len(digits) != 2 && len(digits) != 4 || rest != "" || hour > 23 || minute > 59 || second > 59 {
		return 0, Malformed
	}
	micros := ((hour*60+minute)*60 + second) * microsPerSecond
	if negative {
		return -micros, OK
	}
	return micros, OK
}

func appendPair(dst []byte, v int) []byte { return append(dst, byte('0'+v/10), byte('0'+v%10)) }

func appendDate(dst []byte, days int64) []byte {
	year, month, day := time.Unix(days*secondsPerDay, 0).UTC().Date()
	if year < 0 {
		dst, year = append(dst, '-'), -year
	} else if year > 9999 {
		dst = append(dst, '+')
	}
	if year > 9999 {
		dst = strconv.AppendInt(dst, int64(year/10000), 10)
	}
	dst = appendPair(appendPair(dst, year/100%100), year%100)
	dst = appendPair(append(dst, '-'), int(month))
	return appendPair(append(dst, '-'), day)
}

func appendTime(dst []byte, micros int64) []byte {
	seconds, fraction := int(micros/microsPerSecond), int(micros%microsPerSecond)
	dst = appendPair(dst, seconds/3600)
	dst = appendPair(append(dst, ':'), seconds/60%60)
	dst = appendPair(append(dst, ':'), seconds%60)
	if fraction == 0 {
		return dst
	}
	dst = appendPair(append(dst, '.'), fraction/10000)
	return appendPair(appendPair(dst, fraction/100%100), fraction%100)
}

func appendTimestamp(dst []byte, micros int64) []byte {
	days, clock := micros/MicrosPerDay, micros%MicrosPerDay
	if clock < 0 {
		days, clock = days-1, clock+MicrosPerDay
	}
	return appendTime(append(appendDate(dst, days), 'T'), clock)
}
