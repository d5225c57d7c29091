package input

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
)

// A dialect is how a CSV file protects the delimiters and line ends in its values. Zero means no such character.
type dialect struct{ quote, escape byte }

// A splitter cuts CSV into records. Unlike encoding/csv it tells "" from an
// empty field, takes a lone CR as a line end, and copies nothing.
type splitter struct {
	dialect
	delimiter byte
	padded    bool
	// endBits is 1 for the bytes that end a field.
	endBits [256]uint8
	record  []cell.Cell
	// breaks counts the line ends inside the last record.
	breaks int
}

func newSplitter(d dialect, delimiter byte, padded bool) *splitter {
	p := &splitter{dialect: d, delimiter: delimiter, padded: padded && delimiter != ' '}
	p.endBits[delimiter], p.endBits['\n'], p.endBits['\r'] = 1, 1, 1
	return p
}

// split puts the first record of s in p.record, and returns its size.
func (p *splitter) split(s string, atEnd bool) (int, error) {
	p.record, p.breaks = p.record[:0], 0
	for i := 0; len(p.record) < cell.MaxPerRow; i++ {
		for p.padded && i < len(s) && s[i] == ' ' {
			i++
		}
		c := cell.Cell{Form: cell.Null}
		if start := i; i < len(s) && s[i] == p.quote && p.quote != 0 {
			var err error
			if c, i, err = p.quoted(s, i+1, atEnd); err != nil {
				return 0, err
			}
		} else if p.escape != 0 {
			c, i = p.escaped(s, i)
		} else {
			if i += p.plainLength(s[i:]); i > start {
				c = cell.Written.Of(s[start:i])
			}
		}
		p.record = append(p.record, c)
		switch {
		case i < len(s) && s[i] == p.delimiter:
		case !atEnd && (i == len(s) || s[i:] == "\r"):
			return 0, source.ErrShort
		case strings.HasPrefix(s[i:], "\r\n"):
			return i + 2, nil
		default:
			return min(i+1, len(s)), nil
		}
	}
	return 0, fmt.Errorf("the row has more than %d fields. Check the delimiter and the line ends", cell.MaxPerRow)
}

// plainLength returns how far s goes before a delimiter or a line end. It is the hot loop of a load, so it tests four bytes at a time.
func (p *splitter) plainLength(s string) int {
	rest := s
	for len(rest) >= 4 && p.endBits[rest[0]]|p.endBits[rest[1]]|p.endBits[rest[2]]|p.endBits[rest[3]] == 0 {
		rest = rest[4:]
	}
	for rest != "" && !p.ends(rest[0]) {
		rest = rest[1:]
	}
	return len(s) - len(rest)
}

func (p *splitter) ends(c byte) bool { return p.endBits[c] != 0 }

// escapesAt reports whether s[i] is an escape. Before an ordinary character, as in C:\temp, it is itself.
func (p *splitter) escapesAt(s string, i int) bool {
	return s[i] == p.escape && p.escape != 0 && i+1 < len(s) && (p.ends(s[i+1]) || s[i+1] == p.escape || s[i+1] == p.quote && p.quote != 0)
}

// escaped reads a field that has no quotes and may have escapes, and returns where it ends.
func (p *splitter) escaped(s string, start int) (cell.Cell, int) {
	end := start
	for ; end < len(s) && !p.ends(s[end]); end++ {
		if p.escapesAt(s, end) {
			end++
		}
	}
	if end == start {
		return cell.Cell{Form: cell.Null}, end
	}
	p.breaks += countBreaks(s[start:end])
	return cell.Written.Of(p.unescape(s[start:end], false)), end
}

func (p *splitter) unescape(s string, inQuotes bool) string {
	if strings.IndexByte(s, p.escape) < 0 && strings.IndexByte(s, p.quote) < 0 {
		return s
	}
	var plain strings.Builder
	plain.Grow(len(s))
	for i := 0; i < len(s); i++ {
		if p.escapesAt(s, i) || inQuotes && s[i] == p.quote {
			i++
		}
		plain.WriteByte(s[i])
	}
	return plain.String()
}

// nextQuote returns the index of the first quote from start on that no escape hides, or -1.
func (p *splitter) nextQuote(s string, start int) int {
	if p.escape == 0 {
		if n := strings.IndexByte(s[start:], p.quote); n >= 0 {
			return start + n
		}
		return -1
	}
	for i := start; i < len(s); i++ {
		if p.escapesAt(s, i) {
			i++
		} else if s[i] == p.quote {
			return i
		}
	}
	return -1
}

var errOpenQuote = errors.New("a quote is opened and never closed")

// quoted reads a field from after its opening quote, and returns where it ends.
func (p *splitter) quoted(s string, start int, atEnd bool) (cell.Cell, int, error) {
	end, escaped := p.nextQuote(s, start), p.escape != 0
	for end >= 0 && end+1 < len(s) && s[end+1] == p.quote {
		end, escaped = p.nextQuote(s, end+2), true
	}
	if end < 0 && atEnd {
		return cell.Cell{}, 0, fmt.Errorf("%w. %s", errOpenQuote, p.quoteAdvice(s[start:]))
	} else if end < 0 {
		return cell.Cell{}, 0, source.ErrShort
	}
	value := s[start:end]
	p.breaks += countBreaks(value)
	if escaped {
		value = p.unescape(value, true)
	}
	for end++; end < len(s) && !p.ends(s[end]); end++ {
		if s[end] != ' ' {
			return cell.Cell{}, 0, fmt.Errorf("field %d goes on after its closing quote. %s", len(p.record)+1, p.quoteAdvice(s[start:end]))
		}
	}
	return cell.Quoted.Of(value), end, nil
}

const escapeAdvice = `If a backslash protects the character after it, pass --escape '\'`

func (p *splitter) quoteAdvice(field string) string {
	if p.escape == 0 && strings.Contains(field, `\`+string(p.quote)) {
		return escapeAdvice
	}
	return `Write a quote inside quotes twice, or if the file's quotes are ordinary characters, pass --quote none`
}

func countBreaks(s string) int {
	breaks := strings.Count(s, "\n")
	if strings.IndexByte(s, '\r') >= 0 {
		breaks += strings.Count(s, "\r") - strings.Count(s, "\r\n")
	}
	return breaks
}
