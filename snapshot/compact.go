package snapshot

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
)

// Rewrite is the step of a compaction after which its files wait for a round.
const Rewrite Step = "rewrite"

// ErrAbandoned means that another engine, an earlier compaction or a backfill rewrote files while a compaction ran.
var ErrAbandoned = errs.Newf(errs.ErrRetry, "the table's files were rewritten during the compaction, by another engine, by an earlier compaction or for a new default. Compact again")

// compaction is rewritten files that wait for a round. They hold the rows that
// were live in their inputs in the snapshot from, which stays leased.
type compaction struct {
	from    *Readable
	inputs  map[string]bool
	outputs []ownFile
	kind    compactionKind
	// outcome is jobWaiting until a round has committed or abandoned it.
	outcome atomic.Int32
}

type compactionKind int

const (
	merging compactionKind = iota
	// scrubbing needs a commit even with no file rewritten, since the snapshot holds traces of deleted rows.
	scrubbing
	// repairing replaces files that cannot be read.
	repairing
	// backfilling writes a new default into the files, and so voids any other compaction.
	backfilling
)

const (
	jobWaiting = iota
	jobCommitted
	jobAbandoned
)

// is reports false for a nil compaction.
func (job *compaction) is(kind compactionKind) bool { return job != nil && job.kind == kind }

// urgent reports whether no commit can be made without the compaction.
func (job *compaction) urgent() bool { return job.is(repairing) || job.is(backfilling) }

// Compactor rewrites data files beside the rounds, and hands the new files to a round to commit.
type Compactor struct {
	storage *Storage
	leases  *Leases
	// running lets one compaction run at a time.
	running mutex
	// waiting is the compaction whose files are written, or nil.
	waiting atomic.Pointer[compaction]
}

// ownFile is a data file and what a round manifest says of it.
type ownFile struct {
	lake.DataFile
	listed fileManifest
}

// Compact rewrites files beside any rounds, and then calls round, so that they join one.
func (c *Compactor) Compact(ctx context.Context, term Term, effort Effort, round func(context.Context) (api.TierResult, error)) (api.CompactResult, error) {
	unlock, err := c.running.lock(ctx)
	if err != nil {
		return api.CompactResult{}, err
	}
	defer unlock()
	// A commit that a crash has kept from becoming readable may have rewritten the same files.
	if head, err := c.storage.Lake.Head(ctx); err != nil {
		return api.CompactResult{}, err
	} else if c.BackfillDue() || unfinished(head, c.leases.Readable()) {
		if _, err := round(ctx); err != nil {
			return api.CompactResult{}, err
		}
	}
	// A gc that found no compaction has now either ended, or listed its files.
	from, release := c.leases.leaseAfterGC()
	defer release()
	settings, done := c.storage.Settings(), api.CompactResult{SnapshotID: int64(from.ID)}
	groups, err := c.groups(ctx, from, settings, effort)
	job := &compaction{from: from, inputs: map[string]bool{}, kind: merging}
	if effort == Repair {
		job.kind = repairing
	} else if effort == Full && (from.manifest.Emptied || c.storage.holdsExpiredTombstones(from, settings)) {
		job.kind = scrubbing
	}
	if err != nil || len(groups) == 0 && job.kind != scrubbing {
		return done, err
	}
	if job.outputs, err = c.storage.rewriteAll(ctx, term, from, settings, groups, effort); err != nil {
		return done, err
	}
	for _, input := range slices.Concat(groups...) {
		job.inputs[input.Path] = true
		done.InputBytes += input.Bytes
	}
	done.InputFiles, done.OutputFiles = len(job.inputs), len(job.outputs)
	for _, output := range job.outputs {
		done.OutputBytes += output.Bytes
	}
	c.waiting.Store(job)
	defer c.waiting.Store(nil)
	if err := c.storage.after(Rewrite); err != nil {
		return api.CompactResult{}, err
	}
	joined, err := round(ctx)
	switch outcome := job.outcome.Load(); {
	case err != nil:
		return api.CompactResult{}, err
	case outcome == jobAbandoned:
		return api.CompactResult{}, ErrAbandoned
	case outcome == jobWaiting:
		return api.CompactResult{SnapshotID: joined.SnapshotID}, nil
	}
	done.SnapshotID = joined.SnapshotID
	return done, nil
}

// Scrub has round commit a snapshot, if the readable one holds traces of what it removed,
// so that those can expire. It returns the snapshot that is then readable.
func (c *Compactor) Scrub(ctx context.Context, round func(context.Context) (api.TierResult, error)) (ids.SnapshotID, error) {
	unlock, err := c.running.lock(ctx)
	if err != nil {
		return ids.NoSnapshot, err
	}
	defer unlock()
	from, release := c.leases.Lease()
	defer release()
	if !from.manifest.Emptied {
		return from.ID, nil
	}
	c.waiting.Store(&compaction{from: from, kind: scrubbing})
	defer c.waiting.Store(nil)
	joined, err := round(ctx)
	return ids.SnapshotID(joined.SnapshotID), err
}

