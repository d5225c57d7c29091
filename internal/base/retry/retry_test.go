package retry

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

var errBusy = errors.New("busy")

func TestPausesDoubleUpToTheLongest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries []time.Time
		err := Backoff{time.Minute, 8 * time.Minute}.While(t.Context(), func(error) bool { return len(tries) < 7 }, func() error {
			tries = append(tries, time.Now())
			return errBusy
		})
		if !errors.Is(err, errBusy) || len(tries) != 7 {
			t.Fatalf("%d tries ended with %v", len(tries), err)
		}
		for i, bound := range []time.Duration{1, 2, 4, 8, 8, 8} {
			if pause := tries[i+1].Sub(tries[i]); pause < bound*time.Minute/2 || pause > bound*time.Minute {
				t.Errorf("pause %d took %s, with a bound of %d minutes", i, pause, bound)
			}
		}
	})
}

func TestAnEndedContextStopsThePause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := Backoff{time.Hour, time.Hour}.While(ctx, func(error) bool { return true }, func() error { return errBusy })
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
	})
}
