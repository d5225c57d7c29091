package store

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
)

// namer is the part of a Store that does no I/O.
type namer interface {
	Location(key string) string
	Key(location string) (string, error)
}

// mounted is a Store of which one folder lies elsewhere. Listing a folder above that one does not show it.
type mounted struct {
	Store
	dir    string
	names  namer
	open   func(context.Context) (Store, error)
	opened atomic.Pointer[Store]
}

// Mount returns base, with the keys under dir at a location of their own: an absolute path, or a URL of
// a file or of S3. On S3, the first use of such a key calls access. Mount itself does no I/O.
func Mount(base Store, dir, location string, access func(context.Context) (S3Access, error), e env.Env) (Store, error) {
	m := &mounted{Store: base, dir: dir}
	if root := WithoutScheme(location); filepath.IsAbs(root) {
		folder := NewFolder(vfs.Default, filepath.Clean(root), e)
		m.names, m.open = folder, func(context.Context) (Store, error) { return folder, nil }
		return m, nil
	}
	b, err := parseS3(location)
	if err != nil {
		return nil, errs.Invalidf("Tarn keeps files in a folder or on S3, and not at %.200q", location)
	}
	m.names, m.open = b, func(ctx context.Context) (Store, error) {
		given, err := access(ctx)
		if err != nil {
			return nil, err
		}
		s, err := openS3With(ctx, location, given)
		if err != nil {
			return nil, err
		} else if IsTableBucket(location) {
			return tableBucket{s}, nil
		}
		return s, nil
	}
	return m, nil
}

func (m *mounted) inside(key string) (rest string, is bool) {
	if key == m.dir {
		return "", true
	}
	return strings.CutPrefix(key, m.dir+"/")
}

// route calls use with the store that holds key, and with the key there.
func route[T any](ctx context.Context, m *mounted, key string, use func(Store, string) (T, error)) (result T, _ error) {
	rest, inside := m.inside(key)
	if !inside {
		return use(m.Store, key)
	}
	if m.opened.Load() == nil {
		s, err := m.open(ctx)
		if err != nil {
			return result, err
		}
		m.opened.CompareAndSwap(nil, &s)
	}
	return use(*m.opened.Load(), rest)
}

func (m *mounted) do(ctx context.Context, key string, use func(Store, string) error) error {
	_, err := route(ctx, m, key, func(s Store, key string) (struct{}, error) { return struct{}{}, use(s, key) })
	return err
}

func (m *mounted) Open(ctx context.Context, key string) (Object, error) {
	return route(ctx, m, key, func(s Store, key string) (Object, error) { return s.Open(ctx, key) })
}

func (m *mounted) Get(ctx context.Context, key string) ([]byte, error) {
	return route(ctx, m, key, func(s Store, key string) ([]byte, error) { return s.Get(ctx, key) })
}

func (m *mounted) Create(ctx context.Context, key string) (Writer, error) {
	return route(ctx, m, key, func(s Store, key string) (Writer, error) { return s.Create(ctx, key) })
}

func (m *mounted) Put(ctx context.Context, key string, data []byte) error {
	return m.do(ctx, key, func(s Store, key string) error { return s.Put(ctx, key, data) })
}

func (m *mounted) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	return m.do(ctx, key, func(s Store, key string) error { return s.PutIfAbsent(ctx, key, data) })
}

func (m *mounted) List(ctx context.Context, dir string) ([]Entry, error) {
	return route(ctx, m, dir, func(s Store, dir string) ([]Entry, error) { return s.List(ctx, dir) })
}

func (m *mounted) ListAfter(ctx context.Context, dir, name string, limit int) ([]Entry, error) {
	return route(ctx, m, dir, func(s Store, dir string) ([]Entry, error) { return s.ListAfter(ctx, dir, name, limit) })
}

func (m *mounted) Walk(ctx context.Context, dir string, visit func(key string, e Entry) error) error {
	if _, inside := m.inside(dir); !inside {
		return m.Store.Walk(ctx, dir, visit)
	}
	return m.do(ctx, dir, func(s Store, dir string) error {
		return s.Walk(ctx, dir, func(key string, e Entry) error { return visit(path.Join(m.dir, key), e) })
	})
}

func (m *mounted) Prune(ctx context.Context, dir string) error {
	return m.do(ctx, dir, func(s Store, dir string) error { return s.Prune(ctx, dir) })
}

func (m *mounted) Delete(ctx context.Context, key string) error {
	return m.do(ctx, key, func(s Store, key string) error { return s.Delete(ctx, key) })
}

func (m *mounted) DeleteAll(ctx context.Context, dir string) error {
	return m.do(ctx, dir, func(s Store, dir string) error { return s.DeleteAll(ctx, dir) })
}

func (m *mounted) Settle(ctx context.Context, dir string) error {
	return m.do(ctx, dir, func(s Store, dir string) error { return s.Settle(ctx, dir) })
}

func (m *mounted) Location(key string) string {
	if rest, inside := m.inside(key); inside {
		return m.names.Location(rest)
	}
	return m.Store.Location(key)
}

func (m *mounted) Key(location string) (string, error) {
	// A store has no key for its own root, so it is asked for a child's.
	if child, err := m.names.Key(location + "/x"); err == nil {
		return path.Join(m.dir, path.Dir(child)), nil
	}
	key, err := m.Store.Key(location)
	if _, hidden := m.inside(key); err != nil || hidden {
		return "", fmt.Errorf("%s is outside the table at %s, and the lake at %s", location, m.names.Location(""), m.Store.Location(""))
	}
	return key, nil
}

// IsTableBucket reports whether a location is in Amazon S3 Tables, which reserves the suffix of its buckets' names.
func IsTableBucket(location string) bool {
	scheme, name, _ := splitURL(location)
	return scheme == "s3" && strings.HasSuffix(name, "--table-s3")
}

// tableBucket is a table's bucket in S3 Tables. It neither lists nor deletes: the service removes the files that no snapshot names.
type tableBucket struct{ *S3 }

func (tableBucket) List(context.Context, string) ([]Entry, error) { return nil, nil }

func (tableBucket) ListAfter(context.Context, string, string, int) ([]Entry, error) { return nil, nil }

func (tableBucket) Walk(context.Context, string, func(string, Entry) error) error { return nil }

func (tableBucket) Delete(context.Context, string) error { return nil }

func (tableBucket) DeleteAll(context.Context, string) error { return nil }
