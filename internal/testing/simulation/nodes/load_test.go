package nodes

import (
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/cluster"
	"github.com/tarn-db/tarn/engine"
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

// inputs are nine rows that take a load several batches.
var inputs = map[string]request{
	"a load":          load(numbered(9, false), api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true}}),
	"a change stream": load(numbered(9, true), api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true, Source: "s"}}),
}

// nth matches only the nth call that matches.
func nth(n int, matches func(call) bool) func(call) bool {
	return func(c call) bool {
		if !matches(c) {
			return false
		}
		n--
		return n == 0
	}
}

// ownedByC has A coordinate a table whose one tablet is C's.
func ownedByC(t *testing.T) *transcript {
	s := newTranscript(t, "iceberg", 1)
	s.place(s.a, s.c)
	s.ok(s.a.do(func(t *engine.Table) error { return cluster.AwaitNodes(ctx, t) }))
	return s
}

var sendsRows = calls("C", "write", "")

func TestR16ALoadResumesOnANewCoordinatorWhileABatchIsLate(t *testing.T) {
	for what, input := range inputs {
		for _, lands := range []string{"before", "during", "after"} {
			t.Run(what+", whose batch lands "+lands, func(t *testing.T) {
				s := ownedByC(t)
				// 1. A's second batch is held up on its way to C, and A dies.
				s.next(s.a, nth(2, sendsRows), landsLate)
				s.refused("A's load", s.a.do(input))
				s.a.crash()
				if lands == "before" {
					s.land()
				}
				// 2. B starts a term, asks C how far the load has come, and is about to send the rest.
				s.place(s.b, s.c)
				finish := s.stall(s.b, input, sendsRows, pausesBefore)
				if lands == "during" {
					s.land()
				}
				// 3. C has heard of B's epoch, and refuses A's batch from then on.
				s.b.resume()
				s.ok(finish())
				s.expect(s.b, oneToNine)
			})
		}
	}
}
