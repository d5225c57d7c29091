package table

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
	"github.com/tarn-db/tarn/tablet/kv"
)

// Tablets is a table's tablets, wherever they lie.
type Tablets interface {
	// Tablet does no I/O. A caller that acts as the leader gives its epoch, and is refused once there is a later one.
	Tablet(bucket int, epoch uint64) Tablet
	// AtOnce is how many tablets are worth calling at once.
	AtOnce() int
	// WriteCuts is as in snapshot.Term.
	WriteCuts(ctx context.Context, epoch uint64, cuts []dv.Masks, settings snapshot.Settings) ([]snapshot.WrittenFile, error)
	// Advance takes a tablet of this process through the step Prepare or Switch, for the leader of an epoch.
	Advance(ctx context.Context, step snapshot.Step, bucket int, id ids.SnapshotID, epoch uint64) error
	// Close is called once no call is running.
	Close() error
}

// Tablet is one bucket. Its reads have every acknowledged write (R16). Methods that tablet.Tablet also has are described there.
type Tablet interface {
	snapshot.Tablet
	Write(ctx context.Context, w Write) (api.WriteResult, error)
	LastWrite(ctx context.Context, writer string) (WriterState, error)
	Stage(ctx context.Context, step Step) (tablet.Staged, error)
	Finish(ctx context.Context, attempt, branch uint64, outcome tablet.Outcome) error
	Seal(ctx context.Context) error

	Hold(ctx context.Context, reader uint64, term time.Duration) (tablet.Held, error)
	Release(ctx context.Context, reader uint64, held tablet.Held) (unchanged bool, err error)
	// Owned reports whether the owner with this fence was still the tablet's when it was called.
	Owned(ctx context.Context, fence uint64) (bool, error)

	// Get returns the row that has a probe's key, or nil. It fails with ErrAltered unless the codec is the newest.
	Get(ctx context.Context, codec *row.Codec, probe []byte) ([]byte, error)
	Lookup(ctx context.Context, asked Lookup) (Found, error)
	// Prefix fails with ErrAltered unless the schema is the newest.
	Prefix(ctx context.Context, schemaID int, prefix []byte, at ids.Offset) (Cursor, error)
	Trace(ctx context.Context, key []byte) (Traced, error)
	// End returns the offset after the last acknowledged write.
	End(ctx context.Context) (ids.Offset, error)
	Await(ctx context.Context, offset ids.Offset) error
	Spans(ctx context.Context, from, to ids.Offset) ([]tablet.Span, error)

	// Status makes no request of a store, so that an idle table can be asked often. Only withIndex waits for readers.
	Status(ctx context.Context, tiered ids.Offset, withIndex bool) (TabletState, error)
	ListFiles(ctx context.Context, erasing bool) (TabletFiles, error)
	Roll(ctx context.Context) error
	ExpireLog(ctx context.Context, expiry LogExpiry) (removed bool, err error)
	// Checkpoint with an interval saves one only if that has passed, and enough has changed.
	Checkpoint(ctx context.Context, interval time.Duration) (api.CheckpointResult, error)
	Examine(ctx context.Context, exam Exam) (Examination, error)
	RestoreSST(ctx context.Context, file ids.FileID, rows int64) error
}

var (
	// ErrUnreached marks a call that has not begun, since its tablet or the table's leader is elsewhere, or is moving.
	ErrUnreached = errs.Newf(errs.ErrRetry, "the call has not begun")
	// ErrAltered marks a call whose schema is no longer the newest.
	ErrAltered = errs.Newf(errs.ErrRetry, "the table was altered meanwhile. Try again")
	// ErrLogDamaged marks why a tablet does not open, if the changelog that the lake lacks cannot be read.
	ErrLogDamaged = errors.New("the changelog is damaged")
)

// WriterState has a writer's last batch, which is zeros if it has none, and the tablet's end.
type WriterState struct {
	kv.LastWrite
	Visible ids.Offset
}

