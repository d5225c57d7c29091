package checksummed

import (
	"errors"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/internal/base/errs"
)

var example = Format{Kind: "example", Version: 1}

func TestEveryFlippedBitAndCutIsDamage(t *testing.T) {
	t.Parallel()
	file := example.Encode([]byte("two\nlines"))
	if payload, err := example.Decode("f", file); err != nil || string(payload) != "two\nlines" {
		t.Fatalf("got %q, %v", payload, err)
	}
	for bit := range 8 * len(file) {
		file[bit/8] ^= 1 << (bit % 8)
		_, flipped := example.Decode("f", file)
		file[bit/8] ^= 1 << (bit % 8)
		if _, cut := example.Decode("f", file[:bit/8]); !errors.Is(flipped, errs.ErrCorrupt) || !errors.Is(cut, errs.ErrCorrupt) {
			t.Fatalf("bit %d: flipped gives %v, cut gives %v", bit, flipped, cut)
		}
	}
}

func TestNewerVersionIsRefusedByName(t *testing.T) {
	t.Parallel()
	_, err := example.Decode("f", Format{Kind: "example", Version: 2}.Encode(nil))
	if err == nil || errors.Is(err, errs.ErrCorrupt) || !strings.Contains(err.Error(), "f has format version 2") {
		t.Fatal(err)
	}
}
