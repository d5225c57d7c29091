package snapshot

import (
	"context"

	"github.com/tarn-db/tarn/internal/base/ids"
)

// publish records a snapshot as the readable one: in the store, then for other nodes, and then here.
func (l *Leases) publish(ctx context.Context, term Term, r *Readable) error {
	file, err := pointerFormat.EncodeJSON(pointer{r.ID, r.name, l.Epoch()})
	if err != nil {
		return err
	}
	if err := l.storage.Store.Put(ctx, l.storage.pointerKey(), file); err != nil {
		return err
	}
	if err := term.Announce(ctx, r.ID, r.name); err != nil {
		return err
	}
	l.moveTo(r)
	return nil
}

func (l *Leases) moveTo(published *Readable) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if published.manifest.Round > l.readable.manifest.Round {
		l.readable = published
	}
}

// PublishLast makes Tarn's last commit readable without asking any tablet, for when one cannot answer.
func (l *Leases) PublishLast(ctx context.Context, term Term) error {
	_, last, release, err := l.latest(ctx)
	if err != nil {
		return err
	}
	defer release()
	return l.publish(ctx, term, last)
}

// Remind announces the readable snapshot again, if the manifest that the registry names is older.
func (l *Leases) Remind(ctx context.Context, term Term, announced string) error {
	if r := l.Readable(); Later(r.name, announced) {
		return term.Announce(ctx, r.ID, r.name)
	}
	return nil
}

// Later reports whether a round manifest, by its name, is of a later round than another.
func Later(manifest, than string) bool { return roundIn(manifest) > roundIn(than) }

// Learn takes a published snapshot as the readable one, unless that is no older, and hears of an epoch.
func (l *Leases) Learn(ctx context.Context, id ids.SnapshotID, manifest string, epoch uint64) error {
	l.raiseEpoch(epoch)
	if !Later(manifest, l.Readable().name) {
		return nil
	}
	published, err := l.storage.load(ctx, pointer{Snapshot: id, Manifest: manifest})
	if err == nil {
		l.moveTo(published)
	}
	return err
}

// LearnLast takes Tarn's last commit as the readable snapshot, for when the registry may be behind.
func (l *Leases) LearnLast(ctx context.Context) error {
	head, err := l.storage.Lake.Head(ctx)
	if err != nil {
		return err
	}
	return l.Learn(ctx, head.Tarn.ID, head.Tarn.Properties[ManifestProperty], 0)
}

// Epoch returns the newest leader epoch that the table has seen. Each
// open takes the one after the last that published, and so does not go back.
func (l *Leases) Epoch() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epoch
}

func (l *Leases) raiseEpoch(epoch uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epoch = max(l.epoch, epoch)
}
