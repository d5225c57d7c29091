package arrowwire

import (
	"errors"
	"fmt"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/base/errs"
)

func textBatch(t *testing.T, typ arrow.DataType, rows int) arrow.RecordBatch {
	b := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema([]arrow.Field{{Name: "text", Type: typ}}, nil))
	defer b.Release()
	for i := range rows {
		if err := b.Field(0).AppendValueFromString(fmt.Sprintf("%01000d", i)); err != nil {
			t.Fatal(err)
		}
	}
	return b.NewRecordBatch()
}

func TestLargeBatchTravelsInFewMessages(t *testing.T) {
	const rows, mostMessages = 5000, 12
	dictionary := &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: arrow.BinaryTypes.String}
	for _, typ := range []arrow.DataType{arrow.BinaryTypes.String, arrow.BinaryTypes.StringView, dictionary} {
		sent := textBatch(t, typ, rows)
		messages, next := 0, int64(0)
		err := Encode(sent, func(message []byte, n int64) error {
			if messages++; messages > mostMessages || typ == arrow.BinaryTypes.String && len(message) > 2*partBytes {
				return fmt.Errorf("message %d has %d rows in %d bytes", messages, n, len(message))
			}
			_, got, err := MaxExpanded.Decode(message)
			if err == nil && !array.RecordEqual(got[0], sent.NewSlice(next, next+n)) {
				err = fmt.Errorf("the rows from %d changed on the way", next)
			}
			next += n
			return err
		})
		if err != nil || next != rows {
			t.Errorf("%s: sent %d rows: %v", typ, next, err)
		}
	}
}

func TestSliceIsCutByItsOwnSize(t *testing.T) {
	var parts []int64
	err := Encode(textBatch(t, arrow.BinaryTypes.String, 10_000).NewSlice(100, 200), func(_ []byte, n int64) error {
		parts = append(parts, n)
		return nil
	})
	if err != nil || len(parts) > 3 {
		t.Errorf("a tenth of a message was sent in parts of %v rows: %v", parts, err)
	}
}

func TestDamagedMessageIsInvalidOrReadable(t *testing.T) {
	batch := textBatch(t, arrow.BinaryTypes.String, 2)
	message, err := Whole(batch.Schema(), batch)
	if err != nil {
		t.Fatal(err)
	}
	for i := range message {
		message[i] ^= 0xff
		_, batches, err := MaxExpanded.Decode(message)
		if err != nil && !errors.Is(err, errs.ErrInvalid) {
			t.Errorf("byte %d: %v", i, err)
		}
		for _, batch := range batches {
			_ = batch.Column(0).String() // It must not panic.
		}
		message[i] ^= 0xff
	}
}
