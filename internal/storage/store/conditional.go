package store

import (
	"context"
	"crypto/rand"
	"io/fs"
	"sync/atomic"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// CheckConditionalWrites refuses a store in which PutIfAbsent replaces an object.
// It makes a small object at the store's root, and removes it.
func CheckConditionalWrites(ctx context.Context, s Store) error {
	key := ".tarn-check-" + rand.Text()
	if err := s.PutIfAbsent(ctx, key, []byte("first")); err != nil {
		return err
	}
	defer func() { _ = s.Delete(context.WithoutCancel(ctx), key) }() // At worst five bytes stay behind.
	if err := s.PutIfAbsent(ctx, key, []byte("second")); err != nil {
		return errs.Ignore(err, fs.ErrExist)
	}
	return errs.Invalidf("the store of %s ignores conditional writes (If-None-Match), so two writers could overwrite each other's commits. Use one that honours them",
		s.Location(""))
}

// CheckBeforeWriting returns s with CheckConditionalWrites before its first write, so that a reader need not write.
func CheckBeforeWriting(s Store) Store { return &checkedStore{Store: s} }

type checkedStore struct {
	Store
	passed atomic.Bool
}

func (c *checkedStore) ownMeter() *meter { return meterOf(c.Store) }

// check lets racing first writes each check, so that none waits on another's timeout.
func (c *checkedStore) check(ctx context.Context) error {
	if c.passed.Load() {
		return nil
	}
	err := CheckConditionalWrites(ctx, c.Store)
	if err == nil {
		c.passed.Store(true)
	}
	return err
}

func (c *checkedStore) Create(ctx context.Context, key string) (Writer, error) {
	if err := c.check(ctx); err != nil {
		return nil, err
	}
	return c.Store.Create(ctx, key)
}

func (c *checkedStore) Put(ctx context.Context, key string, data []byte) error {
	if err := c.check(ctx); err != nil {
		return err
	}
	return c.Store.Put(ctx, key, data)
}

func (c *checkedStore) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	if err := c.check(ctx); err != nil {
		return err
	}
	return c.Store.PutIfAbsent(ctx, key, data)
}
