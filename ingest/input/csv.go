package input

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/cell"
)

type csvRows struct {
	*stream
	file     *file
	window   window
	splitter *splitter
	found    layout
	header   []string
	// quotedNames marks the names that the header has in quotes. It is nil without a header.
	quotedNames []bool
	// unread means that the last record is data that next has not returned.
	unread bool
	// named is the number of fields up to the last one with a name.
	named          int
	line, nextLine int64
	// raw is the last record as it was written.
	raw string
	// headerText is the header as it was written, if it names several columns.
	headerText string
}

// excelHint is a first line that tells Excel the delimiter.
var excelHint = regexp.MustCompile(`^"?sep=([^"\r\n[:^ascii:]])"?(\r\n|\r|\n)`)

func openCSV(f *file, s *stream, opt *settings, known *conform.Matcher) (_ *csvRows, err error) {
	r := &csvRows{stream: s, file: f, window: window{r: f.text(s)}, nextLine: 1 + f.linesBefore}
	if err := r.window.fill(); err != nil {
		return nil, err
	}
	// On a tie the first wins: a comma is the likeliest to be part of a value.
	delimiters := []byte("\t;|,")
	if hint := excelHint.FindStringSubmatch(r.window.text); hint != nil {
		delimiters, r.window.text, r.nextLine = []byte(hint[1]), r.window.text[len(hint[0]):], r.nextLine+1
	}
	if opt.Delimiter != 0 {
		delimiters = []byte{byte(opt.Delimiter)}
	}
	if !opt.NoHeader {
		r.found = chooseLayout(&r.window, opt.dialect, delimiters, known)
	} else if r.found, err = chooseDelimiter(&r.window, opt.dialect, delimiters); err != nil {
		return nil, err
	}
	r.splitter = newSplitter(opt.dialect, r.found.delimiter, r.found.padded)
	for i := 0; i <= r.found.header || countFilled(r.splitter.record) == 0; i++ {
		if err := r.read(); err == io.EOF {
			return nil, errNoHeader
		} else if err != nil {
			return nil, err
		}
	}
	if r.found.underRows {
		return nil, f.at(r.line).Fault("", errRowsAbove)
	}
	if opt.NoHeader {
		r.header, r.named, r.unread = numberedNames(len(r.splitter.record)), len(r.splitter.record), true
		return r, nil
	}
	r.header = headerNames(r.splitter.record)
	for _, name := range r.splitter.record {
		r.quotedNames = append(r.quotedNames, name.Form == cell.Quoted)
	}
	for r.named = len(r.header); r.header[r.named-1] == ""; {
		r.named--
	}
	if r.named > 1 {
		r.headerText = strings.Clone(r.bareText())
	}
	return r, nil
}

// sampleOf returns the first records, and whether a space follows each delimiter in them.
func sampleOf(w *window, d dialect, delimiter byte) (sample [][]cell.Cell, padded []bool) {
	p, exact := newSplitter(d, delimiter, true), newSplitter(d, delimiter, false)
	for rest := w.text; rest != "" && len(sample) < sampleRecords; {
		size, err := p.split(rest, w.atEnd)
		if err != nil {
			break
		}
		_, _ = exact.split(rest[:size], true) // The fields before an error are enough.
		spaces := 0
		for _, c := range exact.record[min(1, len(exact.record)):] {
			if c.Form == cell.Written && c.Text[0] == ' ' {
				spaces++
			}
		}
		sample, padded = append(sample, slices.Clone(p.record)), append(padded, spaces >= len(p.record)-1)
		rest = rest[size:]
	}
	return sample, padded
}

// cutsQuotes reports whether a record was split inside a field that follows a comma and is in quotes.
func cutsQuotes(record []cell.Cell) bool {
	return slices.ContainsFunc(record, func(c cell.Cell) bool { return c.Form == cell.Written && strings.Contains(c.Text, `,"`) })
}

func chooseLayout(w *window, d dialect, delimiters []byte, known *conform.Matcher) (chosen layout) {
	var best heading
	// The last delimiter stands if none splits the header.
	for i, delimiter := range slices.Backward(delimiters) {
		sample, padded := sampleOf(w, d, delimiter)
		h := findHeading(sample, known)
		if i < len(delimiters)-1 && (h.width <= 1 || h.compare(best) < 0 || best.width > 1 && best.index == 0 && slices.ContainsFunc(sample[:h.index+1], cutsQuotes)) {
			continue
		}
		best, chosen = h, layout{delimiter: delimiter, header: h.index, underRows: h.underRows, padded: h.width > 1 && padded[h.index]}
	}
	return chosen
}

