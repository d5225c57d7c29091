// Package xlsx reads the sheets of a workbook a row at a time. The libraries for
// the format load a whole sheet before they tell a date from a number.
package xlsx

import (
	"archive/zip"
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/source"
)

// Workbook is what the sheets of an .xlsx file share.
type Workbook struct {
	// Sheets has those that are visible.
	Sheets []SheetEntry

	archive  *zip.Reader
	locate   func(row int64) source.Location
	from1904 bool
	// styles holds the number format of each cell style.
	styles []numberFormat
	// The shared strings lie in texts, and bounds has the offset between each two.
	texts, bounds *disk.Unnamed
	textCount     int64
}

// SheetEntry names a sheet.
type SheetEntry struct{ Name, part string }

// Open reads what the sheets share. locate turns a row's number into its location, for messages.
func Open(ctx context.Context, r io.ReaderAt, size int64, locate func(row int64) source.Location) (*Workbook, error) {
	archive, err := zip.NewReader(r, size)
	if err != nil {
		return nil, err
	}
	w := &Workbook{archive: archive, locate: locate}
	if err := w.load(ctx); err != nil {
		_ = w.Close()
		return nil, err
	}
	return w, nil
}

// An xmlPart is a file in the archive. It fails once source.MaxRowBytes have been read
// since the last seek.
type xmlPart struct {
	*xml.Decoder
	io.ReadCloser
	budget int
}

func (p *xmlPart) Read(b []byte) (int, error) {
	if p.budget <= 0 {
		return 0, source.ErrRowTooLong
	}
	n, err := p.ReadCloser.Read(b)
	p.budget -= n
	return n, err
}

// seek returns the next element with this name, or io.EOF.
func (p *xmlPart) seek(name string) (*xml.StartElement, error) {
	p.budget = source.MaxRowBytes
	for {
		token, err := p.Token()
		if err != nil {
			return nil, err
		}
		if start, ok := token.(xml.StartElement); ok && start.Name.Local == name {
			return &start, nil
		}
	}
}

func (w *Workbook) open(name string) (*xmlPart, error) {
	for _, f := range w.archive.File {
		if strings.EqualFold(f.Name, name) {
			content, err := f.Open()
			p := &xmlPart{ReadCloser: content, budget: source.MaxRowBytes}
			p.Decoder = xml.NewDecoder(p)
			return p, err
		}
	}
	return nil, fmt.Errorf("it is a zip archive without %s, so not an .xlsx workbook. Unpack it, or save it as .xlsx", name)
}

func (w *Workbook) decode(name string, into any) error {
	p, err := w.open(name)
	if err != nil {
		return err
	}
	return errors.Join(p.Decode(into), p.Close())
}

func (w *Workbook) load(ctx context.Context) error {
	var book struct {
		Properties struct {
			From1904 bool `xml:"date1904,attr"`
		} `xml:"workbookPr"`
		Sheets []struct {
			Name  string `xml:"name,attr"`
			State string `xml:"state,attr"`
			ID    string `xml:"id,attr"`
		} `xml:"sheets>sheet"`
	}
	var links struct {
		All []struct {
			ID     string `xml:"Id,attr"`
			Type   string `xml:"Type,attr"`
			Target string `xml:"Target,attr"`
		} `xml:"Relationship"`
	}
	err := cmp.Or(w.decode("xl/workbook.xml", &book), w.decode("xl/_rels/workbook.xml.rels", &links))
	parts := map[string]string{}
	for _, link := range links.All {
		part, absolute := strings.CutPrefix(link.Target, "/")
		if !absolute {
			part = path.Join("xl", part)
		}
		switch path.Base(link.Type) {
		case "worksheet":
			parts[link.ID] = part
		case "styles":
			err = cmp.Or(err, w.loadStyles(part))
		case "sharedStrings":
			if err == nil && w.texts == nil {
				err = w.loadTexts(ctx, part)
			}
		}
	}
	w.from1904 = book.Properties.From1904
	for _, sheet := range book.Sheets {
		if part := parts[sheet.ID]; part != "" && (sheet.State == "" || sheet.State == "visible") {
			w.Sheets = append(w.Sheets, SheetEntry{sheet.Name, part})
		}
	}
	return err
}

func (w *Workbook) loadStyles(part string) error {
	type format struct {
		ID   int    `xml:"numFmtId,attr"`
		Code string `xml:"formatCode,attr"`
	}
	var styles struct {
		Formats []format `xml:"numFmts>numFmt"`
		Cells   []format `xml:"cellXfs>xf"`
	}
	err := w.decode(part, &styles)
	codes := map[int]string{}
	for _, f := range styles.Formats {
		codes[f.ID] = f.Code
	}
	for _, style := range styles.Cells {
		w.styles = append(w.styles, parseNumberFormat(cmp.Or(codes[style.ID], builtInFormat(style.ID))))
	}
	return err
}

// richText is a string that may be in runs of different styles.
type richText struct {
	Plain string   `xml:"t"`
	Runs  []string `xml:"r>t"`
}

// escapes match the way that the format writes characters which XML lacks.
var escapes = regexp.MustCompile(`(_x[0-9A-Fa-f]{4}_)+`)

func (t richText) String() string {
	s := t.Plain + strings.Join(t.Runs, "")
	if !strings.Contains(s, "_x") {
		return s
	}
	return escapes.ReplaceAllStringFunc(s, func(run string) string {
		var units []uint16
		for ; run != ""; run = run[len("_x0000_"):] {
			unit, _ := strconv.ParseUint(run[2:6], 16, 16) // The pattern checked it.
			units = append(units, uint16(unit))
		}
		return string(utf16.Decode(units))
	})
}

func (w *Workbook) loadTexts(ctx context.Context, part string) (err error) {
	if w.texts, err = disk.CreateUnnamed("", "tarn-input-"); err != nil {
		return err
	}
	if w.bounds, err = disk.CreateUnnamed("", "tarn-input-"); err != nil {
		return err
	}
	p, err := w.open(part)
	if err != nil {
		return err
	}
	defer func() { _ = p.Close() }()
	// Flush repeats any error of a write.
	texts, bounds := bufio.NewWriter(w.texts), bufio.NewWriter(w.bounds)
	for end := uint64(0); ; w.textCount++ {
		_, _ = bounds.Write(binary.LittleEndian.AppendUint64(nil, end))
		start, err := p.seek("si")
		if err == io.EOF {
			return errors.Join(texts.Flush(), bounds.Flush())
		}
		var item richText
		if err == nil {
			err = cmp.Or(p.DecodeElement(&item, start), ctx.Err())
		}
		if err != nil {
			return err
		}
		n, _ := texts.WriteString(item.String())
		end += uint64(n)
	}
}

func (w *Workbook) sharedText(index string) (string, error) {
	i, err := strconv.ParseInt(index, 10, 64)
	if err != nil || i < 0 || i >= w.textCount {
		return "", fmt.Errorf("the workbook is damaged: it has no shared string %.20q", index)
	}
	var pair [16]byte
	if _, err := w.bounds.ReadAt(pair[:], 8*i); err != nil {
		return "", err
	}
	start, end := binary.LittleEndian.Uint64(pair[:]), binary.LittleEndian.Uint64(pair[8:])
	content := make([]byte, end-start)
	_, err = w.texts.ReadAt(content, int64(start))
	return string(content), err
}

// Close removes the temporary files of the shared strings.
func (w *Workbook) Close() (err error) {
	for _, temp := range []*disk.Unnamed{w.texts, w.bounds} {
		if temp != nil {
			err = errors.Join(err, temp.Close())
		}
	}
	return err
}
