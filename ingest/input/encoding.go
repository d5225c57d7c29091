package input

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"

	"github.com/tarn-db/tarn/internal/base/errs"
)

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
