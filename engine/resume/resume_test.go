package resume

import (
	"testing"
	"testing/synctest"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/storage/store"
)

func hold(t *testing.T, r *Registry, id uint64, earlierTries uint32) (release func()) {
	release, err := r.HoldTry(t.Context(), id, earlierTries)
	if err != nil {
		t.Error(err)
		return func() {}
	}
	return release
}

func TestR3ARetryWaitsForTheTryThatIsRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loads := NewRegistry(store.NewMemory(env.System()), "loads", nil)
		release := hold(t, loads, 7, 0)
		hold(t, loads, 8, 0)()
		retried := make(chan func(), 1)
		go func() { retried <- hold(t, loads, 7, 1) }()
		synctest.Wait()
		if len(retried) > 0 {
			t.Error("a retry runs beside the first try")
		}
		release()
		(<-retried)()
	})
}