// chooseDelimiter is for a file with no header. It takes the delimiter that gives most of the first rows one width.
func chooseDelimiter(w *window, d dialect, delimiters []byte) (layout, error) {
	chosen, best, rival := layout{delimiter: delimiters[len(delimiters)-1]}, 0, byte(0)
	for _, delimiter := range delimiters {
		sample, padded := sampleOf(w, d, delimiter)
		first := slices.IndexFunc(sample, func(record []cell.Cell) bool { return countFilled(record) > 0 })
		if first < 0 || len(sample[first]) == 1 || len(delimiters) > 1 && delimiter != ',' && cutsQuotes(sample[first]) {
			continue
		}
		agreeing, allPadded := 0, true
		for i, record := range sample {
			if len(record) == len(sample[first]) {
				agreeing, allPadded = agreeing+1, allPadded && padded[i]
			}
		}
		if agreeing > best {
			chosen, best, rival = layout{delimiter: delimiter, padded: allPadded}, agreeing, 0
		} else if agreeing == best && chosen.delimiter != '\t' {
			rival = delimiter
		}
	}
	if rival != 0 {
		return chosen, fmt.Errorf("its fields could be split at %q or at %q. Pass --delimiter", string(chosen.delimiter), string(rival))
	}
	return chosen, nil
}

func (r *csvRows) read() error {
	if r.unread {
		r.unread = false
		return nil
	}
	r.line = r.nextLine
	for {
		if r.window.text == "" && r.window.atEnd {
			return io.EOF
		}
		size, err := r.splitter.split(r.window.text, r.window.atEnd)
		if err == nil {
			r.raw, r.window.text = r.window.text[:size], r.window.text[size:]
			r.nextLine += 1 + int64(r.splitter.breaks)
			return r.file.checkEncoding(r.line, r.raw)
		}
		if err == source.ErrShort {
			if err = r.window.fill(); err != source.ErrRowTooLong && err != nil {
				return err
			}
		}
		if err == source.ErrRowTooLong {
			return r.file.at(r.line).Fault("", err)
		} else if err != nil {
			r.nextLine++
			return r.window.skipLine(r.file, r.line, err)
		}
	}
}

var errHeaderAgain = errors.New("the row repeats the header. Name the files rather than join them, or if it is data, quote it differently")

// bareText returns the last record without its line end, or the byte order mark of a file that was joined on.
func (r *csvRows) bareText() string {
	return strings.TrimPrefix(strings.TrimSuffix(strings.TrimSuffix(r.raw, "\n"), "\r"), "\ufeff")
}

// next leaves it to the caller to skip an empty row that has every field.
func (r *csvRows) next() ([]cell.Cell, error) {
	for {
		if err := r.read(); err != nil {
			return nil, err
		}
		record, width := r.splitter.record, len(r.header)
		if r.headerText != "" && r.bareText() == r.headerText {
			return nil, r.file.at(r.line).BadRow("", r.raw, errHeaderAgain)
		}
		if len(record) == width {
			return record, nil
		}
		if countFilled(record) == 0 {
			continue
		}
		if len(record) < r.named || len(record) > width && countFilled(record[width:]) > 0 {
			return nil, r.file.at(r.line).BadRow("", r.raw, r.wrongWidth(len(record)))
		}
		return cell.Pad(record, width)[:width], nil
	}
}

func (r *csvRows) wrongWidth(fields int) error {
	noun, advice := "fields", "Give the row a field for each column, even an empty one"
	if r.named == 1 {
		noun = "field"
	}
	if fields > r.named {
		advice = fmt.Sprintf("Quote any value that holds %q, or pass --delimiter", string(r.found.delimiter))
	}
	if r.splitter.escape == 0 && (strings.Contains(r.raw, `\"`) || strings.Contains(r.raw, `\`+string(r.found.delimiter))) {
		advice += ". " + escapeAdvice
	} else if r.splitter.breaks > 0 {
		advice += ". If the file's quotes are ordinary characters, pass --quote none"
	}
	first := "header"
	if r.quotedNames == nil {
		first = "first row"
	}
	return fmt.Errorf("the %s has %d %s, and this row has %d. %s", first, r.named, noun, fields, advice)
}

func (r *csvRows) names() []string { return r.header }
func (r *csvRows) number() int64   { return r.line }
func (r *csvRows) layout() layout  { return r.found }
