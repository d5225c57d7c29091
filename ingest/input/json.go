package input

import (
	"errors"
	"io"
	"strings"

	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/jsonrow"
)

// jsonRows reads objects that follow each other, on a line each or not, and
// arrays of objects.
type jsonRows struct {
	*stream
	file   *file
	window window
	json   jsonrow.Decoder
	// fills is the window's count of fills when json was last given its text.
	fills          int
	inArray        bool
	line, nextLine int64
	// onNull, if set, hears of a null in place of a row, which is passed over unless it fails.
	onNull func() error
}

func newJSONRows(f *file, s *stream) *jsonRows {
	return &jsonRows{stream: s, file: f, window: window{r: f.text(s)}, nextLine: 1 + f.linesBefore}
}

func (r *jsonRows) next() ([]cell.Cell, error) {
	for {
		err := r.scan()
		switch {
		case err == nil:
			return r.json.Row, r.file.checkEncoding(r.line, r.json.Raw)
		case err != source.ErrShort:
		case !r.window.atEnd:
			if err = r.window.fill(); err == nil {
				continue
			} else if err != source.ErrRowTooLong {
				return nil, err
			}
		case r.window.text == "" && !r.inArray:
			return nil, io.EOF
		default:
			err = errors.New("the file ends in the middle of the JSON. Check that it was written whole")
		}
		if r.inArray || err == source.ErrRowTooLong {
			return nil, r.file.at(r.line).Fault("", err)
		}
		r.nextLine++
		return nil, r.window.skipLine(r.file, r.line, err)
	}
}

func (r *jsonRows) advance(rest string) {
	r.nextLine += int64(countBreaks(r.window.text[:len(r.window.text)-len(rest)]))
	r.window.text = rest
}

// scan moves past what lies between rows, and decodes the next.
func (r *jsonRows) scan() error {
	if r.fills != r.window.fills {
		r.json.Reset(r.window.text)
		r.fills = r.window.fills
	}
	for {
		s := strings.TrimLeft(r.window.text, " \n\r\t")
		if s == "" && !r.window.atEnd && strings.HasSuffix(r.window.text, "\r") {
			r.advance("\r") // It may be half of a line end.
			return source.ErrShort
		}
		r.advance(s)
		r.line = r.nextLine
		switch {
		case s == "":
			return source.ErrShort
		case r.onNull != nil && strings.HasPrefix(s, "null"):
			if err := r.onNull(); err != nil {
				return err
			}
			s = s[len("null")-1:]
		case r.onNull != nil && strings.HasPrefix("null", s):
			return source.ErrShort
		case s[0] == '[' && !r.inArray, s[0] == ']' && r.inArray:
			r.inArray = !r.inArray
		case s[0] != ',':
			rest, err := r.json.Decode(s)
			if err == nil {
				r.advance(rest)
			}
			return err
		}
		r.advance(s[1:])
	}
}

func (r *jsonRows) names() []string { return r.json.Names }
func (r *jsonRows) number() int64   { return r.line }
func (r *jsonRows) layout() layout  { return layout{} }
