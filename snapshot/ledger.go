package snapshot

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

// A round manifest holds what a KV has beyond rows, so that the changelog below
// it can go: each writer's last batch, and a list of files that together replay
// to the tombstones.

var burialsFormat = checksummed.Format{Kind: "tombstones", Version: 1}

const (
	burialsDir = "tombstones"
	// mostBurialBytes bounds one file of them.
	mostBurialBytes = 16 << 20
	burialLeadBytes = 9
)

type burialFile struct {
	Name   string    `json:"name"`
	Bytes  int       `json:"bytes"`
	Oldest time.Time `json:"oldest"`
	Newest time.Time `json:"newest"`
}

func (c *Coordinator) burialsKey(name string) string {
	return path.Join(c.Dir, burialsDir, path.Base(name))
}

func (c *Coordinator) expired(buried time.Time, settings Settings) bool {
	return c.Env.Now().Sub(buried) >= settings.TombstoneRetention
}

// readBurials visits those that have not expired, in order.
func (c *Coordinator) readBurials(ctx context.Context, files []burialFile, settings Settings, visit func(tablet.Burial) error) error {
	for _, file := range files {
		key := c.burialsKey(file.Name)
		payload, err := burialsFormat.Read(ctx, c.Store, key)
		if errors.Is(err, fs.ErrNotExist) {
			return errs.Corruptf("the file of tombstones %s is missing", c.Store.Location(key))
		} else if err != nil {
			return err
		}
		burials, err := ParseBurials(payload)
		if err != nil {
			return errs.Corruptf("%s is damaged: %w", c.Store.Location(key), err)
		}
		for _, b := range burials {
			if c.expired(b.Time, settings) {
				continue
			}
			if err := visit(b); err != nil {
				return err
			}
		}
	}
	return nil
}

// ParseBurials returns every record in the payload of a file of tombstones, expired or not.
func ParseBurials(payload []byte) ([]tablet.Burial, error) {
	records, ok := row.SplitPrefixed(nil, payload)
	if !ok || slices.ContainsFunc(records, func(r []byte) bool { return len(r) <= burialLeadBytes }) {
		return nil, errors.New("a tombstone does not parse")
	}
	burials := make([]tablet.Burial, len(records))
	for i, r := range records {
		burials[i] = tablet.Burial{Revived: r[0] != 0, Time: time.UnixMicro(int64(binary.LittleEndian.Uint64(r[1:]))), Row: r[burialLeadBytes:]}
	}
	return burials, nil
}

// ledger works out one tablet's writers and tombstones at a round's cut.
type ledger struct {
	*round
	files   []burialFile
	filling burialFile
	payload []byte
}

func (r *round) writeLedger(ctx context.Context, bucket int) error {
	before, after := r.from.manifest.Tablets[bucket], &r.next.Tablets[bucket]
	l := &ledger{round: r}
	for _, file := range before.Tombstones {
		if !r.expired(file.Newest, r.settings) {
			l.files = append(l.files, file)
		}
	}
	after.Writers = map[string]kv.LastWrite{}
	maps.Copy(after.Writers, before.Writers)
	err := r.Tablet(bucket).Notes(ctx, r.cuts[bucket].Start, r.cuts[bucket].End, func(b *changelog.Batch) error {
		if b.Writer != "" {
			after.Writers[b.Writer] = kv.LastWriteOf(b)
		}
		if b.Emptied {
			*l = ledger{round: r}
		}
		for i, buried := range slices.Concat(b.Revived, b.Tombstones) {
			if err := l.add(ctx, tablet.Burial{Row: buried, Time: b.Time, Revived: i < len(b.Revived)}); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		err = l.flush(ctx)
	}
	if err == nil {
		err = l.merge(ctx)
	}
	forgotten := map[string]kv.LastWrite{}
	for writer, last := range after.Writers {
		if r.settings.Forgets(writer, last) {
			forgotten[writer] = last
			delete(after.Writers, writer)
		}
	}
	r.forgotten = append(r.forgotten, forgotten)
	after.Tombstones = l.files
	return err
}

func (l *ledger) add(ctx context.Context, b tablet.Burial) error {
	if l.expired(b.Time, l.settings) {
		return nil
	}
	if len(l.payload) == 0 || b.Time.Before(l.filling.Oldest) {
		l.filling.Oldest = b.Time.UTC()
	}
	if b.Time.After(l.filling.Newest) {
		l.filling.Newest = b.Time.UTC()
	}
	var revived byte
	if b.Revived {
		revived = 1
	}
	l.payload = append(binary.AppendUvarint(l.payload, uint64(burialLeadBytes+len(b.Row))), revived)
	if l.payload = append(binary.LittleEndian.AppendUint64(l.payload, uint64(b.Time.UnixMicro())), b.Row...); len(l.payload) < mostBurialBytes {
		return nil
	}
	return l.flush(ctx)
}

func (l *ledger) flush(ctx context.Context) error {
	if len(l.payload) == 0 {
		return nil
	}
	l.filling.Name, l.filling.Bytes = fmt.Sprintf("%016x", l.Env.Uint64()), len(l.payload)
	err := l.Store.Put(ctx, l.burialsKey(l.filling.Name), burialsFormat.Encode(l.payload))
	l.files, l.filling, l.payload = append(l.files, l.filling), burialFile{}, l.payload[:0]
	return err
}

// merge joins the newest files while each is no larger than those after it, so a
// tombstone is copied few times. A full compaction joins all, to drop what has expired.
func (l *ledger) merge(ctx context.Context) error {
	first, size := len(l.files), 0
	for first > 0 && (size == 0 || l.files[first-1].Bytes <= size && size < mostBurialBytes/2) {
		first--
		size += l.files[first].Bytes
	}
	if l.job != nil && l.job.scrubs {
		first = 0
	} else if len(l.files)-first < 2 {
		return nil
	}
	old := slices.Clone(l.files[first:])
	l.files = l.files[:first]
	if err := l.readBurials(ctx, old, l.settings, func(b tablet.Burial) error { return l.add(ctx, b) }); err != nil {
		return err
	}
	return l.flush(ctx)
}

// holdsExpiredTombstones reports whether a round could drop some.
func (c *Coordinator) holdsExpiredTombstones(snapshot *Readable, settings Settings) bool {
	return slices.ContainsFunc(snapshot.manifest.Tablets, func(t tabletManifest) bool {
		return slices.ContainsFunc(t.Tombstones, func(file burialFile) bool { return c.expired(file.Oldest, settings) })
	})
}
