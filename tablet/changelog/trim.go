package changelog

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

// ExpiredError refuses a read of offsets that retention has removed.
type ExpiredError struct{ Asked, Oldest ids.Offset }

func (e *ExpiredError) Error() string {
	return fmt.Sprintf("offset %d has expired: the oldest offset in the changelog is %d", e.Asked, e.Oldest)
}

// Unwrap returns the error's class.
func (e *ExpiredError) Unwrap() error { return errs.ErrInvalid }

// Segment describes one file of the log.
type Segment struct {
	Number uint32
	Path   string
	Bytes  int64
	// Last is the time of its last batch.
	Last time.Time
	// End follows its last record. If Trailing, a batch with no record starts there too.
	End      ids.Offset
	Trailing bool
}

// Segments lists the log's files. It leaves out the newest if that holds nothing or, unless
// blank is set, no record. No append may be running.
func (l *Log) Segments(blank bool) (segments []Segment) {
	list := l.list()
	for i, s := range list {
		end, last := l.kept.offset, l.kept.segmentEnd
		if i < len(list)-1 {
			end, last = list[i+1].base, list[i+1].previous
		} else if end == s.base && (!blank || last.Size == segmentHeaderBytes && !l.EndsInGarbage()) {
			break
		}
		path := s.path
		if l.stored != nil {
			path = l.stored.Location(s.objects.First)
		}
		segments = append(segments, Segment{s.number, path, s.size.Load(), time.UnixMicro(last.Micros), end, last.Blank})
	}
	return segments
}

// EndsInGarbage reports whether the newest file may hold bytes past its last batch, such as an aborted transaction's rows.
func (l *Log) EndsInGarbage() bool { return l.mustRoll }

// NewestStart returns the offset at which the newest segment starts.
func (l *Log) NewestStart() ids.Offset {
	if s := l.newest(); s != nil {
		return s.base
	}
	return 0
}

// IsNewest reports whether batches are appended to the segment with this number.
func (l *Log) IsNewest(number uint32) bool { return l.newest().number == number }

// Trim removes the segments up to this number, but never the newest. A read that is inside one finishes it.
func (l *Log) Trim(through uint32) error {
	if list := l.list(); l.stored != nil && len(list) > 1 && list[0].number <= through {
		if err := l.raiseFloor(min(int(through-list[0].number)+1, len(list)-1)); err != nil {
			return err
		}
	}
	for list := l.list(); len(list) > 1 && list[0].number <= through; list = l.list() {
		oldest, rest := list[0], list[1:]
		if err := l.fs.Remove(oldest.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		// Each removal is durable before the next, so that a crash leaves no gap.
		if err := disk.SyncDir(l.fs, l.dir); err != nil {
			return err
		}
		l.segments.Store(&rest)
		if err := oldest.release(); err != nil {
			return err
		}
	}
	return nil
}

// OffsetAt returns the first offset below end that was committed at or after moment, or else end.
func (l *Log) OffsetAt(ctx context.Context, moment time.Time, end ids.Offset) (ids.Offset, error) {
	var from ids.Offset
	for i, s := range l.list() {
		if before := time.UnixMicro(s.previous.Micros); before.Before(moment) || s.base == 0 {
			from = s.base
		} else if i == 0 {
			return 0, errs.Invalidf("the changes up to %s have expired: the oldest offset in the changelog is %d",
				before.UTC().Format(time.RFC3339Nano), s.base)
		}
	}
	offset, errFound := end, errors.New("found")
	// A long transaction's time is that of its last batch, which has no record and so may start at end.
	err := l.Scan(ctx, from, end+1, IndexOnly, func(b *Batch) error {
		if b.Time.Before(moment) {
			return nil
		}
		offset = b.Base
		if b.Share != nil {
			offset = b.Share.Start()
		}
		return errFound
	})
	return offset, errs.Ignore(err, errFound)
}
