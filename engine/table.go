package engine

import (
	"context"
	"io"

	"github.com/tarn-db/tarn/engine/introspect"
	"github.com/tarn-db/tarn/engine/maintain"
	"github.com/tarn-db/tarn/engine/read"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/engine/write"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/snapshot"
)

// Table is an open table, with the methods of each of its parts. It is safe for concurrent use.
type Table struct {
	*table.Table
	*read.Reader
	*maintain.Maintainer
	*write.Writer
	*introspect.Inspector

	// lock keeps other processes off the table.
	lock        io.Closer
	forgetTails func()
}

func (e *Engine) newTable(ctx context.Context, d *catalog.Definition, lock io.Closer) (*Table, error) {
	coordinator := e.coordinator(d.Namespace)
	core, err := table.New(ctx, e.Shared, d, coordinator.Log)
	if err != nil {
		return nil, err
	}
	forgetTails := func() { e.tails.Forget(core) }
	reader, maintainer := read.New(core, e.tails), maintain.New(core, forgetTails)
	return &Table{core, reader, maintainer, write.New(core, reader, maintainer, coordinator), introspect.New(core, reader, maintainer), lock, forgetTails}, nil
}

// close leaves the lock held.
func (t *Table) close() error {
	defer t.forgetTails()
	return t.Close()
}

// Advance is the logic of the RPCs Prepare and Switch.
func (t *Table) Advance(ctx context.Context, step snapshot.Step, bucket int, id ids.SnapshotID, epoch uint64) error {
	if err := t.Gate.Enter(); err != nil {
		return err
	}
	defer t.Gate.Leave()
	if err := t.Definition().CheckBucket(bucket); err != nil {
		return err
	}
	return t.Tablets.Advance(ctx, step, bucket, id, epoch)
}
