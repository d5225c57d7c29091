package nodes

import (
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/change"
)

// numbered adds 1, 2, 3 and so on to one key. As a change stream, each row has its number as its position.
func numbered(count int, positions bool) arrow.RecordBatch {
	fields := columns
	if positions {
		fields = append(slices.Clip(columns), change.MarkField)
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(fields, nil))
	for number := 1; number <= count; number++ {
		if appendRow(builder.Fields()[:len(columns)], 0, number); positions {
			mark := change.Mark{Op: change.Upsert, Position: change.Position{Offset: uint64(number), Order: 1}}
			builder.Field(len(columns)).(*array.BinaryBuilder).Append(mark.Append(nil))
		}
	}
	return builder.NewRecordBatch()
}

const oneToNine = "0=1,2,3,4,5,6,7,8,9"

// inputs are nine rows that are applied once, however often they are sent.
var inputs = map[string]request{
	"a load":          load(numbered(9, false), api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true, ID: "nine"}}),
	"a change stream": load(numbered(9, true), api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true, Source: "s"}}),
}

// ownedByC has A coordinate a table whose one tablet is C's.
func ownedByC(t *testing.T) *transcript {
	s := newTranscript(t, "iceberg", 1)
	s.place(s.a, s.c)
	s.ok(s.a.do(awaitNodes))
	return s
}

func TestR17ALoadIsSentAgainToANewCoordinatorWhileAStepIsLate(t *testing.T) {
	for what, input := range inputs {
		for _, lands := range []string{"before", "during", "after"} {
			t.Run(what+", whose step lands "+lands, func(t *testing.T) {
				s := ownedByC(t)
				// 1. A's step is held up on its way to C, and A dies.
				s.next(s.a, sendsRows, landsLate)
				s.refused("A's load", s.a.do(input))
				s.a.crash()
				s.place(s.b, s.c)
				if lands == "before" {
					s.land()
				}
				// 2. B starts a term, and is about to send the rows again.
				finish := s.stall(s.b, input, sendsRows, pausesBefore)
				if lands == "during" {
					s.land()
				}
				// 3. No record names the branch that A's step opens.
				s.b.resume()
				settle()
				s.ok(finish())
				s.ok(s.b.do(input))
				s.expect(s.b, oneToNine)
			})
		}
	}
}

var sendsRows = calls("C", "stage", "")
