package inspect

import (
	"cmp"
	"time"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// segment prints a file of a changelog or of a row store.
func (in *inspection) segment() error {
	var rows rowPrinter
	header := func(base ids.Offset) {
		in.printf("log segment from offset %d, %d bytes\n", base, in.size)
		rows = in.findTable()
	}
	return changelog.Inspect(in.file, in.path, header, func(at int64, b *changelog.Batch) error {
		if b == nil {
			in.printf("byte %d: sync mark\n", at)
		} else {
			in.batch(at, b, rows)
		}
		return cmp.Or(in.ctx.Err(), in.out.Flush())
	})
}

func (in *inspection) batch(at int64, b *changelog.Batch, rows rowPrinter) {
	in.printf("byte %d: batch of %s", at, b.Time.UTC().Format(time.RFC3339Nano))
	if b.Writer != "" {
		in.printf(", writer %q, sequence %d", b.Writer, b.Sequence)
	}
	if b.Emptied {
		in.printf(", ends a truncate")
	}
	in.printf("\n")
	made, retracted := 0, 0
	for i, op := range b.Ops {
		if offset := b.Base + ids.Offset(i); op.Retracts() {
			in.printf("  %d %s of rowid %d %s\n", offset, op, b.Retracted[retracted], rows.text(b.Images[retracted]))
			retracted++
		} else {
			in.printf("  %d %s %s\n", offset, op, rows.text(b.Rows[made]))
			made++
		}
	}
	for _, r := range b.Tombstones {
		in.printf("  tombstone %s\n", rows.text(r))
	}
	for _, r := range b.Revived {
		in.printf("  revived %s\n", rows.text(r))
	}
}
