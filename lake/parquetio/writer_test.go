package parquetio

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

func TestBadBatchesAreRefused(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		file, batch string
		row         row
		want        string
	}{
		{"a int not null", "a int", row{nil}, `column "a" is required`},
		{"a struct<b: int not null>", "a struct<b: int not null>", row{row{nil}}, `column "a.b" is required`},
		{"a int", "a long", row{nil}, `column "a" is int64`},
		{"a int", "a int, b int", row{nil, nil}, "has 2 columns"},
		{"a decimal(3,1)", "a decimal(3,1)", row{decimal128.FromI64(-1000)}, `column "a": -100.0 does not fit decimal(3,1)`},
	} {
		w, err := NewWriter(io.Discard, columns(t, c.file), WriterOptions{RowGroupRows: 1})
		check(t, err)
		err = w.Write(toBatch(columns(t, c.batch), []row{c.row}))
		if !errors.Is(err, errs.ErrInvalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
		if _, closeErr := w.Close(); closeErr == nil {
			t.Errorf("the file was finished after %v", err)
		}
	}
}

type fullDisk struct{ room int }

func (d *fullDisk) Write(p []byte) (int, error) {
	if d.room -= len(p); d.room < 0 {
		return 0, io.ErrShortWrite
	}
	return len(p), nil
}

func TestAFailedWriteFailsTheFile(t *testing.T) {
	t.Parallel()
	fields := columns(t, "a int")
	batch := toBatch(fields, []row{{int64(1)}, {int64(2)}, {int64(3)}})
	data, _ := writeFile(t, fields, 2, batch)
	for room := range len(data) {
		w, err := NewWriter(&fullDisk{room}, fields, WriterOptions{RowGroupRows: 2})
		if err == nil {
			writeErr := w.Write(batch)
			if _, err = w.Close(); writeErr != nil && writeErr != err {
				t.Fatalf("Write failed with %v, and Close with %v", writeErr, err)
			}
		}
		if !errors.Is(err, io.ErrShortWrite) {
			t.Fatalf("with room for %d bytes: %v", room, err)
		}
	}
}

func TestRowGroupsAreCutByBytes(t *testing.T) {
	t.Parallel()
	const groupBytes, valueBytes = 1 << 20, 10_000
	value := strings.Repeat("x", valueBytes)
	for text, r := range map[string]row{"s string": {value}, "m map<int, struct<s: string>>": {row{row{int64(1), row{value}}}}} {
		fields, rows := columns(t, text), slices.Repeat([]row{r}, 300)
		var out bytes.Buffer
		w, err := NewWriter(&out, fields, WriterOptions{})
		check(t, err)
		w.groupBytes = groupBytes
		check(t, w.Write(toBatch(fields, rows)))
		_, err = w.Close()
		check(t, err)
		if size := open(t, out.Bytes()).RowGroups()[0].Rows * valueBytes; size < groupBytes*9/10 || size > groupBytes*11/10 {
			t.Errorf("the first group of %s has %d bytes", text, size)
		}
		expectRows(t, out.Bytes(), fields, rows)
	}
}

func TestDecimalsTakeTheFewestBytes(t *testing.T) {
	t.Parallel()
	for precision := int64Digits + 1; precision <= schema.MaxDecimalWidth; precision++ {
		_, got := storedType(schema.Type{Kind: schema.Decimal, Precision: precision})
		if want := decimal128.GetMaxValue(int32(precision)).BigInt().BitLen()/8 + 1; got != want {
			t.Errorf("%d digits take %d bytes, want %d", precision, got, want)
		}
	}
}
