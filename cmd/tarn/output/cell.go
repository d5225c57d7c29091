package output

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rivo/uniseg"
)

const (
	// maxCellWidth is in terminal columns. Every number, time and uuid fits.
	maxCellWidth = 60
	// maxCellBytes bounds a cell whose characters have no width.
	maxCellBytes = 1024
)

// cell is text that is safe to send to a terminal, and its width there.
type cell struct {
	text  string
	width int
}

func newCell(raw []byte) cell {
	if len(raw) <= maxCellWidth && !slices.ContainsFunc(raw, func(c byte) bool { return c < ' ' || c > '~' }) {
		return cell{string(raw), len(raw)}
	}
	shown, whole := visible(raw)
	if width := uniseg.StringWidth(shown); whole && width <= maxCellWidth {
		return cell{shown, width}
	}
	var end, width int
	for characters := uniseg.NewGraphemes(shown); characters.Next() && width+characters.Width() < maxCellWidth; {
		_, end = characters.Positions()
		width += characters.Width()
	}
	return cell{shown[:end] + "…", width + 1}
}

// visible spells out, as Go does, whatever a terminal would act on or hide:
// controls, escapes, direction overrides and bytes that are not UTF-8. It stops
// after maxCellBytes.
func visible(raw []byte) (shown string, whole bool) {
	// Emoji and several scripts need the joiners.
	const nonJoiner, joiner = '\u200c', '\u200d'
	var b strings.Builder
	for len(raw) > 0 && b.Len() < maxCellBytes {
		r, size := utf8.DecodeRune(raw)
		if invalid := r == utf8.RuneError && size == 1; !invalid && unicode.IsGraphic(r) || r == joiner || r == nonJoiner {
			b.Write(raw[:size])
		} else {
			quoted := strconv.QuoteToASCII(string(raw[:size]))
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		raw = raw[size:]
	}
	return b.String(), len(raw) == 0
}
