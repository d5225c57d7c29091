package engine

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/engine/txn"
	"github.com/tarn-db/tarn/engine/write"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// coordinator returns that of a namespace. It does no I/O, and in a cluster its calls fail on all nodes but one.
func (e *Engine) coordinator(namespace string) *txn.Coordinator {
	e.mu.Lock()
	defer e.mu.Unlock()
	if known := e.coordinators[namespace]; known != nil {
		return known
	}
	shared := e.Shared
	config := commitlog.Config{
		Namespace: namespace, Store: shared.Logs, Dir: shared.CommitsDirOf(namespace), Env: shared.Env,
		Open: func(life context.Context) (*changelog.Log, error) {
			return e.host.OpenCommitLog(life, shared, namespace)
		},
		Seal: func(ctx context.Context, t commitlog.Tablet) error {
			return e.seal(ctx, catalog.Name{Namespace: namespace, Table: t.Table}, t)
		},
	}
	if shared.LockCommitLog != nil {
		config.Lock = func(ctx context.Context) (io.Closer, error) { return shared.LockCommitLog(ctx, namespace) }
	}
	c := &txn.Coordinator{Log: commitlog.New(config), Env: shared.Env}
	if e.closed {
		c.Log.Close()
	}
	e.coordinators[namespace] = c
	return c
}

func (e *Engine) commitLogs() (logs []*commitlog.Log) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, namespace := range slices.Sorted(maps.Keys(e.coordinators)) {
		logs = append(logs, e.coordinators[namespace].Log)
	}
	return logs
}

// seal opens no table, since another process may hold it. That process, or the next, seals its tablets.
func (e *Engine) seal(ctx context.Context, name catalog.Name, tablet commitlog.Tablet) error {
	t := e.opened(name)
	if t != nil && t.Definition().UUID == tablet.UUID && t.Gate.Enter() == nil {
		defer t.Gate.Leave()
		return t.Anyone().At(tablet.Bucket).Seal(ctx)
	}
	d, err := e.Shared.Definitions.Newest(ctx, name)
	if err == nil && (d == nil || d.Dropped || d.UUID != tablet.UUID) {
		return errs.Newf(errs.ErrNotFound, "table %s has been dropped", name)
	}
	return table.ErrClosed
}

// forgetCommits removes a dropped table's rows from the commit log.
func (e *Engine) forgetCommits(ctx context.Context, d *catalog.Definition) error {
	log := e.coordinator(d.Namespace).Log
	err := log.Forget(ctx, d.UUID)
	if err == nil {
		err = log.Checkpoint(ctx, "", nil)
	}
	// The coordinator's next checkpoint finds the table gone. A damaged log is replaced whole.
	return errs.Ignore(err, table.ErrUnreached, commitlog.ErrDamaged)
}

func (e *Engine) coordinatorByName(namespace string) (*txn.Coordinator, error) {
	namespace, err := catalog.ParseNamespace(namespace)
	if err != nil {
		return nil, err
	}
	return e.coordinator(namespace), nil
}

// usedCommitLog returns nil if the namespace has never had one. So a reader leaves nothing behind, whatever names it asks about.
func (e *Engine) usedCommitLog(ctx context.Context, namespace string) (*commitlog.Log, error) {
	namespace, err := catalog.ParseNamespace(namespace)
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	known := e.coordinators[namespace] != nil
	e.mu.Unlock()
	if !known {
		if files, err := e.Shared.Logs.List(ctx, e.Shared.CommitsDirOf(namespace)); err != nil || len(files) == 0 {
			return nil, err
		}
	}
	return e.coordinator(namespace).Log, nil
}

// Transact commits the writes that next returns before io.EOF, all or none. It is done with a write's rows when it asks for the next.
func (e *Engine) Transact(ctx context.Context, request api.TransactionRequest, next func() (api.TableWrite, error)) (api.TransactionResult, error) {
	c, err := e.coordinatorByName(request.Namespace)
	if err != nil {
		return api.TransactionResult{}, err
	}
	return write.Transact(ctx, c, request, func(ctx context.Context) (*write.Writer, api.TableWrite, error) {
		w, err := next()
		if err != nil {
			return nil, w, err
		}
		t, err := e.ledTable(ctx, w.Table, w.UUID)
		if err != nil {
			return nil, w, err
		} else if t.Commits != c.Log {
			return nil, w, errs.Invalidf("table %s is not in the transaction's namespace, %s. A transaction spans the tables of one",
				t.Definition().Name(), cmp.Or(request.Namespace, catalog.DefaultNamespace))
		}
		return t.Writer, w, nil
	})
}

// ledTable is TableByUUID for a transaction, which would else ask the registry once for each table. Only a table's
// leader changes it, so a leader has nothing to catch up with. One that has been replaced cannot commit.
func (e *Engine) ledTable(ctx context.Context, name, uuid string) (*Table, error) {
	t, err := e.CachedTable(ctx, name)
	if err == nil && t.Leadership.Term().Running() && (uuid == "" || uuid == t.Definition().UUID) {
		return t, nil
	}
	return e.TableByUUID(ctx, name, uuid)
}

// Settle returns the outcome of the transaction with an id. If that has not committed, no attempt that has begun will (R19).
func (e *Engine) Settle(ctx context.Context, namespace, id string) (api.TransactionResult, error) {
	c, err := e.coordinatorByName(namespace)
	if err := cmp.Or(err, api.CheckID(id)); err != nil {
		return api.TransactionResult{}, err
	}
	entry, err := c.Log.Settle(ctx, id)
	return entry.Result(), err
}

// Position returns what the last transaction to name a source stored for it, or nil.
func (e *Engine) Position(ctx context.Context, namespace, source string) ([]byte, error) {
	log, err := e.usedCommitLog(ctx, namespace)
	if log == nil {
		return nil, err
	}
	return log.Position(ctx, source)
}
