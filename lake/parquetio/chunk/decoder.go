package chunk

import (
	"bytes"
	"errors"

	"github.com/tarn-db/tarn/lake/parquetio/wire"
)

// Decoder reads the rows of one chunk in order. Its errors all mean that the
// chunk is damaged or uses something unsupported.
type Decoder struct {
	pages
	entryPicks, valuePicks, picked []byte
}

// NewDecoder starts on a chunk's bytes. It checks each page's checksum, unless
// the caller has verified the chunk as a whole.
func NewDecoder(c Column, meta *wire.Chunk, data []byte, verified bool) *Decoder {
	return &Decoder{pages: pages{column: c, meta: meta, data: data, unread: meta.Entries, verified: verified}}
}

// Release recycles the decoder's buffers.
func (d *Decoder) Release() {
	d.release()
	recycle(&d.entryPicks, &d.valuePicks, &d.picked)
}

// Exhausted reports whether every entry of the chunk has been read.
func (d *Decoder) Exhausted() bool { return d.unread == 0 && d.page.entries == 0 }

// Fit returns how many rows, from 1 to limit, the next Read may take. They start
// in one page, and all but the last take about budget bytes at most.
func (d *Decoder) Fit(limit, budget int) (int, error) {
	if err := d.advance(); err != nil {
		return 0, err
	}
	entries := min(d.page.entries, budget/max(d.column.Width(), offsetWidth))
	if d.column.MaxRep == 0 {
		entries = min(entries, limit)
	}
	if d.column.Width() == 0 {
		values := d.present(entries)
		if fitting := d.arraysWithin(values, budget); fitting < values {
			entries = fitting
		}
	}
	rows := entries
	if d.column.MaxRep > 0 {
		rows = bytes.Count(d.page.reps[:entries], []byte{0})
	}
	return max(1, min(rows, limit)), nil
}

// arraysWithin returns how many of the page's next n byte arrays fit the budget.
func (d *Decoder) arraysWithin(n, budget int) int {
	p := &d.page
	if p.indices == nil {
		for int(p.arrays.starts[n]-p.arrays.starts[0]) > budget {
			n /= 2
		}
		return n
	}
	if n*d.dictionary.longest > budget {
		for i, index := range p.indices[:n] {
			if budget -= d.dictionary.arrays.size(int(index)); budget < 0 {
				return i
			}
		}
	}
	return n
}

// Read passes over as many rows as Fit allowed or fewer, and appends to out
// those whose places are in keep, which ascends. A nil keep means every row.
func (d *Decoder) Read(out *Values, rows int, keep []uint16) error {
	if d.column.MaxRep == 0 {
		return d.take(out, rows, keep)
	}
	if d.page.reps[0] != 0 {
		return errors.New("the column starts in the middle of a row")
	}
	if keep == nil {
		keep = everyRow[:rows]
	}
	// A row may go on in the next page, so it ends only where another starts.
	started, kept := 0, false
	for !d.Exhausted() {
		if err := d.advance(); err != nil {
			return err
		}
		reps := d.page.reps[:min(d.page.entries, MaxRows)]
		picks, n := scratch[uint16](&d.entryPicks, len(reps)), 0
		for i, rep := range reps {
			if rep == 0 {
				if started == rows {
					return d.take(out, i, picks[:n])
				}
				kept = len(keep) > 0 && int(keep[0]) == started
				keep, started = keep[one(kept):], started+1
			}
			picks[n] = uint16(i)
			n += one(kept)
		}
		if err := d.take(out, len(reps), picks[:n]); err != nil {
			return err
		}
	}
	return nil
}

// take passes over the page's next entries, appending the picked ones, or all if picks is nil.
func (d *Decoder) take(out *Values, entries int, picks []uint16) error {
	p, c := &d.page, d.column
	if len(picks) == entries {
		picks = nil
	}
	values := d.present(entries)
	p.entries -= entries
	if c.MaxRep > 0 {
		appendLevels(&out.Reps, p.reps[:entries], picks)
		p.reps = p.reps[entries:]
	}
	if c.MaxDef > 0 {
		defs := p.defs[:entries]
		p.defs = p.defs[entries:]
		if picks != nil && values == entries {
			fill(extend(&out.Defs, len(picks)), c.MaxDef)
		} else if appendLevels(&out.Defs, defs, picks); picks != nil {
			picks = d.pickValues(defs, picks)
		}
	}
	if picks == nil {
		out.Count += values
	} else {
		out.Count += len(picks)
	}
	if p.indices != nil {
		return d.takeIndexed(out, values, picks)
	}
	return d.takePlain(out, values, picks)
}

func appendLevels(dst *[]byte, levels []byte, picks []uint16) {
	if picks == nil {
		copy(extend(dst, len(levels)), levels)
	} else {
		gather(extend(dst, len(picks)), levels, picks)
	}
}

// pickValues turns places among entries into places among the values that are present.
func (d *Decoder) pickValues(defs []byte, picks []uint16) []uint16 {
	places, present := scratch[uint16](&d.valuePicks, len(defs)), d.column.MaxDef
	n := 0
	for i, def := range defs {
		places[i] = uint16(n)
		n += one(def == present)
	}
	n = 0
	for _, pick := range picks {
		places[n] = places[pick]
		n += one(defs[pick] == present)
	}
	return places[:n]
}

func (d *Decoder) takeIndexed(out *Values, n int, picks []uint16) error {
	indices := d.page.indices[:n]
	d.page.indices = d.page.indices[n:]
	if picks != nil {
		picked := scratch[uint32](&d.picked, len(picks))
		gather(picked, indices, picks)
		indices = picked
	}
	width := d.column.Width()
	if d.dictionary.short != nil {
		return gatherShortArrays(out, d.dictionary.short, indices)
	} else if width == 0 {
		return gatherByteArrays(out, d.dictionary.arrays, indices, d.dictionary.roomFor(indices))
	}
	gatherFixed(extend(&out.data, len(indices)*width), d.dictionary.fixed, width, indices)
	return nil
}

func (d *Decoder) takePlain(out *Values, n int, picks []uint16) error {
	p, c := &d.page, d.column
	width := c.storedWidth()
	if width == 0 {
		arrays := p.arrays
		p.arrays.starts = arrays.starts[n:]
		if picks == nil {
			picks = everyRow[:n]
		}
		return gatherByteArrays(out, arrays, picks, int(arrays.starts[n]-arrays.starts[0])-n*offsetWidth)
	}
	stored := p.fixed[:n*width]
	p.fixed = p.fixed[n*width:]
	switch {
	case picks == nil:
		c.load(extend(&out.data, n*c.Width()), stored)
	case c.converts():
		picked := resize(&d.picked, len(picks)*width)
		gatherFixed(picked, stored, width, picks)
		c.load(extend(&out.data, len(picks)*c.Width()), picked)
	default:
		gatherFixed(extend(&out.data, len(picks)*width), stored, width, picks)
	}
	return nil
}
