package engine

import (
	"testing"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
)

func TestATableClosesAfterAPanicInVerify(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	verify := func() (err error) {
		defer errs.CatchPanic(&err)
		_, err = f.engine.Verify(ctx, "t", api.VerifyOptions{Progress: func(string) { panic("in the caller's code") }})
		return err
	}
	if verify() == nil {
		t.Fatal("verify reports no progress")
	}
	check(f.engine.Close()) // That waits for every call that has not left.
}
