package commitlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// Damage is what is wrong with a log, if anything.
type Damage struct {
	// Absent says that there is no log, which is no damage unless one is needed.
	Absent bool
	// Records is why the records cannot be read from their files, or nil.
	Records error
	// Unreadable says that this process does not have them in memory either, so that no table of the namespace opens.
	Unreadable bool
	// Lossy says that Mend would go on without some records. They came at From or later, unless that is zero.
	Lossy bool
	From  time.Time
	// Archives are the files of ids that cannot be read. They are examined only if the records can.
	Archives []DamagedArchive
}

// Files reaches the records of a log that does not open. It is FolderFiles or StoredFiles.
type Files interface {
	salvage(ctx context.Context) (remains, error)
	// replace makes the log one checkpoint. If that is interrupted, the log is still damaged.
	replace(ctx context.Context, l *Log, checkpoint *changelog.Batch) error
}

// remains is what the undamaged records add up to.
type remains struct {
	*state
	// whole says that no record is missing. Otherwise those are there that came before from.
	whole bool
	from  time.Time
	// end is past every record.
	end ids.Offset
}

// FolderFiles are the segments in Dir. Damaged ones are set aside beside that.
type FolderFiles struct {
	FS  vfs.FS
	Dir string
}

func (f FolderFiles) salvage(ctx context.Context) (remains, error) {
	r, gap := remains{state: newState()}, true
	var checkpoint, next ids.Offset
	err := changelog.Undamaged(ctx, f.FS, f.Dir, func(b *changelog.Batch) error {
		gap = gap || b.Base != next
		next = b.End()
		for _, encoded := range b.Rows {
			var found record
			if json.Unmarshal(encoded, &found) != nil {
				gap = true
			} else if found.Checkpoint != nil {
				checkpoint, gap = b.Base, false
			}
			r.apply(found, b.Time)
		}
		if !gap {
			r.from = b.Time
		}
		return nil
	})
	if err != nil {
		return r, err
	}
	frames, err := changelog.Examine(ctx, f.FS, f.Dir, checkpoint)
	r.whole, r.end = !gap && !frames.Open && frames.Known == next && frames.End == next, frames.Known
	// A segment's header counts as proof of what came before it. The next must not, if the checkpoint in it is never stored.
	if !r.whole {
		r.end++
	}
	return r, err
}

func (f FolderFiles) replace(_ context.Context, _ *Log, checkpoint *changelog.Batch) error {
	aside := fmt.Sprintf("%s%d-%s", disk.AsidePrefix, checkpoint.Time.UnixMilli(), f.FS.PathBase(f.Dir))
	return changelog.Supersede(f.FS, f.Dir, f.FS.PathJoin(f.FS.PathDir(f.Dir), aside), checkpoint)
}

// StoredFiles are objects, of which nothing is salvaged. They stay where they are, unread.
type StoredFiles struct {
	// Restart is changelog.Restart for the log.
	Restart func(ctx context.Context, at ids.Offset) error
}

// A log that starts past 0 and has no checkpoint is damaged.
func (StoredFiles) salvage(context.Context) (remains, error) {
	return remains{state: newState(), end: 1}, nil
}

func (f StoredFiles) replace(ctx context.Context, l *Log, checkpoint *changelog.Batch) error {
	if err := f.Restart(ctx, checkpoint.Base); err != nil {
		return err
	}
	records, err := l.config.Open(l.life)
	if err != nil {
		return err
	}
	if err = records.Append(checkpoint); err == nil {
		err = records.Sync()
	}
	return errors.Join(err, records.Close())
}

func (l *Log) errMissing() error {
	return errs.Newf(ErrDamaged, "the commit log of namespace %s is missing from %s. Restore it from a backup, or run tarn recover on the table",
		l.config.Namespace, l.config.Store.Location(l.config.Dir))
}

// Examine reads all of the log again. needed says that a table is known to have used it, so that it must exist.
func (l *Log) Examine(ctx context.Context, files Files, needed bool) (d Damage, err error) {
	err = l.alone(ctx, func() (err error) {
		d, _, err = l.examine(ctx, files, needed)
		return err
	})
	return d, err
}

