package store

import (
	"context"
	"net/http"
	"testing"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/internal/testing/s3test"
)

func TestAMountedFolderHasOneLocation(t *testing.T) {
	t.Parallel()
	base := NewMemory(env.System())
	s, err := Mount(base, "db/t", "s3://theirs/a", nil, env.System())
	expect.Error(t, err, nil)
	for key, location := range map[string]string{"db/t": "s3://theirs/a", "db/t/x": "s3://theirs/a/x", "db/t2": base.Location("db/t2")} {
		wantText(t, s.Location(key), location)
		back, err := s.Key(location)
		expect.Error(t, err, nil)
		wantText(t, back, key)
	}
	for _, outside := range []string{"s3://theirs/ab/x", "s3://theirs/a/../b", "s3://theirs", base.Location("db/t/x")} {
		if key, err := s.Key(outside); err == nil {
			t.Errorf("%s has the key %s", outside, key)
		}
	}
	_, err = Mount(base, "db/t", "gs://theirs/a", nil, env.System())
	expect.Error(t, err, errs.ErrInvalid)
}

func TestATableBucketIsNeitherListedNorDeletedFrom(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	server.Hook(func(request) fault { return fault{Status: http.StatusMethodNotAllowed} })
	s, err := Mount(NewMemory(env.System()), "t", "s3://a1--table-s3", func(context.Context) (S3Access, error) { return S3Access{}, nil }, env.System())
	expect.Error(t, err, nil)
	_, err = s.List(ctx, "t/metadata")
	for _, err := range []error{err, s.Walk(ctx, "t/data", nil), s.Delete(ctx, "t/data/x"), s.DeleteAll(ctx, "t")} {
		expect.Error(t, err, nil)
	}
	if s.Put(ctx, "t/data/x", nil) == nil {
		t.Error("a write did not reach the bucket")
	}
}
