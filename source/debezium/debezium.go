// Package debezium turns Debezium's JSON events into the rows of a change stream, one message at a time.
//
// A [Parser] makes events of messages. Each event is read twice: a [Survey] first learns its columns and evolves
// the table's, and a [Decoder] then turns it into rows. Each reading has its own Parser, started from the same [State].
package debezium

import (
	"slices"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/source/cell"
)

// Options say how to read events.
type Options struct {
	// Table, if set, picks one table's events, as "name" or "schema.name".
	Table string
	// Placeholder stands for a large value that an update left as it was. Empty means Debezium's default.
	Placeholder string
	// TimeUnit, "ms", "us" or "ns", and Decimals, "base64" or "text", settle what events leave open.
	TimeUnit, Decimals string
	// Resnapshot, "replace" or "merge", says what a source's second snapshot does to the table's other rows.
	Resnapshot string
	// RoundNanos rounds times down to microseconds.
	RoundNanos bool
	// TrustNulls takes a null for a null also where Debezium sends one for an unchanged value.
	TrustNulls bool
	// IgnoreColumns names columns of the events that are not read.
	IgnoreColumns []string
	// Cells is for the values that no schema describes.
	Cells cell.Options
}

// The values of Resnapshot.
const (
	replaceRows = "replace"
	mergeRows   = "merge"
)

// Check refuses a value that an option does not take.
func (o *Options) Check() error {
	switch _, known := unitsPerSecond[o.TimeUnit]; {
	case !known && o.TimeUnit != "":
		return errs.Invalidf("--time-unit is ms, us or ns, not %q", o.TimeUnit)
	case o.Decimals != "" && o.Decimals != asBase64 && o.Decimals != asText:
		return errs.Invalidf("--decimals is base64 or text, not %q", o.Decimals)
	case o.Resnapshot != "" && o.Resnapshot != replaceRows && o.Resnapshot != mergeRows:
		return errs.Invalidf("--resnapshot is replace or merge, not %q", o.Resnapshot)
	}
	return nil
}

func (o *Options) ignores(name string) bool { return slices.Contains(o.IgnoreColumns, name) }
