package main

import (
	"testing"
	"time"
)

func TestParseTime(t *testing.T) {
	t.Parallel()
	now := time.Date(2026, 3, 8, 12, 0, 0, 0, time.UTC)
	for given, want := range map[string]string{
		"10m":                           "2026-03-08T11:50:00Z",
		"7d":                            "2026-03-01T12:00:00Z",
		"0s":                            "2026-03-08T12:00:00Z",
		"2026-03-01":                    "2026-03-01T00:00:00Z",
		"2026-03-01 09:30":              "2026-03-01T09:30:00Z",
		"2026-03-01T09:30:00.125+02:00": "2026-03-01T07:30:00.125Z",
		"0001-01-01":                    "0001-01-01T00:00:00.000000001Z",
	} {
		if got, err := parseTime(given, now); err != nil || got.Format(time.RFC3339Nano) != want {
			t.Errorf("%s gave %v and %v, want %s", given, got, err, want)
		}
	}
	for _, given := range []string{"", "-5m", "yesterday", "2026-02-30"} {
		if got, err := parseTime(given, now); err == nil {
			t.Errorf("%q gave %v", given, got)
		}
	}
}
