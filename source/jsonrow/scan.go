// Package jsonrow cuts JSON objects into cells. It copies only strings that have escapes,
// keeps each number's digits, and takes the NaN and Infinity that Python writes.
package jsonrow

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode/utf8"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
)

// Visitor receives an object's members, or an array's elements with no name.
type Visitor func(name string, value cell.Cell) error

// Scan checks and visits the object or the array that s starts with, and returns the rest of s.
func Scan(s string, visit Visitor) (rest string, err error) {
	c := scanners.Get().(*scanner)
	defer scanners.Put(c)
	return c.scan(s, maskNonFinite(s), visit)
}

// maskNonFinite hides NaN and Infinity, which are not JSON, behind empty arrays of the
// same length. Only the check of the syntax reads the result: cells are cut from the text itself.
func maskNonFinite(s string) string {
	s = strings.ReplaceAll(s, "NaN", "[ ]")
	if strings.Contains(s, "Infinity") {
		s = strings.ReplaceAll(strings.ReplaceAll(s, "-Infinity", "[       ]"), "Infinity", "[      ]")
	}
	return s
}

type scanner struct {
	decoder jsontext.Decoder
	// input is of the one type that the decoder reads in place, without copying or changing it.
	input bytes.Buffer
}

var (
	scanners = sync.Pool{New: func() any { return new(scanner) }}
	// Callers check both, so that their errors can name the column or the flag.
	scanOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
)

func (c *scanner) scan(s, masked string, visit Visitor) (rest string, err error) {
	c.input = *bytes.NewBuffer(unsafe.Slice(unsafe.StringData(masked), len(masked)))
	c.decoder.Reset(&c.input, scanOptions...)
	if _, err := c.decoder.ReadToken(); err != nil {
		return "", syntaxError(s, err)
	}
	for kind := c.decoder.PeekKind(); kind != '}' && kind != ']'; kind = c.decoder.PeekKind() {
		var name, value cell.Cell
		if s[0] == '{' {
			name, err = c.next(s)
		}
		if err == nil {
			value, err = c.next(s)
		}
		if err == nil {
			err = visit(name.Text, value)
		}
		if err != nil {
			return "", err
		}
	}
	if _, err := c.decoder.ReadToken(); err != nil {
		return "", syntaxError(s, err)
	}
	return s[c.decoder.InputOffset():], nil
}

func (c *scanner) next(s string) (cell.Cell, error) {
	value, err := c.decoder.ReadValue()
	if err != nil {
		return cell.Cell{}, syntaxError(s, err)
	}
	end := int(c.decoder.InputOffset())
	return cellOf(s[end-len(value) : end])
}

// cellOf takes one valid JSON value.
func cellOf(value string) (cell.Cell, error) {
	switch value[0] {
	case '"':
		return unquote(value)
	case '{', '[':
		return cell.Nested.Of(value), nil
	case 'n':
		return cell.Cell{Form: cell.Null}, nil
	default:
		return cell.Literal.Of(value), nil
	}
}

func unquote(quoted string) (cell.Cell, error) {
	inner := quoted[1 : len(quoted)-1]
	// The check of the row's encoding refuses what is not UTF-8.
	if strings.IndexByte(inner, '\\') < 0 || !utf8.ValidString(inner) {
		return cell.JSONString.Of(inner), nil
	}
	value, err := jsontext.AppendUnquote(nil, []byte(quoted))
	if err != nil {
		return cell.Cell{}, fmt.Errorf("the JSON string %s is not valid Unicode. Mend its escapes", text.Quote(inner))
	} else if _, after, _ := strings.Cut(inner, cell.DigitEscape); after != "" && after[0]-'0' <= 9 {
		return cell.MarkedString.Of(string(value)), nil
	}
	return cell.JSONString.Of(string(value)), nil
}

// IsNumber reports whether s is a number in JSON.
func IsNumber(s string) bool {
	isInteger := s != "" && s[0] != '0' && strings.Trim(s, cell.Digits) == "" // Most are, and the library's check is slow.
	return isInteger || jsontext.Value(s).Kind() == '0' && jsontext.Value(s).IsValid()
}

func syntaxError(s string, err error) error {
	bad, isSyntax := errors.AsType[*jsontext.SyntacticError](err)
	if !isSyntax || errors.Is(err, io.ErrUnexpectedEOF) {
		return source.ErrShort
	}
	s = s[bad.ByteOffset:]
	// The text may end in the middle of a word that maskNonFinite would have hidden.
	if strings.HasPrefix("NaN", s) || strings.HasPrefix("Infinity", s) || strings.HasPrefix("-Infinity", s) {
		return source.ErrShort
	}
	return fmt.Errorf("the JSON is malformed at %s: %w", quoteLine(s), bad.Err)
}

func quoteLine(s string) string {
	if end := strings.IndexAny(s, "\r\n"); end > 0 {
		s = s[:end]
	}
	return text.Quote(s)
}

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
