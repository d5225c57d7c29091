package commitlog

import (
	"context"
	"maps"
	"slices"

	"github.com/tarn-db/tarn/internal/base/parallel"
)

// CopyTo gives a log that nobody has used the ids and the positions of this one, whose tables are all in the lake.
func (l *Log) CopyTo(ctx context.Context, to *Log) error {
	return l.read(ctx, func() error {
		s := l.state
		if s.ID == 0 {
			return nil
		}
		copied := &state{
			ID: to.config.Env.Uint64() | 1, Positions: maps.Clone(s.Positions), Dropped: maps.Clone(s.Dropped),
			Recent: slices.Clone(s.Recent), Indexes: slices.Clone(l.unexpired(s.Indexes)),
		}
		indexes, err := l.readIndexes(ctx, copied.Indexes)
		if err != nil {
			return err
		}
		names := slices.Clone(copied.Indexes)
		for _, x := range indexes {
			names = append(names, l.unexpired(x.Archives)...)
		}
		err = parallel.Calls(len(names), true, func(i int) error {
			file, err := l.config.Store.Get(ctx, l.archiveKey(names[i]))
			if err != nil {
				return err
			}
			return to.config.Store.Put(ctx, to.archiveKey(names[i]), file)
		})
		if err != nil {
			return err
		}
		return to.write(ctx, func(context.Context) (*record, error) { return &record{Checkpoint: copied}, nil })
	})
}
