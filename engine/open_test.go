package engine

import (
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
)

// halfTruncated returns a table whose truncate has emptied one bucket, and failed in the other.
func halfTruncated(t *testing.T) *fixture {
	f := newPairs(t, api.TableSpec{Buckets: 2})
	f.upsert(numbered(1, 10, "%d a")...)
	f.watch(func(op errorfs.Op) error {
		if syncsChangelog(op) && strings.Contains(op.Path, "/1/") {
			return errInjected
		}
		return nil
	})
	_, err := f.truncate()
	wantError(t, err, errInjected)
	return f
}

func TestATableThatAFailedTruncateHasClosedOpensAgain(t *testing.T) {
	t.Parallel()
	f := halfTruncated(t)
	f.watch(nil)
	f.Table = must(f.engine.Table(ctx, "t"))
	f.upsert("3 b")
	f.expectAlways("3 b")
}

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
