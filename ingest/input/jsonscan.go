package input

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/tarn-db/tarn/internal/data/text"
)

// A visitor receives an object's members, or an array's elements with no name.
type visitor func(name string, value cell) error

func skipSpace(s string) string { return strings.TrimLeft(s, " \n\r\t") }

// syntaxOf hides the NaN and Infinity that Python writes, which are not JSON, behind
// empty arrays of the same length. Cells are cut from the text itself, so none sees this.
func syntaxOf(s string) string {
	s = strings.ReplaceAll(s, "NaN", "[ ]")
	if strings.Contains(s, "Infinity") {
		s = strings.ReplaceAll(strings.ReplaceAll(s, "-Infinity", "[       ]"), "Infinity", "[      ]")
	}
	return s
}

// A scanner feeds a text to its decoder in growing pieces, since only the start of the text may be wanted.
type scanner struct {
	decoder jsontext.Decoder
	syntax  string
	fed     int
}

func (c *scanner) Read(p []byte) (int, error) {
	if c.fed == len(c.syntax) {
		return 0, io.EOF
	}
	n := copy(p, c.syntax[c.fed:min(2*c.fed+512, len(c.syntax))])
	c.fed += n
	return n, nil
}

var (
	scanners = sync.Pool{New: func() any { return new(scanner) }}
	// Callers check both, and name the column or the flag.
	scanOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
)

// scanParts reads the object or the array that s starts with, and returns the rest of s.
// Its cells share the memory of s, and keep each number's digits. With no visitor it only checks the syntax.
func scanParts(s string, visit visitor) (rest string, err error) {
	return scanSyntax(s, syntaxOf(s), visit)
}

func scanSyntax(s, syntax string, visit visitor) (rest string, err error) {
	c := scanners.Get().(*scanner)
	defer func() {
		c.syntax = ""
		scanners.Put(c)
	}()
	c.syntax, c.fed = syntax, 0
	c.decoder.Reset(c, scanOptions...)
	if _, err := c.decoder.ReadToken(); err != nil {
		return "", syntaxError(s, err)
	}
	for kind := c.decoder.PeekKind(); kind != '}' && kind != ']'; kind = c.decoder.PeekKind() {
		var name, value cell
		if s[0] == '{' {
			name, err = c.next(s)
		}
		if err == nil {
			value, err = c.next(s)
		}
		if err == nil && visit != nil {
			err = visit(name.text, value)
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

func (c *scanner) next(s string) (cell, error) {
	value, err := c.decoder.ReadValue()
	if err != nil {
		return cell{}, syntaxError(s, err)
	}
	end := int(c.decoder.InputOffset())
	switch spelled := s[end-len(value) : end]; spelled[0] {
	case '"':
		return unquote(spelled)
	case '{', '[':
		return cell{spelled, nestedJSON}, nil
	case 'n':
		return cell{form: null}, nil
	default:
		return cell{spelled, literal}, nil
	}
}

func unquote(spelled string) (cell, error) {
	inner := spelled[1 : len(spelled)-1]
	// The check of the row's encoding refuses what is not UTF-8.
	if strings.IndexByte(inner, '\\') < 0 || !utf8.ValidString(inner) {
		return cell{inner, jsonString}, nil
	}
	value, err := jsontext.AppendUnquote(nil, []byte(spelled))
	if err != nil {
		return cell{}, fmt.Errorf("the JSON string %s is not valid Unicode. Mend its escapes", text.Quote(inner))
	} else if hasEscapedDigit(inner) {
		return cell{string(value), markedString}, nil
	}
	return cell{string(value), jsonString}, nil
}

func isJSONNumber(s string) bool {
	return jsontext.Value(s).Kind() == '0' && jsontext.Value(s).IsValid()
}

func syntaxError(s string, err error) error {
	bad, isSyntax := errors.AsType[*jsontext.SyntacticError](err)
	if !isSyntax || errors.Is(err, io.ErrUnexpectedEOF) {
		return errShort
	}
	s = s[bad.ByteOffset:]
	// The text may end in the middle of a word that syntaxOf would have hidden.
	if strings.HasPrefix("NaN", s) || strings.HasPrefix("Infinity", s) || strings.HasPrefix("-Infinity", s) {
		return errShort
	}
	return fmt.Errorf("the JSON is malformed at %s: %w", quoteLine(s), bad.Err)
}

func quoteLine(s string) string {
	if end := strings.IndexAny(s, "\r\n"); end > 0 {
		s = s[:end]
	}
	return text.Quote(s)
}
