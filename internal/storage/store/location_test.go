package store

import (
	"os"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

func TestSchemeIsAddedWithoutEscapes(t *testing.T) {
	t.Parallel()
	for location, want := range map[string]string{
		"/a b/100%/é": "file:///a b/100%/é", "/a%20b": "file:///a%20b", "file:/a": "file:/a", "s3://b/a": "s3://b/a", "/a#b": "/a#b", "/a?b": "/a?b",
	} {
		wantText(t, WithScheme(location), want)
		wantText(t, SpellLike("file:///t", location), want)
		wantText(t, SpellLike("/t", location), location)
	}
}

func TestEverySpellingOfAFileHasOneKey(t *testing.T) {
	t.Parallel()
	s := NewFolder(vfs.NewMem(), "/a b%20", env.Seeded(1))
	for _, prefix := range []string{"", "file:", "file://", "FILE://", "file:///", "file://localhost"} {
		key, err := s.Key(prefix + "/a b%20//t/x%2Fy")
		expect.Error(t, err, nil)
		wantText(t, key, "t/x%2Fy")
	}
	for _, outside := range []string{"file://elsewhere/a b%20/t", "file:///a b /t", "file:///a b%20/../t"} {
		if key, err := s.Key(outside); err == nil {
			t.Errorf("%s has the key %s", outside, key)
		}
	}
}

func TestParseFileURL(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	expect.Error(t, os.Mkdir(dir+"/x%20y", 0o700), nil)
	for given, want := range map[string]string{
		"lake": "lake", "/a%20b": "/a%20b", "s3://b/a%20b": "s3://b/a%20b", "file:/a b": "/a b", "file:///100%": "/100%",
		"file://" + dir + "/a%20b/lake": dir + "/a b/lake", "file://" + dir + "/x%20y/lake": dir + "/x%20y/lake",
	} {
		path, err := ParseFileURL(given)
		expect.Error(t, err, nil)
		wantText(t, path, want)
	}
	for _, given := range []string{"file://lake/a", "file:lake"} {
		_, err := ParseFileURL(given)
		expect.Error(t, err, errs.ErrInvalid)
	}
}
