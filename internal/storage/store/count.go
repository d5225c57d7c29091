package store

import (
	"context"
	"sync/atomic"
)

// Counts says what has been asked of a store. The kinds follow S3's prices:
// Get includes HEAD, and Put each step of a multipart upload.
type Counts struct {
	Get, Put, List, Delete  int64
	ReadBytes, WrittenBytes int64
}

type meter struct{ get, put, list, delete, readBytes, writtenBytes atomic.Int64 }

// metered is a store that may count for itself.
type metered interface{ ownMeter() *meter }

func meterOf(s Store) *meter {
	if m, ok := s.(metered); ok {
		return m.ownMeter()
	}
	return nil
}

// Counted is a Store that counts its requests.
type Counted struct {
	Store
	meter *meter
}

// Count returns s with counts. For S3 they are of the HTTP requests since it was opened, retries
// included. For another store each call counts as one request, and so does each read of an Object.
func Count(s Store) *Counted {
	if m := meterOf(s); m != nil {
		return &Counted{s, m}
	}
	m := new(meter)
	return &Counted{callCounter{s, m}, m}
}

func (c *Counted) ownMeter() *meter { return c.meter }

func (c *Counted) link(ctx context.Context, from, to string) error {
	return Clone(ctx, c.Store, from, to)
}

// Counts returns the totals so far.
func (c *Counted) Counts() Counts {
	m := c.meter
	return Counts{m.get.Load(), m.put.Load(), m.list.Load(), m.delete.Load(), m.readBytes.Load(), m.writtenBytes.Load()}
}

type callCounter struct {
	Store
	*meter
}

func (c callCounter) Open(ctx context.Context, key string) (Object, error) {
	c.get.Add(1)
	object, err := c.Store.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	return countedObject{object, c.meter}, nil
}

func (c callCounter) Get(ctx context.Context, key string) ([]byte, error) {
	c.get.Add(1)
	data, err := c.Store.Get(ctx, key)
	c.readBytes.Add(int64(len(data)))
	return data, err
}

func (c callCounter) Create(ctx context.Context, key string) (Writer, error) {
	c.put.Add(1)
	w, err := c.Store.Create(ctx, key)
	if err != nil {
		return nil, err
	}
	return countedWriter{w, c.meter}, nil
}

func (c callCounter) Put(ctx context.Context, key string, data []byte) error {
	c.put.Add(1)
	c.writtenBytes.Add(int64(len(data)))
	return c.Store.Put(ctx, key, data)
}

func (c callCounter) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	c.put.Add(1)
	c.writtenBytes.Add(int64(len(data)))
	return c.Store.PutIfAbsent(ctx, key, data)
}

func (c callCounter) List(ctx context.Context, dir string) ([]Entry, error) {
	c.list.Add(1)
	return c.Store.List(ctx, dir)
}

func (c callCounter) ListAfter(ctx context.Context, dir, name string, limit int) ([]Entry, error) {
	c.list.Add(1)
	return c.Store.ListAfter(ctx, dir, name, limit)
}

func (c callCounter) Walk(ctx context.Context, dir string, visit func(string, Entry) error) error {
	c.list.Add(1)
	return c.Store.Walk(ctx, dir, visit)
}

func (c callCounter) Delete(ctx context.Context, key string) error {
	c.delete.Add(1)
	return c.Store.Delete(ctx, key)
}

func (c callCounter) DeleteAll(ctx context.Context, dir string) error {
	c.delete.Add(1)
	return c.Store.DeleteAll(ctx, dir)
}

func (c callCounter) link(ctx context.Context, from, to string) error {
	c.put.Add(1)
	return Clone(ctx, c.Store, from, to)
}

type countedObject struct {
	Object
	*meter
}

func (o countedObject) ReadAt(p []byte, at int64) (int, error) {
	n, err := o.Object.ReadAt(p, at)
	o.get.Add(1)
	o.readBytes.Add(int64(n))
	return n, err
}

type countedWriter struct {
	Writer
	*meter
}

func (w countedWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.writtenBytes.Add(int64(n))
	return n, err
}