// alone is withTurn for a log that may not load.
func (l *Log) alone(ctx context.Context, do func() error) error {
	if err := l.takeTurn(ctx); err != nil {
		return err
	}
	defer func() { <-l.turn }()
	return l.locked(ctx, do)
}

func (l *Log) examine(ctx context.Context, files Files, needed bool) (d Damage, r remains, err error) {
	if l.records == nil {
		err = l.load(ctx)
	}
	if err == nil && needed && l.state.ID == 0 {
		err = l.errMissing()
	}
	if errors.Is(err, ErrDamaged) {
		d.Records, d.Unreadable = err, true
		r, err = files.salvage(ctx)
		d.Lossy, d.From = !r.whole, r.from
		return d, r, err
	} else if err != nil {
		return d, r, err
	}
	d.Absent = l.state.ID == 0
	r = remains{state: l.state, whole: true, end: l.records.End()}
	if err := l.records.Check(ctx, l.records.End()); errors.Is(err, errs.ErrCorrupt) {
		d.Records = errs.Newf(ErrDamaged, "the commit log of namespace %s is damaged: %w", l.config.Namespace, err)
	} else if err != nil {
		return d, r, err
	}
	d.Archives, err = l.examineArchives(ctx)
	return d, r, err
}

// Mend makes the log one checkpoint of what can be read. It does nothing if that would lose more than Examine has said.
// A log that loses records gets a new id, so that a branch which they may have named is undecidable, and not aborted.
func (l *Log) Mend(ctx context.Context, files Files, needed bool, known Damage) error {
	return l.alone(ctx, func() error {
		d, r, err := l.examine(ctx, files, needed)
		if err != nil || d.Records == nil && len(d.Archives) == 0 || len(d.Archives) > len(known.Archives) ||
			d.Lossy && (!known.Lossy || d.From.Before(known.From)) {
			return err
		}
		if d.Lossy {
			r.ID, r.Pins = l.config.Env.Uint64()|1, pinState{}
		}
		if d.Lossy || len(d.Archives) > 0 {
			indexes, err := l.reindex(ctx)
			if err != nil {
				return err
			}
			r.Indexes = indexes
		}
		if d.Records == nil || !d.Unreadable && l.records.Stored() {
			return l.storeState(ctx)
		}
		encoded, err := json.Marshal(record{Checkpoint: r.state})
		if err != nil {
			return err
		}
		l.unload()
		l.session.Store(nil)
		return files.replace(ctx, l, &changelog.Batch{Base: r.end, Time: l.config.Env.Now(), Ops: []changelog.Op{changelog.Insert}, Rows: [][]byte{encoded}})
	})
}

// storeState writes a checkpoint, though no record may have followed the last.
func (l *Log) storeState(ctx context.Context) error {
	l.since.records++
	return l.rewrite(context.WithoutCancel(ctx), nil)
}

// Abandon drops a tablet's parts, and takes its table out of every pin, before a recovery replaces its changelog. It writes
// a checkpoint, so that no salvage brings the parts back. Their transactions still count as committed, since other tablets keep their shares.
func (l *Log) Abandon(ctx context.Context, t Tablet) error {
	return l.read(ctx, func() error {
		known := l.state.Tablets[t.key()]
		if pinned := l.unpinTable(t.UUID); !pinned && known == nil {
			return nil
		}
		if known != nil && known.Fence == 0 {
			delete(l.state.Tablets, t.key())
		} else if known != nil {
			known.Parts = nil
		}
		return l.storeState(ctx)
	})
}

// UnpinTable takes a table out of every pin.
func (l *Log) UnpinTable(ctx context.Context, uuid string) error {
	return l.read(ctx, func() error {
		if !l.unpinTable(uuid) {
			return nil
		}
		return l.storeState(ctx)
	})
}

// unpinTable reports whether any pin had it. One that is being taken fails.
func (l *Log) unpinTable(uuid string) bool {
	pinned := l.state.Pins.Runs[uuid] != nil
	l.forgotten++
	delete(l.state.Pins.Runs, uuid)
	return pinned
}
