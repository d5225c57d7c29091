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

var tombstonesFormat = checksummed.Format{Kind: "tombstones", Version: 1}

const (
	tombstonesDir = "tombstones"
	// mostTombstoneBytes bounds one file of tombstone records.
	mostTombstoneBytes   = 16 << 20
	tombstoneHeaderBytes = 9
)

type tombstoneFile struct {
	Name   string    `json:"name"`
	Bytes  int       `json:"bytes"`
	Oldest time.Time `json:"oldest"`
	Newest time.Time `json:"newest"`
}

func (s *Storage) tombstonesKey(name string) string {
	return path.Join(s.Dir, tombstonesDir, path.Base(name))
}

func (s *Storage) expired(deleted time.Time, settings Settings) bool {
	return s.Env.Now().Sub(deleted) >= settings.TombstoneRetention
}

// readTombstones visits the tombstone records that have not expired, in order.
func (s *Storage) readTombstones(ctx context.Context, files []tombstoneFile, settings Settings, visit func(tablet.TombstoneRecord) error) error {
	for _, file := range files {
		key := s.tombstonesKey(file.Name)
		payload, err := tombstonesFormat.Read(ctx, s.Store, key)
		if errors.Is(err, fs.ErrNotExist) {
			return errs.Corruptf("the file of tombstones %s is missing", s.Store.Location(key))
		} else if err != nil {
			return err
		}
		parsed, err := ParseTombstones(payload)
		if err != nil {
			return errs.Corruptf("%s is damaged: %w", s.Store.Location(key), err)
		}
		for _, b := range parsed {
			if s.expired(b.Time, settings) {
				continue
			}
			if err := visit(b); err != nil {
				return err
			}
		}
	}
	return nil
}

// ParseTombstones returns every record in the payload of a file of tombstones, expired or not.
func ParseTombstones(payload []byte) ([]tablet.TombstoneRecord, error) {
	records, ok := row.SplitPrefixed(nil, payload)
	if !ok || slices.ContainsFunc(records, func(r []byte) bool { return len(r) <= tombstoneHeaderBytes }) {
		return nil, errors.New("a tombstone does not parse")
	}
	parsed := make([]tablet.TombstoneRecord, len(records))
	for i, r := range records {
		parsed[i] = tablet.TombstoneRecord{Revived: r[0] != 0, Time: time.UnixMicro(int64(binary.LittleEndian.Uint64(r[1:]))), Row: r[tombstoneHeaderBytes:]}
	}
	return parsed, nil
}

// tombstoneWriter writes the files that hold one tablet's tombstones at a round's cut.
type tombstoneWriter struct {
	*round
	files   []tombstoneFile
	filling tombstoneFile
	payload []byte
}

// writeWriterState works out one tablet's writers and tombstones at the cut, for the round manifest.
func (r *round) writeWriterState(ctx context.Context, bucket int) (err error) {
	before, after := r.from.manifest.Tablets[bucket], &r.next.Tablets[bucket]
	w := &tombstoneWriter{round: r}
	for _, file := range before.Tombstones {
		if !r.expired(file.Newest, r.settings) {
			w.files = append(w.files, file)
		}
	}
	after.Writers = map[string]kv.LastWrite{}
	maps.Copy(after.Writers, before.Writers)
	note := func(b *changelog.Batch) error {
		if b.Writer != "" {
			after.Writers[b.Writer] = kv.LastWriteOf(b)
		}
		if b.Emptied {
			*w = tombstoneWriter{round: r}
		}
		for i, deleted := range slices.Concat(b.Revived, b.Tombstones) {
			if err := w.add(ctx, tablet.TombstoneRecord{Row: deleted, Time: b.Time, Revived: i < len(b.Revived)}); err != nil {
				return err
			}
		}
		return nil
	}
	if cut := r.cuts[bucket]; cut.Start < cut.End {
		err = r.term.Tablet(bucket).BatchHeaders(ctx, cut.Start, cut.End, note)
	}
	if err == nil {
		err = w.flush(ctx)
	}
	if err == nil {
		err = w.merge(ctx)
	}
	forgotten := map[string]kv.LastWrite{}
	for writer, last := range after.Writers {
		if r.settings.Forgets(writer, last) {
			forgotten[writer] = last
			delete(after.Writers, writer)
		}
	}
	r.forgotten = append(r.forgotten, forgotten)
	after.Tombstones = w.files
	return err
}

func (w *tombstoneWriter) add(ctx context.Context, b tablet.TombstoneRecord) error {
	if w.expired(b.Time, w.settings) {
		return nil
	}
	if len(w.payload) == 0 || b.Time.Before(w.filling.Oldest) {
		w.filling.Oldest = b.Time.UTC()
	}
	if b.Time.After(w.filling.Newest) {
		w.filling.Newest = b.Time.UTC()
	}
	var revived byte
	if b.Revived {
		revived = 1
	}
	w.payload = append(binary.AppendUvarint(w.payload, uint64(tombstoneHeaderBytes+len(b.Row))), revived)
	w.payload = append(binary.LittleEndian.AppendUint64(w.payload, uint64(b.Time.UnixMicro())), b.Row...)
	if len(w.payload) < mostTombstoneBytes {
		return nil
	}
	return w.flush(ctx)
}

func (w *tombstoneWriter) flush(ctx context.Context) error {
	if len(w.payload) == 0 {
		return nil
	}
	w.filling.Name, w.filling.Bytes = fmt.Sprintf("%016x", w.Env.Uint64()), len(w.payload)
	err := w.Store.Put(ctx, w.tombstonesKey(w.filling.Name), tombstonesFormat.Encode(w.payload))
	w.files, w.filling, w.payload = append(w.files, w.filling), tombstoneFile{}, w.payload[:0]
	return err
}

// merge joins the newest files while each is no larger than those after it, so a
// tombstone is copied few times. A full compaction joins all, to drop what has expired.
func (w *tombstoneWriter) merge(ctx context.Context) error {
	first, size := len(w.files), 0
	for first > 0 && (size == 0 || w.files[first-1].Bytes <= size && size < mostTombstoneBytes/2) {
		first--
		size += w.files[first].Bytes
	}
	if w.job.is(scrubbing) {
		first = 0
	} else if len(w.files)-first < 2 {
		return nil
	}
	old := slices.Clone(w.files[first:])
	w.files = w.files[:first]
	if err := w.readTombstones(ctx, old, w.settings, func(b tablet.TombstoneRecord) error { return w.add(ctx, b) }); err != nil {
		return err
	}
	return w.flush(ctx)
}

// holdsExpiredTombstones reports whether a round could drop some.
func (s *Storage) holdsExpiredTombstones(snapshot *Readable, settings Settings) bool {
	return slices.ContainsFunc(snapshot.manifest.Tablets, func(t tabletManifest) bool {
		return slices.ContainsFunc(t.Tombstones, func(file tombstoneFile) bool { return s.expired(file.Oldest, settings) })
	})
}
