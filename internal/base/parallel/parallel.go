// Package parallel spreads a long loop over the processor's cores.
package parallel

import (
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// leastShare is the fewest items that are worth a goroutine.
const leastShare = 4096

// Shares returns how many shares n items are worth.
func Shares(n int) int { return max(min(n/leastShare, runtime.GOMAXPROCS(0)), 1) }

// Readers is Shares for items that may each wait for the disk, which serves many at once.
func Readers(n int) int { return max(min(n/leastShare, 8*runtime.GOMAXPROCS(0)), 1) }

// Ranges calls do on consecutive ranges that cover [0, n), at the same time.
func Ranges(n, shares int, do func(share, from, to int) error) error {
	if shares == 1 {
		return do(0, 0, n)
	}
	var all errgroup.Group
	for share := range shares {
		all.Go(func() error { return do(share, share*n/shares, (share+1)*n/shares) })
	}
	return all.Wait()
}

// Both runs two jobs, at the same time if they are on enough items, and else in order.
func Both(items int, first, second func() error) error {
	if Shares(items) == 1 {
		if err := first(); err != nil {
			return err
		}
		return second()
	}
	var both errgroup.Group
	both.Go(first)
	both.Go(second)
	return both.Wait()
}

// Calls makes n calls, and starts none after one has failed. Remote calls wait for a network, so several run at a time.
func Calls(n int, remote bool, call func(i int) error) error {
	const remoteAtOnce = 8
	shares := 1
	if remote {
		shares = max(min(n, remoteAtOnce), 1)
	}
	var failed atomic.Bool
	return Ranges(n, shares, func(_, from, to int) error {
		for i := from; i < to && !failed.Load(); i++ {
			if err := call(i); err != nil {
				failed.Store(true)
				return err
			}
		}
		return nil
	})
}