// Lookup asks for some keys: at an offset that has been visible or tablet.Now, or else as an attempt has left them so far.
type Lookup struct {
	Keys       [][]byte
	Tombstones bool
	At         ids.Offset
	Attempt    uint64
}

// Found is what some keys hold, in the tablet's newest schema.
type Found struct {
	tablet.Found
	Schema int
}

// Cursor has rows in key order. Each can be called once.
type Cursor struct {
	Each  func(ctx context.Context, visit func(rows [][]byte) error) error
	Close func()
}

// Traced is a tablet's part of an api.KeyTrace.
type Traced struct {
	Row       *api.StoredRow
	Tombstone time.Time
}

// TabletState is a tablet's status, and its share of the table's.
type TabletState struct {
	api.TabletStatus `wire:"status"`
	IndexEntries     int64
}

// TabletFiles has what the methods Floor, StateBytes and Segments of tablet.Tablet return.
type TabletFiles struct {
	Floor, Read         ids.Offset
	TreeBytes, RowBytes int64
	Segments            []changelog.Segment
}

// LogExpiry is what a gc asks of a tablet's changelog.
type LogExpiry struct {
	// Last, if set, is the last of the files to remove. The KV, and then the checkpoint, stop using them first.
	Last *changelog.Segment
	// Erasing makes those two anew in any case, since they may hold dropped columns and expired tombstones.
	Erasing bool
	// RollBefore ends the newest file if it began no later. A file expires as a whole, so one that grows slowly must be ended by time.
	RollBefore time.Time
}

// Find returns what the key of each probe holds, in codec's newest schema, which need not be stored yet.
func Find(ctx context.Context, target Tablet, codec *row.Codec, probes [][]byte, how Lookup) (tablet.Found, error) {
	keys, arena := make([][]byte, len(probes)), make([]byte, 0, 16*len(probes))
	for i, probe := range probes {
		start := len(arena)
		arena = codec.AppendKey(arena, probe)
		keys[i] = arena[start:]
	}
	how.Keys = keys
	found, err := target.Lookup(ctx, how)
	if err != nil || found.Schema == codec.Schema.ID {
		return found.Found, err
	} else if found.Schema > codec.Schema.ID {
		found.Release()
		return tablet.Found{}, ErrAltered
	}
	for i, r := range found.Rows {
		if r != nil {
			found.Rows[i] = codec.Upgrade(r)
		}
	}
	for i, r := range found.Tombstones {
		found.Tombstones[i] = codec.Upgrade(r)
	}
	return found.Found, nil
}

// Exam tells a tablet what is known of a snapshot, for it to check itself against.
type Exam struct {
	Snapshot    ids.SnapshotID
	LakeDamaged bool
	DamagedSSTs []ids.FileID
}

// Examination is what an open tablet finds of itself.
type Examination struct {
	Findings Findings
	// These are set if those are damaged.
	KV, Index, LogDamaged bool
	// OnlyKV is set if the lake and the changelog are both damaged, and the KV is whole.
	OnlyKV bool
	// Differs is set if the KV and the lake both read well, and disagree.
	Differs bool
	// Restorable is set if the index has every damaged SST.
	Restorable bool
	Visible    ids.Offset
}

// Findings lists what is wrong with a table, each thing once.
type Findings []api.Finding

// Note adds err if it is damage, and returns any other.
func (f *Findings) Note(part string, err error) (damaged bool, _ error) {
	if !errors.Is(err, errs.ErrCorrupt) && !errors.Is(err, errs.ErrStopped) {
		return false, err
	}
	f.Add(part, err.Error())
	return true, nil
}

// Add leaves out a text that is listed already.
func (f *Findings) Add(part, text string) {
	if !slices.ContainsFunc(*f, func(known api.Finding) bool { return known.Text == text }) {
		*f = append(*f, api.Finding{Part: part, Text: text})
	}
}
