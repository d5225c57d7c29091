package changelog

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// Only a real file can be mapped.
func TestRowsAreReadFromRealFilesAtEveryDensity(t *testing.T) {
	dir := t.TempDir()
	l := must(Open(vfs.Default, dir, 1<<20))
	defer func() { check(l.Close()) }()
	var refs []Ref
	for range 3 {
		b := &Batch{Base: l.End(), Ops: make([]Op, 10_000)}
		for i := range b.Ops {
			b.Rows = append(b.Rows, fmt.Appendf(nil, "%0120d", len(refs)+i))
		}
		check(errors.Join(l.Append(b), l.Sync()))
		refs = append(refs, b.Refs()...)
	}
	for _, n := range []int{1, 40, 300, len(refs)} {
		picked, asked := rand.New(rand.NewPCG(1, 1)).Perm(len(refs))[:n], []Ref{{}}
		for _, i := range picked {
			asked = append(asked, refs[i])
		}
		rows, _, err := l.ReadRows(asked)
		for at, i := range picked {
			if err != nil || rows[0] != nil || string(rows[1+at]) != fmt.Sprintf("%0120d", i) {
				t.Fatalf("of %d rows, row %d is %q: %v", n, i, rows[1+at], err)
			}
		}
	}
	file := must(os.OpenFile(filepath.Join(dir, segmentName(0)), os.O_RDWR, 0))
	defer func() { check(file.Close()) }()
	for _, damage := range []func(){func() { must(file.WriteAt([]byte("x"), int64(refs[9000].At))) }, func() { check(file.Truncate(100_000)) }} {
		damage()
		if _, _, err := l.ReadRows(refs); !errors.Is(err, errs.ErrCorrupt) {
			t.Errorf("got %v", err)
		}
	}
}
