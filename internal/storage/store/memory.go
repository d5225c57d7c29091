package store

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tarn-db/tarn/internal/base/env"
)

// Memory is a Store that behaves as a bucket does, for simulations. Its
// locations start with memory://, so that nobody looks for them on S3.
type Memory struct {
	bucket
	env env.Env

	mu sync.RWMutex
	// objects holds bytes that never change, and an empty object for each Writer at work.
	objects map[string]memoryObject
}

type memoryObject struct {
	data     []byte
	modified time.Time
}

func (o memoryObject) entry(name string) Entry {
	return Entry{Name: name, Bytes: int64(len(o.data)), Modified: o.modified, Unfinished: strings.HasPrefix(name, unfinishedPrefix)}
}

// NewMemory returns an empty store.
func NewMemory(e env.Env) *Memory {
	return &Memory{bucket: bucket{"memory", "bucket", "lake/"}, env: e, objects: map[string]memoryObject{}}
}

func (m *Memory) find(ctx context.Context, key string) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	object, found := m.objects[key]
	if !found {
		return nil, m.missing(key)
	}
	return object.data, nil
}

type memoryReader struct{ *bytes.Reader }

func (memoryReader) Close() error { return nil }

func (m *Memory) Open(ctx context.Context, key string) (Object, error) {
	data, err := m.find(ctx, key)
	if err != nil {
		return nil, err
	}
	return memoryReader{bytes.NewReader(data)}, nil
}

func (m *Memory) Get(ctx context.Context, key string) ([]byte, error) {
	data, err := m.find(ctx, key)
	return bytes.Clone(data), err
}

func (m *Memory) Put(ctx context.Context, key string, data []byte) error {
	return m.put(ctx, key, data, true)
}

func (m *Memory) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	return m.put(ctx, key, data, false)
}

func (m *Memory) put(ctx context.Context, key string, data []byte, replace bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	object := memoryObject{bytes.Clone(data), m.env.Now()}
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, found := m.objects[key]; found && !replace {
		return m.taken(key)
	}
	m.objects[key] = object
	return nil
}

type memoryWriter struct {
	bytes.Buffer
	ctx             context.Context
	store           *Memory
	unfinished, key string
}

func (m *Memory) Create(ctx context.Context, key string) (Writer, error) {
	unfinished := path.Join(path.Dir(key), fmt.Sprintf("%s%016x", unfinishedPrefix, m.env.Uint64()))
	if err := m.Put(ctx, unfinished, nil); err != nil {
		return nil, err
	}
	return &memoryWriter{ctx: ctx, store: m, unfinished: unfinished, key: key}, nil
}

func (w *memoryWriter) Commit() error {
	defer w.Abort()
	if _, err := w.store.find(w.ctx, w.unfinished); err != nil {
		return err
	}
	return w.store.Put(w.ctx, w.key, w.Bytes())
}

func (w *memoryWriter) Abort() { _ = w.store.Delete(context.WithoutCancel(w.ctx), w.unfinished) }

// below returns the objects under dir as they are now, by the rest of their keys.
func (m *Memory) below(dir string) map[string]memoryObject {
	prefix, found := under(dir), map[string]memoryObject{}
	m.mu.RLock()
	defer m.mu.RUnlock()
	for key, object := range m.objects {
		if rest, inside := strings.CutPrefix(key, prefix); inside {
			found[rest] = object
		}
	}
	return found
}

func (m *Memory) List(ctx context.Context, dir string) ([]Entry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var entries []Entry
	for rest, object := range m.below(dir) {
		if name, _, deeper := strings.Cut(rest, "/"); deeper {
			entries = append(entries, Entry{Name: name, IsDir: true})
		} else if entry := object.entry(name); !entry.Unfinished {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, byName)
	return slices.Compact(entries), nil
}

func (m *Memory) ListAfter(ctx context.Context, dir, name string, limit int) ([]Entry, error) {
	entries, err := m.List(ctx, dir)
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return e.IsDir || e.Name <= name })
	return entries[:min(len(entries), max(limit, 0))], err
}

func (m *Memory) Walk(ctx context.Context, dir string, visit func(key string, e Entry) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	objects := m.below(dir)
	for _, rest := range slices.Sorted(maps.Keys(objects)) {
		if err := visit(under(dir)+rest, objects[rest].entry(path.Base(rest))); err != nil {
			return err
		}
	}
	return nil
}

func (m *Memory) Delete(ctx context.Context, key string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.objects, key)
	return nil
}

func (m *Memory) DeleteAll(ctx context.Context, dir string) error {
	if err := m.Walk(ctx, dir, func(key string, _ Entry) error { return m.Delete(ctx, key) }); err != nil {
		return err
	}
	return m.Delete(ctx, dir)
}
