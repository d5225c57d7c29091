package singleflight

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

func TestCallersShareTheNextAskingAndNotTheRunningOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Group[int]
		asked, proceed, answers := 0, make(chan struct{}), make(chan int)
		call := func() {
			answer, _ := q.Do(t.Context(), func() (int, error) {
				asked++
				<-proceed
				return asked, nil
			})
			answers <- answer
		}
		go call()
		synctest.Wait()
		for range 5 {
			go call()
		}
		synctest.Wait()
		for i, want := range []int{1, 2, 2, 2, 2, 2} {
			if i < 2 {
				proceed <- struct{}{}
			}
			if got := <-answers; got != want {
				t.Fatalf("caller %d had the answer of asking %d, want %d", i, got, want)
			}
		}
	})
}

func TestACallerCanStopWaiting(t *testing.T) {
	t.Parallel()
	var q Group[int]
	ctx, cancel := context.WithCancel(t.Context())
	proceed := make(chan struct{})
	defer close(proceed)
	_, err := q.Do(ctx, func() (int, error) {
		cancel()
		<-proceed
		return 1, nil
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}
