package input

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
	"unsafe"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"

	"github.com/tarn-db/tarn/internal/base/errs"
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

// encodingNamed returns encoding.Nop for UTF-8, whose decoder would hide bad bytes.
func encodingNamed(name string) (encoding.Encoding, error) {
	named, err := htmlindex.Get(name)
	if err != nil {
		named, _ = ianaindex.IANA.Encoding(name) // It has the code pages of DOS and EBCDIC. An error leaves nil.
	}
	switch {
	case name == "" || named == unicode.UTF8:
		return encoding.Nop, nil
	case named == nil:
		return nil, errs.Invalidf("--encoding takes a name such as windows-1252, iso-8859-2, shift_jis or utf-16le, not %q", name)
	}
	return named, nil
}

// decode returns r as UTF-8, and whether it was anything else. A byte-order mark overrides the named encoding.
func decode(r io.Reader, named encoding.Encoding) (_ io.Reader, converted bool) {
	buffered := bufio.NewReaderSize(r, chunkBytes)
	mark, _ := buffered.Peek(utf8.UTFMax) // The next read repeats an error.
	decoder := unicode.BOMOverride(named.NewDecoder())
	if string(mark) == "\xff\xfe\x00\x00" || string(mark) == "\x00\x00\xfe\xff" {
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM).NewDecoder().Reader(buffered), true
	}
	converted = named != encoding.Nop || bytes.HasPrefix(mark, []byte("\xff\xfe")) || bytes.HasPrefix(mark, []byte("\xfe\xff"))
	return transform.NewReader(buffered, decoder), converted
}

// text returns the file's bytes, which r reads, as UTF-8. A chunk's are that already.
func (f *file) text(r io.Reader) io.Reader {
	if f.encoding != nil {
		r, f.converted = decode(r, f.encoding)
	}
	return r
}

var errNotInEncoding = errors.New("some bytes are no character in the file's encoding. Name the right one with --encoding, or save the file as UTF-8")

// checkEncoding refuses a row, which starts at line, if it has bytes that are not text.
func (f *file) checkEncoding(line int64, raw string) error {
	// A decoder puts U+FFFD for what it cannot read.
	if utf8.ValidString(raw) && (!f.converted || !strings.Contains(raw, "\uFFFD")) {
		return nil
	}
	at, err := strings.Index(raw, "\uFFFD"), errNotInEncoding
	if !utf8.ValidString(raw) {
		for at = range raw {
			if r, size := utf8.DecodeRuneInString(raw[at:]); r == utf8.RuneError && size == 1 {
				break
			}
		}
		err = fmt.Errorf("the byte 0x%02X is not UTF-8. Name the file's encoding, as in --encoding windows-1252", raw[at])
	}
	return f.at(line+int64(countBreaks(raw[:at]))).BadRow("", raw, err)
}
