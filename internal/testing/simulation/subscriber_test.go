package simulation

import (
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// record is a changelog record. Its offset is its index.
type record struct {
	retracts bool
	rowID    ids.RowID
	row      row
}

// version is the table at some offsets, with its RowIds.
type version struct {
	rows   table
	rowIDs [keys]ids.RowID
}

func (v *version) play(r record) {
	if key := r.row.key(); r.retracts {
		v.rows[key] = row{}
	} else {
		v.rows[key], v.rowIDs[key] = r.row, r.rowID
	}
}

func (v *version) list() []row {
	return slices.DeleteFunc(slices.Clone(v.rows[:]), func(r row) bool { return !r.exists() })
}

// subscriber has every record that has been read from the changelog, by bucket.
type subscriber struct {
	records [][]record
	newest  version
}

func (s *subscriber) now() *version { return new(s.newest) }

func (s *subscriber) at(offsets []ids.Offset) *version {
	var v version
	for bucket, end := range offsets {
		if int(end) > len(s.records[bucket]) {
			failf("a snapshot has offset %d of bucket %d, which ends at %d", end, bucket, len(s.records[bucket]))
		}
		for _, r := range s.records[bucket][:end] {
			v.play(r)
		}
	}
	return &v
}

// add requires that a record retract the key's one live version, or make one where there is none (R4).
func (s *subscriber) add(fields []schema.Field, bucket int, r record) {
	offset, key := len(s.records[bucket]), r.row.key()
	live := s.newest.rows[key]
	if r.retracts && (r.rowID != s.newest.rowIDs[key] || !same(fields, r.row, live)) || !r.retracts && (live.exists() || r.rowID != ids.RowID(offset)) {
		failf("offset %d of bucket %d is %+v, and the key had %v with RowId %d", offset, bucket, r, live, s.newest.rowIDs[key])
	}
	s.records[bucket] = append(s.records[bucket], r)
	s.newest.play(r)
}

func (h *history) changes(bucket, from int) (records []record, _ error) {
	batches, _, err := h.table.Changes(ctx, bucket, ids.Offset(from))
	err = visit(batches, err)(func(batch arrow.RecordBatch) {
		columns := batch.Columns()
		for i := range int(batch.NumRows()) {
			if got, want := int(valueAt(columns[2], i)), from+len(records); got != want {
				failf("bucket %d gives offset %d in place of %d", bucket, got, want)
			}
			retracts := columns[0].(*array.String).Value(i)[0] == '-'
			records = append(records, record{retracts, ids.RowID(valueAt(columns[3], i)), rowAt(h.fields(), columns[4:], i)})
		}
	})
	return records, err
}

// subscribe brings the subscriber up to date, and reports whether it could.
func (h *history) subscribe() bool {
	for bucket := range h.buckets {
		var records []record
		if !h.attempt("read", func() (err error) {
			records, err = h.changes(bucket, len(h.subscriber.records[bucket]))
			return err
		}) {
			return false
		}
		for _, r := range records {
			h.subscriber.add(h.fields(), bucket, r)
		}
	}
	h.see("the changelog, replayed,", h.subscriber.newest.list(), all, all)
	return true
}

// resubscribe reads from an old offset, which has either expired or the same records as before.
func (h *history) resubscribe() {
	bucket := h.IntN(len(h.buckets))
	known := h.subscriber.records[bucket]
	from := h.IntN(len(known) + 1)
	h.logf("subscribe to bucket %d from offset %d", bucket, from)
	var records []record
	expired := false
	if !h.attempt("read", func() (err error) {
		records, err = h.changes(bucket, from)
		if expired = errors.As(err, new(*changelog.ExpiredError)); expired {
			return nil
		}
		return err
	}) || expired {
		return
	}
	for i, want := range known[from:] {
		if i >= len(records) || records[i].rowID != want.rowID || !same(h.fields(), records[i].row, want.row) {
			failf("offset %d of bucket %d is no longer %+v", from+i, bucket, want)
		}
	}
}
