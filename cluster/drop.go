package cluster

import (
	"context"
	"errors"
	"io/fs"

	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// MarkDropped stores the mark while the table is still open here, so that the other nodes hear of it and stop first.
func (s *sharedTable) MarkDropped(ctx context.Context) (*catalog.Definition, error) {
	err := s.table.Redefine(ctx, func(d *catalog.Definition) error {
		d.Dropped = true
		return nil
	})
	if d := s.table.Definition(); d.Dropped {
		return d, nil
	}
	return nil, err
}

// Remove takes a dropped table out of the registry once its files are gone.
func (n *Node) Remove(ctx context.Context, d *catalog.Definition, lake store.Store, removeFrom func(store.Store) error) error {
	if store.IsURL(lake.Location("")) {
		lake = droppedFiles{lake, d}
	}
	if err := removeFrom(lake); err != nil && !errors.Is(err, errRemoved) {
		return err
	}
	return n.config.Member.Remove(ctx, d.Name().String(), d.UUID)
}

// finishDrop removes what an interrupted drop left, if this node is the table's coordinator.
func (n *Node) finishDrop(ctx context.Context, text string) error {
	name, _ := catalog.ParseName(text) // The engine has accepted it.
	placed, err := n.registered(ctx, text)
	if err != nil || placed.Coordinator != n.config.Member.ID() {
		return err
	}
	if gone, err := n.FinishDrop(ctx, text); !gone || err != nil {
		return err
	}
	return n.config.Member.Remove(ctx, name.String(), placed.UUID)
}

var errRemoved = errors.New("another node has finished the drop")

// droppedFiles is the lake, as a drop deletes from it. No lock keeps another node from finishing the drop
// and using the name again. So it lists some keys, checks that the name is still the dropped table's, and then deletes them.
type droppedFiles struct {
	store.Store
	dropped *catalog.Definition
}

func (f droppedFiles) DeleteAll(ctx context.Context, dir string) error {
	const keysAtOnce = 32
	var keys []string
	deleteListed := func() error {
		defer func() { keys = keys[:0] }()
		newest, err := catalog.Catalog{Store: f.Store}.Newest(ctx, f.dropped.Name())
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		} else if newest == nil || newest.UUID != f.dropped.UUID {
			return errRemoved
		}
		return parallel.Calls(len(keys), true, func(i int) error { return f.Delete(ctx, keys[i]) })
	}
	err := f.Walk(ctx, dir, func(key string, _ store.Entry) error {
		keys = append(keys, key)
		if len(keys) < keysAtOnce {
			return nil
		}
		return deleteListed()
	})
	if err != nil {
		return err
	}
	keys = append(keys, dir)
	return deleteListed()
}
