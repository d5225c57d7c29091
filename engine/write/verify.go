package write

import (
	"bytes"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
)

// verify checks what a row of a change stream takes for granted about the stored one, which may be nil.
func (e *encoder) verify(mark change.Mark, r, stored []byte) error {
	if mark.Check >= change.MustMatch && !e.agrees(r, stored) {
		return errs.Invalidf("key (%s) may be filler that Debezium put in \"before\", and the table has no such row with the event's other values. "+
			"Set REPLICA IDENTITY FULL on the source table. To go on without this delete, pass --on-error skip", e.describeKey(r))
	}
	for column, f := range e.Schema().Fields {
		switch has := stored != nil && e.Codec.Field(stored, column) != nil; {
		case mark.Unchanged.Has(f.Name) && !has:
			way := "Load that row from the source with 'tarn upsert', and run this again"
			if mark.Op == change.Arrive {
				way = "The event changes a key: load the row under its old key with 'tarn upsert', and run this again"
			}
			return errs.Invalidf("key (%s), column %q: the event leaves the value out as unchanged, and the table does not have it. %s. "+
				"With REPLICA IDENTITY FULL, Postgres sends every value", e.describeKey(r), f.Name, way)
		case mark.Blank.Has(f.Name) && has:
			return errs.Invalidf("key (%s), column %q: Debezium sends null for a large unchanged %s too, so this null may not be the source's. "+
				"If it is, pass --trust-nulls. If not, pass --on-error skip and load the row with 'tarn upsert'. "+
				"With REPLICA IDENTITY FULL, Postgres sends every value", e.describeKey(r), f.Name, f.Type)
		}
	}
	return nil
}

// agrees reports whether there is a stored row, and it has each value that a delete carries.
func (e *encoder) agrees(r, stored []byte) bool {
	if stored == nil {
		return false
	}
	for column, f := range e.Schema().Fields {
		if given := e.Codec.Field(r, column); given != nil && f.ID != e.Merge.Version && !bytes.Equal(given, e.Codec.Field(stored, column)) {
			return false
		}
	}
	return true
}

// withoutValues leaves a delete its key and its version.
func (e *encoder) withoutValues(r []byte) []byte {
	fields := e.Codec.Split(nil, r)
	for column, f := range e.Schema().Fields {
		if !slices.Contains(e.Key, f.ID) && f.ID != e.Merge.Version {
			fields[column] = nil
		}
	}
	return e.Codec.Join(fields)
}

func (e *encoder) describeKey(r []byte) string {
	var values []string
	for _, column := range e.Codec.KeyColumns() {
		t := e.Schema().Fields[column].Type
		value := string(text.Append(nil, t, e.Codec.Value(r, column)))
		if t.Kind == schema.String {
			value = text.Quote(value)
		}
		values = append(values, value)
	}
	return strings.Join(values, ", ")
}
