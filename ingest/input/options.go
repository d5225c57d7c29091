package input

import (
	"cmp"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/source/cell"
	"github.com/tarn-db/tarn/source/debezium"
)

// Options settles what a file leaves open. The zero value detects everything.
type Options struct {
	// Stdin is read for the path "-". Nil means os.Stdin.
	Stdin io.Reader
	// Nulls are texts that mean null in every column.
	Nulls     []string
	Delimiter rune
	// Quote is the character around CSV fields, or "none". Empty means the double quote.
	Quote string
	// Escape, in CSV, makes the quote, delimiter, line end or escape after it an ordinary character.
	Escape rune
	// Encoding, such as "windows-1252", is that of texts with no byte-order mark. Empty means UTF-8.
	Encoding string
	// NoHeader says that the first row of CSV or of a sheet is data. Its fields are the table's
	// columns in order, and for a new table they are named column_1, column_2 and so on.
	NoHeader bool
	// IgnoreColumns names columns of the files that are not read.
	IgnoreColumns []string
	// DateOrder is "dmy" or "mdy".
	DateOrder string
	// DecimalMark is '.' or ','.
	DecimalMark rune
	// Progress, if set, is called during each pass over the files.
	Progress func(doneBytes, totalBytes int64)
	// Reject, if set, is given each bad row, and the others are loaded. Its error fails the load.
	Reject func(Rejection) error
	// Changes, if set, reads the files as a change stream.
	Changes *ChangeFormat
}

// ChangeFormat says that files hold inserts, updates and deletes. It needs Debezium or OpColumn.
//
// Loaded with a tarn.LoadOptions.Source, each change is applied once, by its
// position in that source. Rows without positions are known by the content of
// their whole input.
type ChangeFormat struct {
	// OpColumn names the column that has each row's operation: +I, -U, +U or -D, or c, u, d or r.
	OpColumn string
	// PositionColumn names a column whose values never fall from row to row. The
	// default is the _bucket and _offset of tarn.Table.Changes, if the rows have them.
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

// Rejection is a row that was skipped.
type Rejection struct {
	File string
	// Line counts from 1. In a file that is not text it counts rows.
	Line int64
	// Column is empty if the fault is not in one value as it was read.
	Column string
	Reason error
	// Row is a JSON object of the values as the file spells them, or else the malformed text.
	Row string
}

// settings are checked Options, and what follows from them.
type settings struct {
	Options
	cells    cell.Options
	dialect  dialect
	encoding encoding.Encoding
	// debezium is nil unless the files hold its events.
	debezium *debezium.Options
}

const noQuote = "none"

func (o Options) settle() (s *settings, err error) {
	c := cmp.Or(o.Changes, &ChangeFormat{})
	switch {
	case o.Changes != nil && c.Debezium == (c.OpColumn != ""):
		return nil, errs.Invalidf("changes need either --debezium or --op-column")
	case c.Debezium && c.PositionColumn != "":
		return nil, errs.Invalidf("Debezium's events have their own positions, so --position-column does not go with them")
	case !c.Debezium && *c != ChangeFormat{OpColumn: c.OpColumn, PositionColumn: c.PositionColumn}:
		return nil, errs.Invalidf("--from-table, --placeholder, --time-unit, --decimals, --resnapshot, --round-nanos and --trust-nulls go with --debezium only")
	case o.DateOrder != "" && o.DateOrder != cell.DayFirst && o.DateOrder != cell.MonthFirst:
		return nil, errs.Invalidf("--date-order is dmy or mdy, not %q", o.DateOrder)
	case o.DecimalMark != 0 && o.DecimalMark != '.' && o.DecimalMark != ',':
		return nil, errs.Invalidf(`--decimal-mark is "." or ",", not %q`, string(o.DecimalMark))
	case o.Delimiter < 0 || o.Delimiter >= utf8.RuneSelf || o.Delimiter == '"' || o.Delimiter == '\n' || o.Delimiter == '\r':
		return nil, errs.Invalidf("--delimiter is one ASCII character other than a quote or a line end, not %q", string(o.Delimiter))
	case o.Quote != "" && o.Quote != noQuote && (len(o.Quote) > 1 || !isPunctuation(rune(o.Quote[0]), o.Delimiter)):
		return nil, errs.Invalidf("--quote is none, or one ASCII sign other than a delimiter, not %q", o.Quote)
	case o.Escape != 0 && !isPunctuation(o.Escape, o.Delimiter):
		return nil, errs.Invalidf("--escape is one ASCII sign other than a delimiter, not %q", string(o.Escape))
	}
	s = &settings{
		Options: o,
		cells:   cell.Options{Nulls: o.Nulls, Spelling: cell.Spelling{DecimalMark: byte(o.DecimalMark), DateOrder: o.DateOrder}},
		dialect: dialect{quote: cmp.Or(o.Quote, `"`)[0], escape: byte(o.Escape)},
	}
	if o.Quote == noQuote {
		s.dialect.quote = 0
	} else if s.dialect.escape == s.dialect.quote {
		s.dialect.escape = 0 // A doubled quote is always read as one.
	}
	if s.encoding, err = encodingNamed(o.Encoding); err != nil || !c.Debezium {
		return s, err
	}
	s.debezium = &debezium.Options{
		Table: c.Table, Placeholder: c.Placeholder, TimeUnit: c.TimeUnit, Decimals: c.Decimals, Resnapshot: c.Resnapshot,
		RoundNanos: c.RoundNanos, TrustNulls: c.TrustNulls, IgnoreColumns: o.IgnoreColumns, Cells: s.cells,
	}
	return s, s.debezium.Check()
}

func isPunctuation(r, delimiter rune) bool {
	return r != delimiter && strings.ContainsRune("!\"#$%&'()*+-./:<=>?@[\\]^_`{}~", r)
}
