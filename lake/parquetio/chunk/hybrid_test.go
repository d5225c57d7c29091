package chunk

import (
	"slices"
	"testing"
)

func TestAnIndexPastTheDictionaryIsFoundAnywhere(t *testing.T) {
	t.Parallel()
	for width := 1; width <= 32; width++ {
		for _, limit := range []uint32{1, uint32(1<<width-1)/2 + 1, uint32(1<<width - 1)} {
			values := slices.Repeat([]uint32{limit - 1}, 19)
			if !allBelow(values, limit, width) {
				t.Fatalf("%d is not below %d, at width %d", limit-1, limit, width)
			}
			for at := range values {
				if values[at]++; allBelow(values, limit, width) {
					t.Fatalf("%d at place %d is below itself, at width %d", limit, at, width)
				}
				values[at]--
			}
		}
	}
}
