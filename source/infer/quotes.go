package infer

import (
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source/cell"
)

// This file is what Tarn's output and its inference agree on, so that a string such as 1.50 comes back as a string.
//
// In CSV, quotes that nothing else explains mark a value as a string. If every value has another reason for
// its quotes, as "1,5" has, quotes around the column's name do. Neither holds in a file that quotes all text.
// There, quotes around numbers mark strings only if other numbers have none.
// In JSON, a string that spells a date is marked by writing its first digit as an escape.

// A Reading is what inference makes of one text that has no such mark.
type Reading uint8

const (
	// AsString makes the text's whole column a string.
	AsString Reading = iota
	// AsNothing, as for NA, leaves the type to the column's other values.
	AsNothing
	// AsNumber is also the reading of a boolean.
	AsNumber
	// AsTime is the reading of a date, a time or both.
	AsTime
)

// ReadingOf returns the reading of s. It is quick for most strings, since a writer asks it about each.
func ReadingOf(s string) Reading {
	s = cell.Normalize(s)
	if startsAsProse(s) {
		return AsString
	} else if cell.IsNullWord(s) || cell.IsErrorValue(s) {
		return AsNothing
	} else if hasCodePrefix(s) && strings.Trim(s, "+"+cell.Digits) == "" {
		return AsString
	} else if _, isNumber := text.ParseNumber(s); isNumber {
		return AsNumber
	}
	p := profile{opt: &noOptions, kinds: anyKind}
	p.observe(cell.Written.Of(s))
	switch p.kinds {
	case 0:
		return AsString
	case numbers, booleans:
		return AsNumber
	default:
		return AsTime
	}
}

var noOptions cell.Options

// startsAsProse reports whether s starts with a word that no month, weekday, boolean, null or error value does.
func startsAsProse(s string) bool {
	if s == "" || s[0]|0x20 < 'a' || s[0]|0x20 > 'z' {
		return false
	}
	var lower [3]byte
	start := lower[:min(len(s), len(lower))]
	for i := range start {
		start[i] = s[i] | 0x20
	}
	switch string(start) {
	case "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec", "mon", "tue", "wed", "thu", "fri", "sat", "sun",
		"tru", "fal", "inf", "na", "n/a", "nan", "nat", "nil", "non", "nul", "err":
		return false
	}
	return true
}

// ExplainsQuotes reports whether some CSV writers would quote a value for a character in it.
func ExplainsQuotes(s string) bool { return strings.ContainsAny(strings.TrimSpace(s), ", ;|\t\"\r\n") }

// needsNoQuotes reports whether a value has quotes only if its writer quotes all text.
func needsNoQuotes(s string) bool {
	return !strings.ContainsAny(s, ",;|\t\"\r\n") && s == strings.TrimSpace(s) && ReadingOf(s) == AsString && !IsTotalsLabel(s)
}

// NameNeedsQuotes reports whether a header without quotes around this name would be misread.
func NameNeedsQuotes(name string) bool {
	return strings.ContainsAny(name, ",;|\t\"\r\n") || name != strings.TrimSpace(name) || ReadingOf(name) >= AsNumber ||
		strings.HasPrefix(name, "{") || strings.HasPrefix(name, "[") || strings.HasPrefix(name, "\ufeff")
}

// AppendJSONString appends a JSON string that inference keeps a string. Other readers see no difference.
func AppendJSONString(dst []byte, s string) []byte {
	if ReadingOf(s) != AsTime || !strings.ContainsAny(s, cell.Digits) {
		return text.AppendJSONString(dst, s)
	}
	digit := strings.IndexAny(s, cell.Digits)
	dst = text.AppendJSONString(dst, s[:digit])
	dst = append(dst[:len(dst)-1], cell.DigitEscape...)
	rest := len(dst)
	return slices.Delete(text.AppendJSONString(dst, s[digit:]), rest, rest+1)
}

// quotesSayNothing reports whether the file's writer quotes all text. It does if it has quoted a word that needs no
// quotes, or every name, even that of a column which needs no mark. A file with no header is assumed to be from such a writer.
func (s *Survey) quotesSayNothing() bool {
	for i, p := range s.profiles {
		if p.quotedWord != "" && p.quotedWord != s.Names[i] {
			return true
		}
	}
	needless := false
	for i, isQuoted := range s.QuotedNames {
		if !isQuoted && s.Names[i] != "" {
			return false
		}
		needless = needless || isQuoted && !NameNeedsQuotes(s.Names[i]) && (s.profiles[i].unquoted || s.profiles[i].needlessQuotes)
	}
	return needless || s.QuotedNames == nil
}

// MarksName reports whether a column's name is in quotes that mean something.
func (s *Survey) MarksName(column int) bool { return s.quotesMark && s.QuotedNames[column] }

// quotedAsString reports whether a file's quotes say that a column holds strings.
func (s *Survey) quotedAsString(column int) bool {
	p := s.profiles[column]
	if s.quotesMark {
		return !p.unquoted && (p.needlessQuotes || s.QuotedNames[column])
	}
	return s.Delimiter != 0 && p.kinds == numbers && !p.unquoted && p.needlessQuotes &&
		slices.ContainsFunc(s.profiles, func(other *profile) bool { return other.kinds == numbers && other.unquoted })
}
