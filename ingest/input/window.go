package input

import (
	"errors"
	"io"
	"unsafe"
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

// errShort is a parser's way to ask for a fill.
var errShort = errors.New("the text ends too soon")

func (w *window) fill() error {
	if len(w.text) > maxRowBytes {
		return errRowTooLong
	}
	if len(w.text) >= len(w.buffer)/2 && len(w.buffer) <= maxRowBytes {
		w.buffer = make([]byte, min(max(4*len(w.buffer), 4*chunkBytes), maxRowBytes+len("\r\n")))
	}
	end := copy(w.buffer, w.text)
	for end < len(w.buffer) && !w.atEnd {
		n, err := w.r.Read(w.buffer[end:])
		if end, w.atEnd = end+n, err == io.EOF; err != nil && !w.atEnd {
			return err
		}
	}
	w.fills++
	w.text = unsafe.String(unsafe.SliceData(w.buffer), end)
	return nil
}
