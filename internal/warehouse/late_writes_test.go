package warehouse

import (
	"testing"
	"testing/synctest"
)

func TestR3AWriteWaitsOnlyForThoseThatItsSenderMayHaveGivenUpOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late, stored := newLateWrites(), make(chan struct{})
		begun := make(chan string, 10)
		send := func(name string, from sender, bucket int) <-chan error {
			defer synctest.Wait()
			result := make(chan error, 1)
			late.hear(from)
			go func() {
				result <- late.admit(t.Context(), runningWrite{from: from, bucket: bucket}, func() error {
					begun <- name
					<-stored
					return nil
				})
			}()
			return result
		}
		begins := func(name string, from sender, bucket int) {
			send(name, from, bucket)
			wantEqual(t, name+" has begun", len(begun) == 1 && <-begun == name, true)
		}
		begins("the first", sender{Run: 1}, 0)
		begins("one beside it", sender{Run: 1}, 0)
		retry := send("the retry", sender{Run: 1, GivenUp: 1}, 0)
		begins("another bucket's", sender{Run: 1, GivenUp: 1}, 1)
		begins("another node's", sender{Run: 2}, 0)
		wantError(t, <-send("a late one", sender{Run: 1}, 0), ErrUnreached)
		close(stored)
		check(<-retry)
		wantEqual(t, "the last to begin", <-begun, "the retry")
		synctest.Wait()
		wantEqual(t, "writes still noted", len(late.running), 0)
	})
}
