package nodes

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/internal/storage/store"
	nodev1 "github.com/tarn-db/tarn/proto/tarn/node/v1"
)

// callOf describes a request between nodes.
func callOf(to string, encoded []byte) call {
	request := new(nodev1.Request)
	check(proto.Unmarshal(encoded, request))
	message := request.ProtoReflect()
	op := message.WhichOneof(message.Descriptor().Oneofs().ByName("body")).Name()
	return call{to: to, op: string(op), key: fmt.Sprint(request.GetTable(), "/", request.GetBucket()), step: stepOfRequest(request)}
}

// remoteStore is a shared store, as one node reaches it.
type remoteStore struct {
	store.Store
	node *node
	name string
}

func (s remoteStore) call(op, key string) call { return call{to: s.name, op: op, key: key} }

func (s remoteStore) Open(ctx context.Context, key string) (store.Object, error) {
	return fetch(ctx, s.node, s.call("Open", key), func(ctx context.Context) (store.Object, error) { return s.Store.Open(ctx, key) })
}

func (s remoteStore) Get(ctx context.Context, key string) ([]byte, error) {
	return fetch(ctx, s.node, s.call("Get", key), func(ctx context.Context) ([]byte, error) { return s.Store.Get(ctx, key) })
}

func (s remoteStore) Put(ctx context.Context, key string, data []byte) error {
	data = bytes.Clone(data)
	return s.node.pass(ctx, s.call("Put", key), func(ctx context.Context) error { return s.Store.Put(ctx, key, data) })
}

func (s remoteStore) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	data = bytes.Clone(data)
	c := s.call("PutIfAbsent", key)
	c.step, c.again = stepOfPut(ctx, key, data), func() { _ = s.Store.PutIfAbsent(context.Background(), key, data) }
	return s.node.pass(ctx, c, func(ctx context.Context) error { return s.Store.PutIfAbsent(ctx, key, data) })
}

// upload is one request, as it is for a small object on S3.
type upload struct {
	bytes.Buffer
	put func([]byte) error
}

func (u *upload) Commit() error { return u.put(u.Bytes()) }

func (*upload) Abort() {}

func (s remoteStore) Create(ctx context.Context, key string) (store.Writer, error) {
	return &upload{put: func(data []byte) error { return s.Put(ctx, key, data) }}, nil
}

func (s remoteStore) List(ctx context.Context, dir string) ([]store.Entry, error) {
	return fetch(ctx, s.node, s.call("List", dir), func(ctx context.Context) ([]store.Entry, error) { return s.Store.List(ctx, dir) })
}

func (s remoteStore) ListAfter(ctx context.Context, dir, name string, limit int) ([]store.Entry, error) {
	return fetch(ctx, s.node, s.call("ListAfter", dir), func(ctx context.Context) ([]store.Entry, error) { return s.Store.ListAfter(ctx, dir, name, limit) })
}

func (s remoteStore) Walk(ctx context.Context, dir string, visit func(string, store.Entry) error) error {
	var visits []func() error
	err := s.node.pass(ctx, s.call("Walk", dir), func(ctx context.Context) error {
		return s.Store.Walk(ctx, dir, func(key string, e store.Entry) error {
			visits = append(visits, func() error { return visit(key, e) })
			return nil
		})
	})
	for i := 0; err == nil && i < len(visits); i++ {
		err = visits[i]()
	}
	return err
}

func (s remoteStore) Delete(ctx context.Context, key string) error {
	return s.node.pass(ctx, s.call("Delete", key), func(ctx context.Context) error { return s.Store.Delete(ctx, key) })
}

func (s remoteStore) DeleteAll(ctx context.Context, dir string) error {
	return s.Walk(ctx, dir, func(key string, _ store.Entry) error { return s.Delete(ctx, key) })
}

// remoteRegistry is the registry, as one node reaches it.
type remoteRegistry struct{ node *node }

func (r remoteRegistry) shown() *membership.Memory {
	if frozen := r.node.frozenView.Load(); frozen != nil {
		return frozen
	}
	return r.node.world.registry.Load()
}

func (r remoteRegistry) Get(ctx context.Context, key string) (membership.Entry, error) {
	return fetch(ctx, r.node, call{to: theRegistry, op: "Get", key: key}, func(ctx context.Context) (membership.Entry, error) { return r.shown().Get(ctx, key) })
}

func (r remoteRegistry) List(ctx context.Context, known int64) (map[string]membership.Entry, int64, error) {
	var version int64
	entries, err := fetch(ctx, r.node, call{to: theRegistry, op: "List"}, func(ctx context.Context) (entries map[string]membership.Entry, err error) {
		entries, version, err = r.shown().List(ctx, known)
		return entries, err
	})
	if err != nil {
		return nil, 0, err
	}
	return entries, version, nil
}

func (r remoteRegistry) Swap(ctx context.Context, key string, next membership.Entry) (bool, error) {
	return fetch(ctx, r.node, call{to: theRegistry, op: "Swap", key: key}, func(ctx context.Context) (bool, error) { return r.shown().Swap(ctx, key, next) })
}

func (r remoteRegistry) Grant(ctx context.Context, term time.Duration) (membership.Lease, error) {
	return fetch(ctx, r.node, call{to: theRegistry, op: "Grant"}, func(ctx context.Context) (membership.Lease, error) { return r.shown().Grant(ctx, term) })
}

func (r remoteRegistry) Renew(ctx context.Context, lease membership.Lease) (bool, error) {
	return fetch(ctx, r.node, call{to: theRegistry, op: "Renew"}, func(ctx context.Context) (bool, error) { return r.shown().Renew(ctx, lease) })
}

func (r remoteRegistry) Revoke(ctx context.Context, lease membership.Lease) error {
	return r.node.pass(ctx, call{to: theRegistry, op: "Revoke"}, func(ctx context.Context) error { return r.shown().Revoke(ctx, lease) })
}
