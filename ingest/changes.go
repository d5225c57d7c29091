package ingest

import (
	"context"
	"time"

	"github.com/tarn-db/tarn/ingest/input"
)

// UnmatchedTable is for use after a load. If no event was about [ChangeFormat.Table], it names a table
// that some were about, and otherwise it is empty. The earlier inputs of a [Stream] count too.
func (f *Files) UnmatchedTable() string { return f.input.EventState().Unmatched() }

// Adjusted is for use after a load. It counts the infinite dates and times that were read as the first or the last of
// the years 1 to 9999, and the values that [ChangeFormat.RoundNanos] rounded. The earlier inputs of a [Stream] count too.
func (f *Files) Adjusted() (infinite, rounded int64) {
	counts := f.input.EventState().Adjusted
	return counts.Infinite, counts.Rounded
}

// Stream cuts CSV or JSON Lines that may never end into small inputs. It is not safe for concurrent use.
type Stream struct {
	chunks  *input.Chunks
	options FileOptions
}

// OpenStream starts to read a file, a pipe or "-".
func OpenStream(path string, options FileOptions) (*Stream, error) {
	chunks, err := input.OpenChunks(path, options)
	if err != nil {
		return nil, err
	}
	return &Stream{chunks, options}, nil
}

// Next waits for a row, and returns it with those that come within wait, or io.EOF
// at the end. Load them before the next call; they need no closing. If ctx ends
// first, no row is lost, and Next may be called again.
func (s *Stream) Next(ctx context.Context, wait time.Duration) (*Files, error) {
	chunk, err := s.chunks.Next(ctx, wait)
	if err != nil {
		return nil, err
	}
	return &Files{chunk, s.options}, nil
}

// Lines returns how many lines Next has returned in all.
func (s *Stream) Lines() int64 { return s.chunks.Lines() }

// Close stops reading.
func (s *Stream) Close() error { return s.chunks.Close() }
