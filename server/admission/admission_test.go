package admission

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// start runs a call that takes bytes and then does work, and returns once it is blocked or done.
func start(ctx context.Context, p *Pool, bytes int64, work func(*Ticket) error) <-chan error {
	result := make(chan error, 1)
	go func() {
		result <- p.Run(func(ticket *Ticket) error {
			if err := ticket.Take(ctx, bytes); err != nil {
				return err
			}
			return work(ticket)
		})
	}()
	synctest.Wait()
	return result
}

func nothing(*Ticket) error { return nil }

func sleep(d time.Duration) func(*Ticket) error {
	return func(*Ticket) error {
		time.Sleep(d)
		return nil
	}
}

func want(t *testing.T, result <-chan error, class error) {
	t.Helper()
	if err := <-result; !errors.Is(err, class) {
		t.Errorf("got %v, want %v", err, class)
	}
}

func TestCallWaitsItsTurnAndThenGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool("writes", 100, 5*time.Second)
		busy := start(t.Context(), p, 1000, sleep(8*time.Second))
		if p.Used() != 100 {
			t.Errorf("a call larger than the pool holds %d bytes", p.Used())
		}
		want(t, start(t.Context(), p, 0, nothing), nil)
		want(t, start(t.Context(), p, 1, nothing), errs.ErrRetry)
		hurried, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		want(t, start(hurried, p, 1, nothing), context.DeadlineExceeded)
		want(t, start(t.Context(), p, 1, nothing), nil)
		if want(t, busy, nil); p.Used() != 0 {
			t.Errorf("%d bytes were not given back", p.Used())
		}
	})
}

func TestStalledCallMakesRoomAndGoesNoFurther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool("reads", 100, 5*time.Second)
		client, awaited := make(chan struct{}), make(chan error, 2)
		stall := func(ticket *Ticket) error {
			awaited <- ticket.Await(func() error {
				<-client
				return nil
			})
			return nil
		}
		stalled := start(t.Context(), p, 60, stall)
		time.Sleep(time.Hour)
		want(t, start(t.Context(), p, 40, nothing), nil)
		if len(stalled) > 0 {
			t.Error("a call was ended while there was room")
		}
		needy := start(t.Context(), p, 41, nothing)
		want(t, stalled, errs.ErrRetry)
		close(client)
		want(t, awaited, errs.ErrRetry)
		want(t, needy, nil)
	})
}

func TestCallThatOthersWaitForMayNotStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool("writes", 100, 5*time.Second)
		stalling := func(d time.Duration) <-chan error {
			return start(t.Context(), p, 1, func(ticket *Ticket) error {
				return ticket.AwaitBriefly(func() error { return sleep(d)(ticket) })
			})
		}
		want(t, stalling(4*time.Second), nil)
		want(t, stalling(6*time.Second), errs.ErrRetry)
		time.Sleep(time.Minute)
	})
}

func TestPanicGivesMemoryBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool("writes", 100, time.Second)
		if err := <-start(t.Context(), p, 100, func(*Ticket) error { panic("a bug") }); err == nil || p.Used() != 0 {
			t.Errorf("got %v, with %d bytes held", err, p.Used())
		}
	})
}

func TestCrawlingCallMakesRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPool("reads", 100, 5*time.Second)
		crawler := start(t.Context(), p, 60, func(ticket *Ticket) (err error) {
			for err == nil {
				err = ticket.Await(func() error { return sleep(300 * time.Millisecond)(nil) })
			}
			return err
		})
		time.Sleep(time.Minute + time.Millisecond)
		want(t, start(t.Context(), p, 60, nothing), nil)
		want(t, crawler, errs.ErrRetry)
	})
}
