package input

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"unicode/utf8"
	"unsafe"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

const chunkBytes = 64 << 10

// unicodeOf drops a byte-order mark and turns UTF-16 and UTF-32 into UTF-8. It
// returns r itself if nothing says what the encoding is.
func unicodeOf(r *bufio.Reader) io.Reader {
	head, _ := r.Peek(4) // The next read repeats an error.
	starts := func(mark string) bool { return bytes.HasPrefix(head, []byte(mark)) }
	switch {
	case starts("\xef\xbb\xbf"):
		_, _ = r.Discard(3) // They are buffered.
		return struct{ io.Reader }{r}
	case starts("\xff\xfe\x00\x00"), starts("\x00\x00\xfe\xff"):
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM).NewDecoder().Reader(r)
	case starts("\xff\xfe"), starts("\xfe\xff"), len(head) == 4 && head[0] != 0 && head[1] == 0 && head[3] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewDecoder().Reader(r)
	case len(head) == 4 && head[0] == 0 && head[1] != 0 && head[2] == 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder().Reader(r)
	default:
		return r
	}
}

func utf8Of(r io.Reader) io.Reader {
	buffered := bufio.NewReaderSize(r, chunkBytes)
	if known := unicodeOf(buffered); known != io.Reader(buffered) {
		return known
	}
	return &guesser{r: buffered}
}

// A guesser reads UTF-8 or Windows-1252. The two agree on ASCII, so it decides
// at the first other byte, however far into the file that is.
type guesser struct {
	r               *bufio.Reader
	isUTF8, isLatin bool
	decoded         []byte
}

func (g *guesser) Read(p []byte) (int, error) {
	if g.isUTF8 {
		return g.r.Read(p)
	}
	if len(g.decoded) == 0 {
		chunk, err := g.r.Peek(chunkBytes)
		if len(chunk) == 0 || err != nil && err != io.EOF {
			return 0, err
		}
		if n := asciiPrefix(chunk); n > 0 {
			return g.r.Read(p[:min(n, len(p))])
		}
		if g.isUTF8 = looksUTF8(chunk); g.isUTF8 && !g.isLatin {
			return g.r.Read(p)
		}
		if g.isLatin = true; g.isUTF8 {
			return 0, errors.New("the text mixes Windows-1252 and UTF-8. Save it all as UTF-8")
		}
		if !looksLatin(chunk) {
			return 0, errors.New("the text is not UTF-8, UTF-16 or Windows-1252. Save it as UTF-8")
		}
		if g.decoded, err = charmap.Windows1252.NewDecoder().Bytes(chunk); err != nil {
			return 0, err
		}
		_, _ = g.r.Discard(len(chunk)) // They are buffered.
	}
	n := copy(p, g.decoded)
	g.decoded = g.decoded[n:]
	return n, nil
}

func asciiPrefix(b []byte) int {
	n := 0
	for n+8 <= len(b) && binary.LittleEndian.Uint64(b[n:])&0x8080808080808080 == 0 {
		n += 8
	}
	for n < len(b) && b[n] < utf8.RuneSelf {
		n++
	}
	return n
}

// looksUTF8 is true of damaged UTF-8 too, so that the damage gets reported.
func looksUTF8(b []byte) bool {
	valid, invalid := 0, 0
	for b = b[asciiPrefix(b):]; utf8.FullRune(b); b = b[asciiPrefix(b):] {
		_, size := utf8.DecodeRune(b)
		switch {
		case size == 1:
			invalid++
		case b[0] == 0xc3 || b[0] == 0xe2: // No language writes "Ã©" or "â€™".
			return true
		default:
			valid++
		}
		b = b[size:]
	}
	return valid > 0 && valid >= invalid
}

// looksLatin tells Windows-1252 from the code pages of other scripts, in which
// whole words lie outside ASCII.
func looksLatin(b []byte) bool {
	const longestRun = 3
	run := 0
	for i, c := range b {
		switch {
		case c < utf8.RuneSelf:
			run = 0
		case charmap.Windows1252.DecodeByte(c) == utf8.RuneError:
			return false
		case i == 0 || c != b[i-1]:
			if run++; run > longestRun {
				return false
			}
		}
	}
	return true
}

// A window is the part of a text that has been read and not yet parsed.
type window struct {
	r      io.Reader
	buffer []byte
	// text lies in buffer, so it and its substrings last only until the next fill.
	text  string
	atEnd bool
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
	w.text = unsafe.String(unsafe.SliceData(w.buffer), end)
	return nil
}
