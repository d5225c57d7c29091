package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/rowpos"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/kv"
)

// The properties of a snapshot that Tarn commits.
const (
	// ManifestProperty names the round's manifest. Only Tarn's commits have it.
	ManifestProperty = "tarn.manifest"
	// OffsetsProperty lists each tablet's offset, for people and other tools.
	OffsetsProperty = "tarn.offsets"
)

var (
	manifestFormat = checksummed.Format{Kind: "round", Version: 1}
	pointerFormat  = checksummed.Format{Kind: "readable", Version: 1}
)

// manifest is what Tarn knows about a snapshot beyond what the lake format does.
type manifest struct {
	Round uint64 `json:"round"`
	// Adoptions counts the rounds that moved rows other than by a compaction: for another engine, a backfill or a recovery.
	Adoptions uint64 `json:"adoptions,omitempty"`
	// Emptied means that the lake's record of this round may hold traces of deleted rows: a partition's name, a bound or a retraction.
	Emptied bool `json:"emptied,omitempty"`
	// Origin is set by a recovery that gave every row a new RowId. The changelog starts again at this round's offsets.
	Origin  bool             `json:"origin,omitempty"`
	Tablets []tabletManifest `json:"tablets"`
}

type tabletManifest struct {
	Tiered     ids.Offset              `json:"tiered"`
	Files      []fileManifest          `json:"files"`
	Writers    map[string]kv.LastWrite `json:"writers,omitempty"`
	Tombstones []tombstoneFile         `json:"tombstones,omitempty"`
}

type fileManifest struct {
	ID   ids.FileID `json:"id"`
	Path string     `json:"path"`
	Rows int64      `json:"rows"`
	// Masked counts the rows of its deletion vector, as a check on the lake's own manifests.
	Masked int64 `json:"masked,omitempty"`
	// Schema is the one that it was written under. Files of one Run do not overlap.
	// An adopted file has no Run, and its Schema is one whose defaults it holds.
	Schema int        `json:"schema,omitempty"`
	Run    ids.FileID `json:"run,omitempty"`
}

// pointer names the readable snapshot.
type pointer struct {
	Snapshot ids.SnapshotID `json:"snapshot"`
	Manifest string         `json:"manifest"`
	// Epoch is that of the leader that published it.
	Epoch uint64 `json:"epoch"`
}

// Readable is a snapshot that union reads can start from. It is never changed.
type Readable struct {
	ID ids.SnapshotID
	// Bases has each bucket's share.
	Bases []tablet.Base
	// Lost is why its round manifest cannot be read, in a recovery. Only its offsets are then known.
	Lost     error
	manifest manifest
	name     string
	epoch    uint64
	files    map[string]bucketFile
	// oldestSchema is the least that any file was written under. With no file it is above all.
	oldestSchema int
}

type bucketFile struct {
	fileManifest
	bucket int
}

func newReadable(p pointer, m manifest) *Readable {
	r := &Readable{ID: p.Snapshot, name: p.Manifest, epoch: p.Epoch, manifest: m, files: map[string]bucketFile{}, oldestSchema: math.MaxInt}
	for bucket, t := range m.Tablets {
		base := tablet.Base{Round: m.Round, Tiered: t.Tiered}
		for _, file := range t.Files {
			base.Files = append(base.Files, file.ID)
			r.files[file.Path] = bucketFile{file, bucket}
			r.oldestSchema = min(r.oldestSchema, file.Schema)
		}
		r.Bases = append(r.Bases, base)
	}
	return r
}

// File returns the id and the bucket of the snapshot's data file at path.
func (r *Readable) File(path string) (id ids.FileID, bucket int, found bool) {
	file, found := r.files[path]
	return file.ID, file.bucket, found
}

const roundsDir = "rounds"

func (s *Storage) pointerKey() string { return path.Join(s.Dir, "readable") }

func (s *Storage) manifestKey(name string) string {
	return path.Join(s.Dir, roundsDir, path.Base(name))
}

func (s *Storage) writeManifest(ctx context.Context, m manifest) (name string, err error) {
	name = fmt.Sprintf("%010d-%016x", m.Round, s.Env.Uint64())
	return name, manifestFormat.WriteJSON(ctx, s.Store, s.manifestKey(name), m)
}

// unfinished reports whether Tarn's last commit is later than a readable snapshot.
func unfinished(head lake.Head, readable *Readable) bool {
	return roundOf(head.Tarn) > readable.manifest.Round
}

// roundOf returns 0 for a snapshot that is not Tarn's.
func roundOf(s lake.Snapshot) uint64 { return roundIn(s.Properties[ManifestProperty]) }

func roundIn(manifestName string) (round uint64) {
	_, _ = fmt.Sscanf(manifestName, "%d-", &round)
	return round
}

func (s *Storage) loadCommitted(ctx context.Context, snap lake.Snapshot) (*Readable, error) {
	return s.load(ctx, pointer{Snapshot: snap.ID, Manifest: snap.Properties[ManifestProperty]})
}

func (s *Storage) load(ctx context.Context, p pointer) (*Readable, error) {
	if p.Manifest == "" || path.Base(p.Manifest) != p.Manifest {
		return nil, errs.Stoppedf("snapshot %d was not committed by Tarn", p.Snapshot)
	}
	key := s.manifestKey(p.Manifest)
	var m manifest
	if err := manifestFormat.ReadJSON(ctx, s.Store, key, &m); errors.Is(err, fs.ErrNotExist) {
		return nil, errs.Corruptf("the round manifest %s is missing", s.Store.Location(key))
	} else if err != nil {
		return nil, err
	}
	if len(m.Tablets) != s.Layout.Buckets {
		return nil, errs.Corruptf("the round manifest %s belongs to another table", s.Store.Location(key))
	}
	return newReadable(p, m), nil
}

// loadPublished returns the readable snapshot, or the empty table if there is none.
func (s *Storage) loadPublished(ctx context.Context) (*Readable, error) {
	var p pointer
	if err := pointerFormat.ReadJSON(ctx, s.Store, s.pointerKey(), &p); errors.Is(err, fs.ErrNotExist) {
		// The record is made before the first commit.
		if head, err := s.Lake.Head(ctx); err == nil && head.Tarn.ID != ids.NoSnapshot {
			return nil, errs.Corruptf("%s is missing", s.Store.Location(s.pointerKey()))
		} else if errs.Ignore(err, errs.ErrCorrupt) != nil {
			return nil, err
		}
	} else if err != nil {
		return nil, err
	}
	if p.Snapshot == ids.NoSnapshot {
		return s.empty(), nil
	}
	return s.load(ctx, p)
}

func (s *Storage) empty() *Readable {
	return newReadable(pointer{}, manifest{Tablets: make([]tabletManifest, s.Layout.Buckets)})
}

// SSTs returns where the table's RowPos SSTs lie.
func (s *Storage) SSTs() rowpos.Store {
	return rowpos.Store{Store: s.Store, Dir: path.Join(s.Dir, "rowpos")}
}

// publish records a snapshot as the readable one: in the store, then for other nodes, and then here.
func (l *Leases) publish(ctx context.Context, term Term, r *Readable) error {
	if err := pointerFormat.WriteJSON(ctx, l.storage.Store, l.storage.pointerKey(), pointer{r.ID, r.name, l.Epoch()}); err != nil {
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
