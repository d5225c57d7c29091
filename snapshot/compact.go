package snapshot

import (
	"context"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
)

// Rewrite is the step of a compaction after which its files wait for a round.
const Rewrite Step = "rewrite"

// Compacted says what a compaction did. Snapshot is readable when it returns.
type Compacted struct {
	Snapshot                ids.SnapshotID
	InputFiles, OutputFiles int
	InputBytes, OutputBytes int64
}

// ErrAbandoned means that another engine, or a backfill, rewrote files while a compaction ran.
var ErrAbandoned = errs.Newf(errs.ErrRetry, "the table's files were rewritten during the compaction, by another engine or for a new default. Compact again")

// compaction is rewritten files that wait for a round. They hold the rows that
// were live in their inputs in the snapshot from, which stays leased.
type compaction struct {
	from    *Readable
	inputs  map[string]bool
	outputs []ownFile
	// scrubs asks for a commit even with no file rewritten, since the snapshot holds traces of deleted rows.
	scrubs bool
	// urgent means that no commit can be made without it. backfills means that it voids any other.
	urgent, backfills bool
	// settled, guarded by the coordinator's mu, is set once a round has committed or abandoned it.
	settled, abandoned bool
}

// ownFile is a data file and what a round manifest says of it.
type ownFile struct {
	lake.DataFile
	listed fileManifest
}

// Compact rewrites files beside any rounds, and then calls round, so that they join one.
func (c *Coordinator) Compact(ctx context.Context, effort Effort, round func(context.Context) (Result, error)) (Compacted, error) {
	leave, err := c.compacting.take(ctx)
	if err != nil {
		return Compacted{}, err
	}
	defer leave()
	if c.BackfillDue() {
		if _, err := round(ctx); err != nil {
			return Compacted{}, err
		}
	}
	// A gc that found no compaction has now either ended, or listed its files.
	c.expiring.RLock()
	from, release := c.Lease()
	c.expiring.RUnlock()
	defer release()
	settings, done := c.Settings(), Compacted{Snapshot: from.ID}
	groups, err := c.groups(ctx, from, settings, effort)
	job := &compaction{from: from, inputs: map[string]bool{}, urgent: effort == Repair}
	job.scrubs = effort == Full && (from.manifest.Emptied || c.holdsExpiredTombstones(from, settings))
	if err != nil || len(groups) == 0 && !job.scrubs {
		return done, err
	}
	if job.outputs, err = c.rewriteAll(ctx, from, settings, groups, effort); err != nil {
		return done, err
	}
	for _, input := range slices.Concat(groups...) {
		job.inputs[input.Path], done.InputFiles, done.InputBytes = true, done.InputFiles+1, done.InputBytes+input.Bytes
	}
	for _, output := range job.outputs {
		done.OutputFiles, done.OutputBytes = done.OutputFiles+1, done.OutputBytes+output.Bytes
	}
	c.offer(job)
	defer c.offer(nil)
	if err := c.after(Rewrite); err != nil {
		return Compacted{}, err
	}
	joined, err := round(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch done.Snapshot = joined.Snapshot; {
	case err != nil:
		return Compacted{}, err
	case job.abandoned:
		return Compacted{}, ErrAbandoned
	case !job.settled:
		return Compacted{Snapshot: joined.Snapshot}, nil
	}
	return done, nil
}

func (c *Coordinator) offer(job *compaction) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = job
}

// Compacting reports whether a compaction is under way.
func (c *Coordinator) Compacting() bool { return len(c.compacting) > 0 }

// CompactionDue reports whether a compaction that nobody asked for would find work.
func (c *Coordinator) CompactionDue(ctx context.Context, effort Effort) (bool, error) {
	from, release := c.Lease()
	defer release()
	groups, err := c.groups(ctx, from, c.Settings(), effort)
	return len(groups) > 0, err
}

func (c *Coordinator) groups(ctx context.Context, from *Readable, settings Settings, effort Effort) ([][]candidate, error) {
	files, err := c.filesOf(ctx, from, settings.Codec.Schema)
	if err != nil {
		return nil, err
	}
	var candidates []candidate
	for _, file := range files {
		if effort == Repair {
			if err := c.checkFile(ctx, file, settings.Codec); err == nil {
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

func (c *Coordinator) rewriteAll(ctx context.Context, from *Readable, settings Settings, groups [][]candidate, effort Effort) ([]ownFile, error) {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(settings.Compaction.Parallelism)
	settings.SortBytes /= min(settings.Compaction.Parallelism, max(len(groups), 1))
	outputs := make([][]ownFile, len(groups))
	for i, group := range groups {
		workers.Go(func() (err error) {
			outputs[i], err = c.rewrite(ctx, from, settings, group, effort == Repair)
			return err
		})
	}
	err := workers.Wait()
	return slices.Concat(outputs...), err
}

// waitingCompaction returns the compaction that can join this round, or nil.
func (r *round) waitingCompaction() *compaction {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch job := r.waiting; {
	case job == nil || job.settled:
	// A commit whose answer was lost has brought it in.
	case slices.ContainsFunc(job.outputs, func(f ownFile) bool { return r.from.files[f.Path].ID == f.listed.ID }):
		job.settled = true
	// Its rows may now be live in other files than its inputs.
	case len(r.adopted) > 0 || job.from.manifest.Adoptions != r.from.manifest.Adoptions:
		job.settled, job.abandoned = true, true
	default:
		return job
	}
	return nil
}

// joinCompaction adds the outputs, without the rows that were retracted since they were read.
func (r *round) joinCompaction(ctx context.Context) error {
	if r.job == nil {
		return nil
	}
	dead, err := r.deadSince(ctx, r.job.from, r.job.outputs)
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
		r.commit.Added = append(r.commit.Added, file.DataFile)
		// A compaction reports its own files.
		if r.keep(file); r.job.backfills {
			r.result.AddedFiles, r.result.AddedRows = r.result.AddedFiles+1, r.result.AddedRows+file.Rows
		}
	}
	return nil
}

// deadSince locates, in files that the index lacks, what was retracted from a snapshot to the cut.
func (r *round) deadSince(ctx context.Context, since *Readable, files []ownFile) (map[ids.FileID]*roaring.Bitmap, error) {
	byBucket := map[int][]ids.FileID{}
	for _, file := range files {
		byBucket[file.Bucket] = append(byBucket[file.Bucket], file.listed.ID)
	}
	dead := map[ids.FileID]*roaring.Bitmap{}
	for bucket := range r.cuts {
		if len(byBucket[bucket]) == 0 {
			continue
		}
		masks, err := r.Tablet(bucket).MasksFromSSTs(ctx, since.Bases[bucket].Tiered, r.cuts[bucket].End, byBucket[bucket])
		if err != nil {
			return nil, err
		}
		for file, positions := range masks.Lake {
			dead[file] = positions
		}
	}
	return dead, nil
}
