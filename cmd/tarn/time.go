package main

import (
	"errors"
	"time"

	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/internal/rpc/wire"
)

// parseTime reads a timestamptz, which is in UTC unless it has an offset, or a
// duration before now. It never returns the zero time, which stands for none.
func parseTime(given string, now time.Time) (time.Time, error) {
	if ago, err := catalog.ParseDuration(given); err == nil {
		return now.Add(-ago), nil
	}
	if exact, err := time.Parse(time.RFC3339Nano, given); err == nil && !exact.IsZero() {
		return exact.UTC(), nil
	}
	micros, err := text.Parse(schema.Type{Kind: schema.TimestampTZ}, given)
	if err != nil {
		return time.Time{}, errors.New("it is neither a time such as 2026-03-01T09:30:00Z nor a duration ago such as 10m or 7d")
	}
	return wire.GivenTime(time.UnixMicro(micros.(int64)).UTC()), nil
}

// timeFlag is a flag that parseTime reads.
type timeFlag struct{ time *time.Time }

func (f timeFlag) Set(given string) (err error) {
	*f.time, err = parseTime(given, time.Now())
	return err
}

func (f timeFlag) String() string {
	if f.time.IsZero() {
		return ""
	}
	return f.time.Format(time.RFC3339Nano)
}

func (timeFlag) Type() string { return "time" }