// BackfillDue reports whether the next round must write a default into the readable snapshot's files.
func (c *Compactor) BackfillDue() bool {
	return c.storage.Settings().needsBackfill(c.leases.Readable().oldestSchema)
}

// Running reports whether a compaction is under way.
func (c *Compactor) Running() bool { return len(c.running) > 0 }

// Due reports whether a compaction that nobody asked for would find work.
func (c *Compactor) Due(ctx context.Context, effort Effort) (bool, error) {
	from, release := c.leases.Lease()
	defer release()
	groups, err := c.groups(ctx, from, c.storage.Settings(), effort)
	return len(groups) > 0, err
}

func (c *Compactor) groups(ctx context.Context, from *Readable, settings Settings, effort Effort) ([][]candidate, error) {
	files, err := c.storage.filesOf(ctx, from, settings.Codec.Schema)
	if err != nil {
		return nil, err
	}
	var candidates []candidate
	for _, file := range files {
		if effort == Repair {
			if err := c.storage.checkFile(ctx, file, settings.Codec); err == nil {
				continue
			} else if !errors.Is(err, errs.ErrCorrupt) {
				return nil, err
			}
		}
		listed := from.files[file.Path]
		candidates = append(candidates, candidate{file, listed.Run != 0 && listed.Schema == settings.Codec.Schema.ID, listed.Run})
	}
	if effort == Repair {
		return partitionsOf(candidates), nil
	}
	return pick(candidates, settings.Compaction, effort), nil
}

// joinable returns the waiting compaction if it can join a round that starts at from, or else nil.
// adopts says whether that round takes in files of another engine's.
func (c *Compactor) joinable(from *Readable, adopts bool) *compaction {
	switch job := c.waiting.Load(); {
	case job == nil || job.outcome.Load() != jobWaiting:
	// A commit whose answer was lost has brought it in.
	case slices.ContainsFunc(job.outputs, func(f ownFile) bool { return from.files[f.Path].ID == f.listed.ID }):
		job.outcome.Store(jobCommitted)
	// Its rows may now be live in other files than its inputs.
	case adopts || job.from.manifest.Adoptions != from.manifest.Adoptions:
		job.outcome.Store(jobAbandoned)
	default:
		return job
	}
	return nil
}

// wouldDouble reports whether a compaction has rows that are live in other files than its inputs. That happens if
// the commit of an earlier one, which had seemed to fail, has landed since. An input that has merely lost all its rows is harmless.
func (r *round) wouldDouble(ctx context.Context, job *compaction) (bool, error) {
	files, err := r.filesOf(ctx, r.from, r.settings.Codec.Schema)
	if err != nil {
		return false, err
	}
	var extraRows int64
	missing := len(job.inputs)
	for _, file := range files {
		if job.inputs[file.Path] {
			missing, extraRows = missing-1, extraRows-(file.Rows-file.Deletes.Rows)
		}
	}
	if missing == 0 {
		return false, nil
	}
	dead, err := r.deadSince(ctx, job.from, r.from.cuts(), job.outputs)
	for _, file := range job.outputs {
		extraRows += file.Rows
	}
	return extraRows > dv.LakeDV(dead).Count(), err
}

// joinCompaction adds the outputs, without the rows that were retracted since they were read.
func (r *round) joinCompaction(ctx context.Context) error {
	if r.job == nil {
		return nil
	}
	dead, err := r.deadSince(ctx, r.job.from, r.cuts, r.job.outputs)
	if err != nil {
		return err
	}
	for _, file := range r.job.outputs {
		masked := dead[file.listed.ID]
		if masked != nil && int64(masked.GetCardinality()) == file.Rows {
			continue
		} else if masked != nil {
			r.commit.Deletes[file.Path], file.listed.Masked = masked, int64(masked.GetCardinality())
		}
		r.add(file)
		// A compaction reports its own files.
		if r.job.is(backfilling) {
			r.result.AddedFiles++
			r.result.AddedRows += file.Rows
		}
	}
	return nil
}

// deadSince locates, in files that the index lacks, what was retracted from a snapshot to some cuts.
func (r *round) deadSince(ctx context.Context, since *Readable, cuts []dv.Masks, files []ownFile) (map[ids.FileID]*roaring.Bitmap, error) {
	byBucket := map[int][]ids.FileID{}
	for _, file := range files {
		byBucket[file.Bucket] = append(byBucket[file.Bucket], file.listed.ID)
	}
	dead := map[ids.FileID]*roaring.Bitmap{}
	for bucket := range cuts {
		if len(byBucket[bucket]) == 0 {
			continue
		}
		masks, err := r.term.Tablet(bucket).MasksFromSSTs(ctx, since.Bases[bucket].Tiered, cuts[bucket].End, byBucket[bucket])
		if err != nil {
			return nil, err
		}
		maps.Copy(dead, masks.Lake)
	}
	return dead, nil
}
