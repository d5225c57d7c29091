package maintain

import (
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/data/catalog"
)

func TestWhenARoundIsDue(t *testing.T) {
	options := catalog.Options{
		TierInterval: time.Minute, TierMinRows: 100, TierMaxIntervals: 3, TierMaxRows: 1000, TierMaxBytes: 5000, MaxUntieredBytes: 9000,
	}
	for _, c := range []struct {
		name string
		backlog
		want bool
	}{
		{"nothing, for long", backlog{age: time.Hour}, false},
		{"unsettled", backlog{unsettled: true}, true},
		{"enough rows, too early", backlog{rows: 100, age: time.Minute - 1}, false},
		{"enough rows, on time", backlog{rows: 100, age: time.Minute}, true},
		{"a trickle, still waiting", backlog{rows: 99, age: 3*time.Minute - 1}, false},
		{"a trickle, waited out", backlog{rows: 1, age: 3 * time.Minute}, true},
		{"under both thresholds", backlog{rows: 999, bytes: 4999}, false},
		{"the row threshold", backlog{rows: 1000}, true},
		{"the byte threshold", backlog{rows: 1, bytes: 5000}, true},
	} {
		if got := c.due(options); got != c.want {
			t.Errorf("%s: due is %t", c.name, got)
		}
	}
	if options.MaxUntieredBytes = 10; !(backlog{rows: 1, bytes: 10}).due(options) {
		t.Error("no round is due, though writes are being refused")
	}
}
