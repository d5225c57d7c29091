package ingest

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest/input"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/conform"
)

// ChangeFormat says that files hold inserts, updates and deletes. It needs Debezium or OpColumn.
//
// Loaded with a [tarn.LoadOptions.Source], each change is applied once, by its
// position in that source. Rows without positions are known by the content of
// their whole input.
type ChangeFormat struct {
	// OpColumn names the column that has each row's operation: +I, -U, +U or -D, or c, u, d or r.
	OpColumn string
	// PositionColumn names a column whose values never fall from row to row. The
	// default is the _bucket and _offset of [tarn.Table.Changes], if the rows have them.
	PositionColumn string

	// Debezium reads its JSON events. Those with a schema add and widen the table's columns.
	Debezium bool
	// Table picks one table's events, as "name" or "schema.name".
	Table string
	// Placeholder is the connector's unavailable.value.placeholder, if that is not the default.
	Placeholder string
	// TimeUnit, "ms", "us" or "ns", and Decimals, "base64" or "text", settle what events leave open.
	TimeUnit, Decimals string
	// Resnapshot says what a source's second snapshot does: "replace" empties the table first, and "merge" keeps its other rows.
	Resnapshot string
	// RoundNanos rounds times down to microseconds, where they would be refused.
	RoundNanos bool
	// TrustNulls stores a null also where Postgres's connector sends one for a large value that has not changed.
	TrustNulls bool
}

func (c *ChangeFormat) convert() (*input.Debezium, error) {
	events := input.Debezium{
		Table: c.Table, Placeholder: c.Placeholder, TimeUnit: c.TimeUnit, Decimals: c.Decimals,
		Resnapshot: c.Resnapshot, RoundNanos: c.RoundNanos, TrustNulls: c.TrustNulls,
	}
	switch {
	case c.Debezium == (c.OpColumn != ""):
		return nil, errs.Invalidf("changes need either --debezium or --op-column")
	case c.Debezium && c.PositionColumn != "":
		return nil, errs.Invalidf("Debezium's events have their own positions, so --position-column does not go with them")
	case c.Debezium:
		return &events, nil
	case events != input.Debezium{}:
		return nil, errs.Invalidf("--from-table, --placeholder, --time-unit, --decimals, --resnapshot, --round-nanos and --trust-nulls go with --debezium only")
	}
	return nil, nil
}

// UnmatchedTable is for use after a load. If no event was about [ChangeFormat.Table], it names a table
// that some were about, and otherwise it is empty. The earlier inputs of a [Stream] count too.
func (f *Files) UnmatchedTable() string { return f.input.Unmatched() }

// Adjusted is for use after a load. It counts the infinite dates and times that were read as the first or the last of
// the years 1 to 9999, and the values that [ChangeFormat.RoundNanos] rounded. The earlier inputs of a [Stream] count too.
func (f *Files) Adjusted() (infinite, rounded int64) {
	counts := f.input.Adjusted()
	return counts.Infinite, counts.Rounded
}

// followSource gives c the columns that the table needs for Debezium's events.
func (f *Files) followSource(ctx context.Context, table *tarn.Table, c *columns, options tarn.LoadOptions) error {
	description := table.Describe()
	e := input.Evolution{
		Mapping: input.Mapping{Table: strings.TrimPrefix(description.Name, "default."), Former: description.FormerColumns},
		Fields:  slices.Clone(c.fields), Key: description.Key, Infers: options.Evolve,
		IsEmpty: sync.OnceValues(func() (bool, error) {
			rows, err := table.Count(ctx, tarn.Query{Limit: 1})
			return rows == 0, err
		}),
	}
	if err := f.input.Evolve(ctx, &e); err != nil {
		return err
	}
	for at := range c.fields {
		if wider := e.Fields[at].Type; conform.Widens(c.fields[at].Type, wider) {
			c.fields[at].Type, c.evolved = wider, true
		}
	}
	c.add(e.Fields[len(c.fields):])
	c.mapping = e.Mapping
	return nil
}

// Stream cuts CSV or JSON Lines that may never end into small inputs. It is not safe for concurrent use.
type Stream struct {
	chunks  *input.Chunks
	options FileOptions
}

// OpenStream starts to read a file, a pipe or "-".
func OpenStream(path string, options FileOptions) (*Stream, error) {
	converted, err := options.convert()
	if err != nil {
		return nil, err
	}
	chunks, err := input.OpenChunks(path, converted)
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
	return s.options.files(chunk), nil
}

// Lines returns how many lines Next has returned in all.
func (s *Stream) Lines() int64 { return s.chunks.Lines() }

// Close stops reading.
func (s *Stream) Close() error { return s.chunks.Close() }
