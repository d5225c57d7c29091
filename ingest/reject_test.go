package ingest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

// skipping returns each rejected row's line and column.
func skipping(table *tarn.Table, content string, files FileOptions) (rejected string, err error) {
	files.Reject = func(bad Rejection) error {
		rejected += fmt.Sprintf("%d:%s ", bad.Line, bad.Column)
		return nil
	}
	_, err = load(table, content, files, tarn.LoadOptions{})
	return strings.TrimSpace(rejected), err
}

func TestSkippingBadRowsOfJSON(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id string, p struct<a int, b list<int>>, at date", tarn.TableSpec{})
	content := strings.Join([]string{
		`{"at":"2024-01-01"}`,
		`{"id":"a","p":{"a":1,"b":[1,"x"]}}`,
		`{"id":"b","p":{"a":2,"b":[2]}}`,
		`{"id":"c","stray":`,
		`not JSON`,
		`{"id":"` + strings.Repeat("k", 20000) + `"}`,
		`{"id":"d","at":"25/03/2024"}`,
	}, "\r\n")
	expect.Equal(t, "rejected", must(skipping(table, content, FileOptions{})), "1:id 2:p 4: 5: 6:id")
	wantRows(t, table, `"b" {"a":2,"b":[2]} null`, `"d" null "2024-03-25"`)
}

func TestWhatAFlagWouldSettleIsNotSkipped(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, at date", tarn.TableSpec{})
	_, err := skipping(table, "id,at\n1,03/04/2024\n", FileOptions{})
	expect.Error(t, err, tarn.ErrInvalid, "--date-order")
	// The value that settles it lies beyond a malformed row.
	expect.Equal(t, "rejected", must(skipping(table, "id,at\n1,03/04/2024\n2,\"open\n3,25/04/2024\n", FileOptions{})), "3:")
	wantRows(t, table, `1 "2024-04-03"`, `3 "2024-04-25"`)

	full := errors.New("the disk is full")
	_, err = load(table, "id,at\n4,\nx,\n", FileOptions{Reject: func(Rejection) error { return full }}, tarn.LoadOptions{})
	expect.Error(t, err, full)
	expect.Equal(t, "taken for bad input", errors.Is(err, tarn.ErrInvalid), false)
}

func TestSkippingBadRowsOfArrow(t *testing.T) {
	t.Parallel()
	inBothPlaces(t, func(t *testing.T, db *tarn.DB) {
		table := create(db, "id long, n int", sums)
		builder := array.NewRecordBuilder(memory.DefaultAllocator, must(tarn.ParseSchema("id long, n long")))
		odd := map[int]int64{0: 1 << 40, 70: 1 << 40, 71: 1 << 40, 150: 1<<31 - 1, 199: 1 << 40}
		for row := range 200 {
			builder.Field(0).(*array.Int64Builder).Append(1)
			builder.Field(1).(*array.Int64Builder).Append(max(odd[row], 1))
		}
		content := must(arrowwire.Whole(builder.Schema(), builder.NewRecordBatch()))
		expect.Equal(t, "rejected", must(skipping(table, string(content), FileOptions{})), "1:n 71:n 72:n 200:n 151:")
		wantRows(t, table, "1 195")
	})
}

func TestSkippingBadEvents(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, n int not null", tarn.TableSpec{})
	content := event("c", "null", `{"id":1,"n":"x"}`, 1, 2) + "garbage\n" + event("c", "null", `{"id":2,"n":null}`, 1, 3) + event("c", "null", `{"id":3,"n":3}`, 1, 4)
	expect.Equal(t, "rejected", must(skipping(table, content, asEvents)), "1:n 2: 3:")
	wantRows(t, table, "3 3")
}
