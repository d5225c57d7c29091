package input

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/tarn-db/tarn/internal/data/schema"
)

// jsonRows reads objects that follow each other, on a line each or not, and
// arrays of objects.
type jsonRows struct {
	*stream
	file       *file
	window     window
	syntax     string
	syntaxFill int
	members    []string
	// places finds a member by its name.
	places map[string]int
	row    []cell
	// expected is the place of the next member if this row is like the last.
	expected       int
	inArray        bool
	line, nextLine int64
	// raw is the last row as it was written.
	raw string
	// onNull, if set, hears of a null in place of a row, which is passed over unless it fails.
	onNull func() error
}

func newJSONRows(f *file, s *stream) *jsonRows {
	return &jsonRows{stream: s, file: f, window: window{r: f.text(s)}, places: map[string]int{}, nextLine: 1 + f.linesBefore}
}

func (r *jsonRows) next() ([]cell, error) {
	for {
		known := len(r.members)
		err := r.scan()
		if err == nil {
			return r.row, r.file.checkEncoding(r.line, r.raw)
		}
		for _, name := range r.members[known:] {
			delete(r.places, name)
		}
		switch r.members, r.row = r.members[:known], r.row[:known]; {
		case err != errShort:
		case !r.window.atEnd:
			if err = r.window.fill(); err == nil {
				continue
			} else if err != errRowTooLong {
				return nil, err
			}
		case r.window.text == "" && !r.inArray:
			return nil, io.EOF
		default:
			err = errors.New("the file ends in the middle of the JSON. Check that it was written whole")
		}
		if r.inArray || err == errRowTooLong {
			return nil, r.file.rowError(r.line, "", err)
		}
		r.nextLine++
		return nil, r.window.skipLine(r.file, r.line, err)
	}
}

// syntaxFor returns syntaxOf the window's text, which is worked out once for each fill.
func (r *jsonRows) syntaxFor(s string) string {
	if r.syntaxFill != r.window.fills {
		r.syntax, r.syntaxFill = syntaxOf(s), r.window.fills
	}
	return r.syntax[len(r.syntax)-len(s):]
}

func (r *jsonRows) advance(rest string) {
	r.nextLine += int64(countBreaks(r.window.text[:len(r.window.text)-len(rest)]))
	r.window.text = rest
}

func (r *jsonRows) scan() error {
	for {
		s := skipSpace(r.window.text)
		if s == "" && !r.window.atEnd && strings.HasSuffix(r.window.text, "\r") {
			r.advance("\r") // It may be half of a line end.
			return errShort
		}
		r.advance(s)
		r.line = r.nextLine
		switch {
		case s == "":
			return errShort
		case s[0] == '{':
			clear(r.row)
			r.expected = 0
			rest, err := scanSyntax(s, r.syntaxFor(s), r.setMember)
			if err == nil {
				r.raw = s[:len(s)-len(rest)]
				r.advance(rest)
			}
			return err
		case r.onNull != nil && strings.HasPrefix(s, "null"):
			if err := r.onNull(); err != nil {
				return err
			}
			s = s[len("null")-1:]
		case r.onNull != nil && strings.HasPrefix("null", s):
			return errShort
		case s[0] == '[' && !r.inArray, s[0] == ']' && r.inArray:
			r.inArray = !r.inArray
		case s[0] != ',':
			return fmt.Errorf("the JSON needs an object for each row at %s", quoteLine(s))
		}
		r.advance(s[1:])
	}
}

func (r *jsonRows) setMember(name string, value cell) error {
	at := r.expected
	if at >= len(r.members) || r.members[at] != name {
		var known bool
		if at, known = r.places[name]; !known {
			if at = len(r.members); at == schema.MaxColumns || len(name) > schema.MaxNameBytes {
				return fmt.Errorf("the rows may have %d different members, with names of up to %d bytes", schema.MaxColumns, schema.MaxNameBytes)
			}
			name = strings.Clone(name)
			r.places[name] = at
			r.members, r.row = append(r.members, name), append(r.row, cell{})
		}
	}
	if r.row[at].form != absent {
		return fmt.Errorf("the row has the member %q twice. Remove one", name)
	}
	r.row[at], r.expected = value, at+1
	return nil
}

func (r *jsonRows) names() []string { return r.members }
func (r *jsonRows) number() int64   { return r.line }
func (r *jsonRows) layout() layout  { return layout{} }
