package parquetio

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

func TestColumnsMatchByIDAndWiden(t *testing.T) {
	t.Parallel()
	old := columns(t, "a int, b float, c decimal(9,2), d decimal(18,2), e list<int>")
	wide := columns(t, "e long, d double, c decimal(18,2), b decimal(38,2), a list<long>")
	for _, distinct := range []uint64{5, 1 << 40} {
		rows := newGenerator(1, distinct, 0.2).rows(old, 500)
		data, _ := writeFile(t, old, 0, toBatch(old, rows))
		for i, field := range wide[:4] {
			expectStats(t, open(t, data).Stats(0, field), rows, i, false)
		}
		reversed := slices.Clone(wide)
		slices.Reverse(reversed)
		for _, r := range rows {
			slices.Reverse(r)
		}
		expectRows(t, data, reversed, rows)
	}
}

func TestFieldsThatTheFileLacks(t *testing.T) {
	t.Parallel()
	old := columns(t, "a int, s list<struct<x: string>>")
	data, _ := writeFile(t, old, 0, toBatch(old, []row{{int64(1), row{row{"x"}, nil}}, {int64(2), nil}}))

	fields, _ := schema.AssignIDs(columns(t, "a string not null, u uuid, m map<int, uuid>, y long"), 100)
	fields[0].Default = []byte("new")
	fields[3].Default = schema.AppendPlain(nil, fields[3].Type, int64(7))
	replaced := columns(t, "a int, s list<struct<x: string>>")[1]
	replaced.Type.Fields[0].Type.Fields = fields[3:]
	fields = append(fields[:3:3], replaced)
	expectRows(t, data, fields, []row{{"new", nil, nil, row{row{int64(7)}, nil}}, {"new", nil, nil, nil}})

	if got, want := open(t, data).Stats(0, fields[0]), schema.ConstantStats("new", 2); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestIncompatibleColumnsAreRefused(t *testing.T) {
	t.Parallel()
	for _, c := range [][2]string{
		{"a long", "a int"}, {"a string", "a long"}, {"a decimal(9,2)", "a decimal(9,3)"}, {"a decimal(9,2)", "a int"},
		{"a fixed[3]", "a uuid"}, {"a list<int>", "a int"}, {"a int", "a struct<b: int>"}, {"a list<int>", "a map<int, int>"},
		{"a int", "a int not null"}, {"a int", "a int, b int not null"},
	} {
		stored := columns(t, c[0])
		data, _ := writeFile(t, stored, 0, toBatch(stored, []row{{nil}}))
		if _, err := readRows(data, columns(t, c[1]), nil); !errors.Is(err, errs.ErrCorrupt) {
			t.Errorf("reading %s as %s: %v", c[0], c[1], err)
		}
	}
}

type meteredReader struct {
	io.ReaderAt
	reads, bytes int64
	err          error
}

func (m *meteredReader) ReadAt(p []byte, offset int64) (int, error) {
	if m.err != nil {
		return 0, m.err
	}
	m.reads, m.bytes = m.reads+1, m.bytes+int64(len(p))
	return m.ReaderAt.ReadAt(p, offset)
}

func TestReadFetchesOnlyWhatItNeeds(t *testing.T) {
	t.Parallel()
	fields := columns(t, "a long, b string, c long, d long")
	data, _ := writeFile(t, fields, 100, toBatch(fields, newGenerator(1, 1<<40, 0).rows(fields, 200)))
	meter := &meteredReader{ReaderAt: bytes.NewReader(data)}
	f, err := Open(meter, int64(len(data)))
	check(t, err)
	size := func(i int) int64 { return f.chunk(1, f.leaves[i]).CompressedBytes }
	for name, c := range map[string]struct {
		fields             []schema.Field
		skipEnd            uint64
		rows, reads, bytes int64
	}{
		"no columns":   {nil, 110, 90, 0, 0},
		"some columns": {[]schema.Field{fields[3], fields[0], fields[2]}, 0, 100, 2, size(0) + size(2) + size(3)},
		"all skipped":  {fields, 200, 0, 0, 0},
	} {
		skip, rows := roaring.New(), int64(0)
		skip.AddRange(0, c.skipEnd)
		meter.reads, meter.bytes = 0, 0
		check(t, f.Read(1, c.fields, skip, func(batch arrow.RecordBatch) error {
			rows += batch.NumRows()
			batch.Release()
			return nil
		}))
		if rows != c.rows || meter.reads != c.reads || meter.bytes != c.bytes {
			t.Errorf("%s: %d rows from %d reads of %d bytes, want %d, %d and %d", name, rows, meter.reads, meter.bytes, c.rows, c.reads, c.bytes)
		}
	}

	if err := f.Read(0, fields, nil, func(arrow.RecordBatch) error { return io.ErrClosedPipe }); err != io.ErrClosedPipe {
		t.Errorf("the error of emit became %v", err)
	}
	meter.err = errs.ErrRetry
	if err := f.Read(0, fields, nil, nil); !errors.Is(err, errs.ErrRetry) || errors.Is(err, errs.ErrCorrupt) {
		t.Errorf("a failed read became %v", err)
	}
}

func TestBatchesOfALargeRepeatedValueAreBounded(t *testing.T) {
	t.Parallel()
	fields := columns(t, "s string")
	value := strings.Repeat("x", 100_000)
	data, _ := writeFile(t, fields, 0, toBatch(fields, slices.Repeat([]row{{value}}, 400)))
	lacking := schema.Field{ID: 9, Name: "new", Type: fields[0].Type, Default: []byte(value)}
	for _, field := range []schema.Field{fields[0], lacking} {
		rows := int64(0)
		check(t, open(t, data).Read(0, []schema.Field{field}, nil, func(batch arrow.RecordBatch) error {
			defer batch.Release()
			if rows += batch.NumRows(); batch.NumRows()*int64(len(value)) > batchBytes {
				t.Errorf("a batch of %s has %d rows", field.Name, batch.NumRows())
			}
			return nil
		}))
		if rows != 400 {
			t.Errorf("got %d rows", rows)
		}
	}
}

func TestBatchesOutliveConcurrentReads(t *testing.T) {
	t.Parallel()
	fields := columns(t, "a long, b string, c list<string>")
	g := newGenerator(1, 50, 0.1)
	rows := g.rows(fields, 4000)
	data, _ := writeFile(t, fields, 500, toBatch(fields, rows))
	f, skip := open(t, data), randomSkip(g.Rand, len(rows), 0.1)
	batches := make([][]arrow.RecordBatch, len(f.RowGroups()))
	var readers sync.WaitGroup
	for group := range batches {
		readers.Go(func() {
			if err := f.Read(group, fields, skip, func(batch arrow.RecordBatch) error {
				batches[group] = append(batches[group], batch)
				return nil
			}); err != nil {
				t.Error(err)
			}
		})
	}
	readers.Wait()
	want, err := readRows(data, fields, skip)
	check(t, err)
	var got []row
	for _, batch := range slices.Concat(batches...) {
		got = append(got, toRows(batch)...)
	}
	check(t, difference(got, want))
}

func TestAFlippedBitIsNeverAWrongRow(t *testing.T) {
	t.Parallel()
	fields := columns(t, "a long not null, b string, c list<decimal(9,2)>")
	rows := slices.Repeat([]row{{int64(1), "x", row{decimal128.FromI64(5), nil}}, {int64(2), nil, nil}}, 4)
	data, _ := writeFile(t, fields, 0, toBatch(fields, rows))
	harmless := 0
	for bit := range 8 * len(data) {
		damaged := slices.Clone(data)
		damaged[bit/8] ^= 1 << (bit % 8)
		got, err := readRows(damaged, fields, nil)
		if err == nil {
			harmless++
			err = difference(got, rows)
		} else if errors.Is(err, errs.ErrCorrupt) && len(got) == 0 {
			continue
		}
		if err != nil {
			t.Fatalf("bit %d of byte %d: %v", bit%8, bit/8, err)
		}
	}
	if want := 8 * len(magic+footerSumMagic); harmless != want {
		t.Errorf("%d flips went unnoticed, want the %d of the first magic and the checksum's", harmless, want)
	}
	for size := range len(data) {
		if _, err := readRows(data[:size], fields, nil); !errors.Is(err, errs.ErrCorrupt) {
			t.Fatalf("cut to %d bytes: %v", size, err)
		}
	}
}

func TestPageChecksumsGuardAFileWithoutTarnsChecksums(t *testing.T) {
	t.Parallel()
	fields := columns(t, "a long not null")
	data, _ := writeFile(t, fields, 0, toBatch(fields, []row{{int64(0x1122334455667788)}}))
	data = bytes.Replace(data, []byte(footerSumMagic), make([]byte, len(footerSumMagic)), 1)
	data[bytes.IndexByte(data, 0x88)]++
	if _, err := readRows(data, fields, nil); !errors.Is(err, errs.ErrCorrupt) || !strings.Contains(err.Error(), "page at offset 4") {
		t.Error(err)
	}
}
