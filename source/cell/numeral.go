package cell

import (
	"regexp"
	"strings"
)

// Numeral is a number as people write it: with either decimal mark, groups of
// thousands, or an accountant's minus.
type Numeral struct {
	sign, digits, exponent string
	// Mark is the decimal mark that the numeral proves, or 0.
	Mark byte
	// Ambiguous means one point or comma that could be either, as in 1,234.
	Ambiguous bool
	// MayBeCode means that the text could as well be a code, such as 555 123 456,
	// 192.168.100.200, (1) or 12e3.
	MayBeCode bool
}

// Marks that only ever separate thousands all become this one.
const groupMark = "'"

var groupMarks = strings.NewReplacer(" ", groupMark, "\u00a0", groupMark, "\u202f", groupMark, "\u2009", groupMark, "’", groupMark)

// ParseNumeral reports false for a text that is no number under either decimal mark. Plain makes the full check.
func ParseNumeral(s string) (n Numeral, ok bool) {
	switch {
	case s == "":
		return n, false
	case s[0] == '-' || s[0] == '+':
		n.sign, s = s[:1], s[1:]
	case strings.HasPrefix(s, "−"):
		n.sign, s = "-", s[len("−"):]
	case s[0] == '(' && s[len(s)-1] == ')':
		n.sign, s, n.MayBeCode = "-", s[1:len(s)-1], true
	case s[len(s)-1] == '-':
		n.sign, s, n.MayBeCode = "-", s[:len(s)-1], true
	}
	if at := strings.IndexAny(s, "eE"); at >= 0 {
		s, n.exponent = s[:at], s[at:]
		n.MayBeCode = n.MayBeCode || !strings.ContainsAny(n.exponent, "+-")
	}
	n.digits = groupMarks.Replace(s)
	if strings.Trim(n.digits, "0123456789.,'") != "" {
		return n, false
	}
	points, commas := strings.Count(s, "."), strings.Count(s, ",")
	n.MayBeCode = n.MayBeCode || strings.Contains(s, " ") || points > 1 && commas == 0
	switch last := strings.LastIndexAny(s, ".,"); {
	case last < 0:
	case points+commas == 1 && n.exponent == "" && isAmbiguous(n.digits):
		n.Ambiguous = true
	case points > 1 && commas == 0, commas > 1 && points == 0:
		n.Mark = otherMark(s[last])
	default:
		n.Mark = s[last]
	}
	return n, true
}

// isAmbiguous reports whether unsigned digits with one mark have it where a
// thousands separator could be.
func isAmbiguous(s string) bool {
	at := len(s) - len(".000")
	return at >= 1 && at <= 3 && (s[at] == '.' || s[at] == ',') && s[0] != '0' && !strings.Contains(s, groupMark)
}

func otherMark(mark byte) byte { return '.' + ',' - mark }

// grouped matches thousands, and the lakhs and crores of India.
var grouped = regexp.MustCompile(`^[1-9](\d{0,2}('\d{3})+|\d?('\d\d)+'\d{3})$`)

// Plain respells the numeral for package text, given its decimal mark. It
// returns "" if the numeral makes no sense with that mark.
func (n Numeral) Plain(mark byte) string {
	whole, fraction, hasMark := strings.Cut(n.digits, string(mark))
	if whole = strings.ReplaceAll(whole, string(otherMark(mark)), groupMark); strings.Contains(whole, groupMark) {
		if !grouped.MatchString(whole) {
			return ""
		}
		whole = strings.ReplaceAll(whole, groupMark, "")
	}
	if hasMark {
		return n.sign + whole + "." + fraction + n.exponent
	}
	return n.sign + whole + n.exponent
}
