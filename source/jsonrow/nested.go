package jsonrow

import (
	"strings"

	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source/cell"
)

// Each is Scan for the text of a cell.Nested, which is known to be valid. It only looks for
// where each part ends. Its one error of its own is for a string whose escapes are not Unicode.
func Each(nested string, visit Visitor) error {
	for s := skipSeparators(nested[1:]); s[0] != '}' && s[0] != ']'; {
		var name, value cell.Cell
		var err error
		if nested[0] == '{' {
			name, s, err = cutValue(s)
		}
		if err == nil {
			value, s, err = cutValue(s)
		}
		if err == nil {
			err = visit(name.Text, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isSeparator(c byte) bool { return c == ',' || c == ':' || c <= ' ' }

func skipSeparators(s string) string {
	for isSeparator(s[0]) {
		s = s[1:]
	}
	return s
}

// cutValue also moves past the separators after the value.
func cutValue(s string) (_ cell.Cell, rest string, err error) {
	end := 0
	for depth := 0; depth > 0 || !isSeparator(s[end]) && s[end] != '}' && s[end] != ']'; end++ {
		switch s[end] {
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case '"':
			for end++; s[end] != '"'; end++ {
				if s[end] == '\\' {
					end++
				}
			}
		}
	}
	value, err := cellOf(s[:end])
	return value, skipSeparators(s[end:]), err
}

// AppendPart appends a member to the object, or an element to the array, that dst starts with and has not closed.
func AppendPart(dst []byte, name string, v cell.Cell) []byte {
	if len(dst) > 1 {
		dst = append(dst, ',')
	}
	if dst[0] == '{' {
		dst = append(text.AppendJSONString(dst, name), ':')
	}
	switch v.Form {
	case cell.Absent, cell.Null:
		return append(dst, "null"...)
	case cell.Literal, cell.Nested:
		return append(dst, v.Text...)
	default:
		return text.AppendJSONString(dst, strings.ToValidUTF8(v.Text, "\uFFFD"))
	}
}
