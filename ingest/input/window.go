package input

import (
	"io"
	"strings"
	"unsafe"

	"github.com/tarn-db/tarn/source"
)

const chunkBytes = 64 << 10

// A window is the part of a text that has been read and not yet parsed.
type window struct {
	r      io.Reader
	buffer []byte
	// text lies in buffer, so it and its substrings last only until the next fill.
	text  string
	atEnd bool
	fills int
}

func (w *window) fill() error {
	if len(w.text) > source.MaxRowBytes {
		return source.ErrRowTooLong
	}
	if len(w.text) >= len(w.buffer)/2 && len(w.buffer) <= source.MaxRowBytes {
		w.buffer = make([]byte, min(max(4*len(w.buffer), 4*chunkBytes), source.MaxRowBytes+len("\r\n")))
	}
	end := copy(w.buffer, w.text)
	for end < len(w.buffer) && !w.atEnd {
		n, err := w.r.Read(w.buffer[end:])
		end += n
		w.atEnd = err == io.EOF
		if err != nil && !w.atEnd {
			return err
		}
	}
	w.fills++
	w.text = unsafe.String(unsafe.SliceData(w.buffer), end)
	return nil
}

// skipLine moves past the first line of a row that cannot be parsed, and returns the row's error.
func (w *window) skipLine(f *file, number int64, cause error) error {
	line, err := w.firstLine()
	if err != nil {
		return f.at(number).Fault("", cause)
	}
	w.text = w.text[len(line):]
	return f.at(number).BadRow("", line, cause)
}

// firstLine returns the window's text up to and with the first line end.
func (w *window) firstLine() (string, error) {
	for {
		end := strings.IndexAny(w.text, "\r\n")
		switch {
		case end >= 0 && strings.HasPrefix(w.text[end:], "\r\n"):
			return w.text[:end+2], nil
		case end >= 0 && (end+1 < len(w.text) || w.atEnd):
			return w.text[:end+1], nil
		case w.atEnd:
			return w.text, nil
		}
		if err := w.fill(); err != nil {
			return "", err
		}
	}
}
