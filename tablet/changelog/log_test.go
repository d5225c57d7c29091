package changelog

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
)

const firstSegment = "log/0000000000.log"

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// update appends a -U and a +U whose row is value.
func update(l *Log, value string) *Batch {
	b := &Batch{
		Base: l.End(), Time: time.UnixMicro(5), Ops: []Op{UpdateBefore, UpdateAfter}, Writer: "w", Sequence: 9,
		Rows: [][]byte{[]byte(value)}, Retracted: []ids.RowID{7}, Images: [][]byte{[]byte("old")}, Tombstones: [][]byte{[]byte("t")},
	}
	check(l.Append(b))
	return b
}

func values(t *testing.T, l *Log, from, to ids.Offset) (found []string, err error) {
	err = l.Scan(t.Context(), from, to, WithImages, func(b *Batch) error {
		found = append(found, string(b.Rows[0]))
		return nil
	})
	return found, err
}

// reopened reads a log whose only segment holds these bytes.
func reopened(t *testing.T, segment []byte) (*Log, []string, error) {
	fs := vfs.NewMem()
	check(fs.MkdirAll("log", 0o755))
	must(must(fs.Create(firstSegment, vfs.WriteCategoryUnspecified)).Write(slices.Clone(segment)))
	l, err := Open(fs, "log", DefaultSegmentBytes)
	if err != nil {
		return nil, nil, err
	}
	found, err := values(t, l, 0, math.MaxUint64)
	return l, found, err
}

// twoSyncedAndOneNot returns a segment, and where its last sync mark starts and ends.
func twoSyncedAndOneNot() (segment []byte, mark, unsynced int) {
	fs := vfs.NewMem()
	l := must(Open(fs, "log", DefaultSegmentBytes))
	for _, value := range []string{"a", "b"} {
		update(l, value)
		check(l.Sync())
	}
	unsynced = int(l.newest().size.Load())
	update(l, "c")
	return must(fs.UnsafeGetFileDataBuffer(firstSegment)), unsynced - frameHeaderBytes, unsynced
}

func TestR14EveryFlippedBitIsDamageOrATornTail(t *testing.T) {
	segment, mark, _ := twoSyncedAndOneNot()
	for bit := range 8 * len(segment) {
		segment[bit/8] ^= 1 << (bit % 8)
		_, found, err := reopened(t, segment)
		segment[bit/8] ^= 1 << (bit % 8)
		if bit/8 < mark && (!errors.Is(err, errs.ErrCorrupt) || !strings.Contains(err.Error(), firstSegment)) {
			t.Fatalf("a flip in synced byte %d gives %q, %v", bit/8, found, err)
		}
		if bit/8 >= mark && (err != nil || !slices.Equal(found, []string{"a", "b"})) {
			t.Fatalf("a flip in unsynced byte %d gives %q, %v", bit/8, found, err)
		}
	}
}

func TestR14WritesGoOnAfterEveryCut(t *testing.T) {
	segment, mark, _ := twoSyncedAndOneNot()
	for size := mark; size < len(segment); size++ {
		l, _, err := reopened(t, segment[:size])
		check(err)
		update(l, "d")
		check(l.Sync())
		if found := must(values(t, must(Open(l.fs, "log", DefaultSegmentBytes)), 0, 6)); !slices.Equal(found, []string{"a", "b", "d"}) {
			t.Fatalf("after a cut at byte %d the log holds %q", size, found)
		}
	}
}

func TestReadsFindTheirPlaceAcrossSegments(t *testing.T) {
	const batches = 300
	written := must(Open(vfs.NewMem(), "log", 100<<10))
	var want []string
	var refs []Ref
	for i := range batches {
		want = append(want, fmt.Sprint(i, strings.Repeat(".", i*7)))
		refs = append(refs, update(written, want[i]).Refs()...)
		check(written.Sync())
	}
	for _, l := range []*Log{written, must(Open(written.fs, "log", 100<<10))} {
		for i := range ids.Offset(batches - 2) {
			if found := must(values(t, l, 2*i+1, 2*i+5)); !slices.Equal(found, want[i+1:i+3]) || must(l.BatchStart(2*i+1)) != 2*i {
				t.Fatalf("from inside batch %d: found %.9q", i, found)
			}
		}
		rows, _, err := l.ReadRows(refs)
		if err != nil || !slices.EqualFunc(rows, want, func(r []byte, value string) bool { return string(r) == value }) {
			t.Fatalf("the rows differ, or %v", err)
		}
	}
	check(written.fs.Remove("log/0000000001.log"))
	if _, err := Open(written.fs, "log", 100<<10); !errors.Is(err, errs.ErrCorrupt) {
		t.Fatalf("a missing segment gives %v", err)
	}
}

func TestStoredBytes(t *testing.T) {
	const frames = "42544348fa3bb3760000000000000000020000" +
		"0024000000f8893b2002000000c4ff6e710400000080609bb500050000000000000009000000000000000102070000000000000001000000" +
		"01770001740161036f6c6453594e43d151bf9d020000000000000000000000000000000000000000000000000000000000000000000000"
	const version1 = "5441524e4c4f47010000000000000000000000000000000000000000000000000075065732" + frames
	segment, _, unsynced := twoSyncedAndOneNot()
	if got := hex.EncodeToString(segment[:segmentHeaderBytes+(unsynced-segmentHeaderBytes)/2]); got != "5441524e4c4f470200000000000000000000000000000000000000000000000000648aa444"+frames {
		t.Errorf("got %s", got)
	}

	old := must(hex.DecodeString(version1))
	l, found, err := reopened(t, old)
	if err != nil || !slices.Equal(found, []string{"a"}) {
		t.Fatalf("version 1 holds %q: %v", found, err)
	}
	update(l, "b")
	check(l.Sync())
	if now := must(io.ReadAll(must(l.fs.Open(firstSegment)))); !slices.Equal(now, old) {
		t.Errorf("a write has changed the segment of version 1 to %x", now)
	}
	if found := must(values(t, must(Open(l.fs, "log", DefaultSegmentBytes)), 0, 4)); !slices.Equal(found, []string{"a", "b"}) {
		t.Errorf("the two versions hold %q", found)
	}
}
