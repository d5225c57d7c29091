package tablet

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// Span is the records in [Start, End), which one transaction wrote.
type Span struct {
	Start, End ids.Offset
	// ID is empty for a batch that was a transaction by itself.
	ID string
	// Time is that of the commit.
	Time time.Time
}

// mostSpans bounds the result of Spans.
const mostSpans = 4096

// Spans returns the first spans that have records in [from, to), and at least one if there is any. to must have been visible.
func (t *Tablet) Spans(ctx context.Context, from, to ids.Offset) (spans []Span, _ error) {
	start, err := t.log.BatchStart(from)
	if err != nil || from >= to {
		return nil, err
	}
	// A long transaction's time is in its last batch, which may lie past to. untimed says that the last span waits for that of branch.
	untimed, branch := false, uint64(0)
	errEnough := errors.New("enough")
	err = t.log.Scan(ctx, start, math.MaxUint64, changelog.IndexOnly, func(b *changelog.Batch) error {
		if untimed && b.Share != nil && b.Share.Branch == branch {
			last := &spans[len(spans)-1]
			last.End, last.Time, untimed = b.End(), b.Time, !b.Share.Timed
			return nil
		}
		untimed = false
		if b.Base >= to || len(spans) == mostSpans {
			return errEnough
		} else if len(b.Ops) == 0 {
			return nil
		}
		span := Span{Start: b.Base, End: b.End(), Time: b.Time}
		if b.Share != nil {
			span.ID, untimed, branch = b.Share.ID, !b.Share.Timed, b.Share.Branch
		}
		spans = append(spans, span)
		return nil
	})
	return spans, errs.Ignore(err, errEnough)
}
