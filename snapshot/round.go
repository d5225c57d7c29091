package snapshot

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/kv"
)

// round is one attempt, from its cut to the commit that it proposes.
type round struct {
	*Storage
	leases *Leases
	term   Term
	from   *Readable
	tableCut
	// If adopting, foreign has the head's files, and adopted those of them that are new to Tarn.
	adopting bool
	foreign  []lake.DataFile
	adopted  []ownFile
	// restores is set if the commit leaves other engines' commits behind.
	restores bool
	// job is the compaction or the backfill that joins the round, or nil.
	job *compaction

	// rewritten has the tablets whose rows a recovery writes again, or is nil.
	rewritten []*tablet.Tablet
	// forgotten has, by bucket, the writers that next leaves out.
	forgotten []map[string]kv.LastWrite

	commit lake.Commit
	next   manifest
	result api.TierResult
}

// chooseWork gives rewritten files a commit of their own, which changes no row. Readers that
// follow appends skip any snapshot that removes a file, and would miss the new rows in it.
func (r *round) chooseWork(ctx context.Context, compactor *Compactor) (more bool, err error) {
	if r.job, err = r.backfill(ctx); err != nil {
		return false, err
	}
	// Another engine's commit must be settled first, at a cut that has its deletes.
	settles := r.adopting || r.restores
	if r.job == nil {
		if r.job, err = r.waitingJob(ctx, compactor); err != nil {
			return false, err
		}
	}
	switch {
	case r.job == nil:
		return false, nil
	case settles && r.job.urgent():
		return r.job.is(backfilling), nil
	case settles:
		r.job = nil
		return true, nil
	}
	// The attempt after a backfill tells a waiting compaction that it is void.
	more = r.moved() || r.job.is(backfilling)
	r.cuts = r.from.cuts()
	return more, nil
}

// waitingJob returns the compaction that can join the round, or nil.
func (r *round) waitingJob(ctx context.Context, compactor *Compactor) (*compaction, error) {
	job := compactor.joinable(r.from, len(r.adopted) > 0)
	if job == nil {
		return nil, nil
	}
	doubles, err := r.wouldDouble(ctx, job)
	if err != nil {
		return nil, err
	} else if doubles {
		job.outcome.Store(jobAbandoned)
		return nil, nil
	}
	return job, nil
}

// cuts returns those that add nothing to the snapshot.
func (r *Readable) cuts() []dv.Masks {
	cuts := make([]dv.Masks, len(r.Bases))
	for bucket, base := range r.Bases {
		cuts[bucket] = dv.At(base.Tiered)
	}
	return cuts
}

// run takes a round from its cut to its commit.
func (r *round) run(ctx context.Context, head lake.Head) (*Readable, error) {
	if err := r.after(Cut); err != nil {
		return nil, err
	}
	if err := r.write(ctx); err != nil {
		return nil, err
	}
	r.commit.Replace = !r.moved() && r.job != nil && !r.restores
	if r.restores {
		r.commit.Restore = &r.from.ID
	}
	next, err := r.commitTo(ctx, head)
	if err != nil {
		return nil, err
	}
	r.result.SnapshotID, r.result.Committed = int64(next.ID), true
	r.result.RemovedFiles = len(r.commit.Removed)
	return next, nil
}

// commitTo commits what has been written.
func (r *round) commitTo(ctx context.Context, head lake.Head) (*Readable, error) {
	offsets := make([]string, len(r.next.Tablets))
	for bucket, t := range r.next.Tablets {
		offsets[bucket] = strconv.FormatUint(uint64(t.Tiered), 10)
	}
	if err := r.writeChangelog(ctx, head); err != nil {
		return nil, err
	}
	name, err := r.writeManifest(ctx, r.next)
	if err == nil && r.from.ID == ids.NoSnapshot {
		err = r.leases.publish(ctx, r.term, r.from)
	}
	if err == nil {
		err = r.after(Write)
	}
	if err != nil {
		return nil, err
	}
	used, err := r.leases.inUse(ctx, head)
	if err != nil {
		return nil, err
	}
	r.commit.Properties = map[string]string{ManifestProperty: name, OffsetsProperty: strings.Join(offsets, ",")}
	r.commit.Base, r.commit.Pins, r.commit.Earlier = head, used.pins(), r.settings.Codec.Earlier()
	r.commit.Options = r.settings.Lake
	committed, err := r.Lake.Commit(ctx, r.term.Confirm, r.commit)
	if err != nil {
		return nil, err
	}
	if r.job != nil {
		r.job.outcome.Store(jobCommitted)
	}
	return newReadable(pointer{Snapshot: committed.ID, Manifest: name}, r.next), r.after(Commit)
}

// tableCut is the table at one moment.
type tableCut struct {
	// cuts has each tablet's masks at its cut, with nothing past it (R8).
	cuts     []dv.Masks
	settings Settings
}

// cut returns the table at a read point, as masks over a snapshot.
func (s *Storage) cut(ctx context.Context, tablets Tablets, from *Readable) (tableCut, error) {
	for {
		settings := s.Settings()
		ends, err := tablets.ReadPoint(ctx)
		if err != nil {
			return tableCut{}, err
		}
		// The columns must be those of the read point, since a transaction may add some with its rows.
		if s.Settings().Codec.Schema.ID == settings.Codec.Schema.ID {
			return cutAt(ctx, tablets, from, ends, settings)
		}
	}
}

// cutAt needs settings that know every row below the ends.
func cutAt(ctx context.Context, tablets Tablets, from *Readable, ends []ids.Offset, settings Settings) (tableCut, error) {
	cuts := make([]dv.Masks, len(from.Bases))
	err := tablets.EachBucket(ctx, func(ctx context.Context, bucket int) (err error) {
		cuts[bucket], err = tablets.Tablet(bucket).View(ctx, from.Bases[bucket], from.Bases[bucket].Files, ends[bucket])
		return err
	})
	return tableCut{cuts, settings}, err
}

// moved reports whether the commit is to hold any of the changelog.
func (r *round) moved() bool {
	return slices.ContainsFunc(r.cuts, func(cut dv.Masks) bool { return cut.End > cut.Start })
}

// write stores every file that the commit will name.
func (r *round) write(ctx context.Context) error {
	r.commit = lake.Commit{Columns: r.settings.Codec.Schema, Deletes: map[string]*roaring.Bitmap{}}
	r.next = manifest{Round: r.from.manifest.Round + 1, Adoptions: r.from.manifest.Adoptions, Tablets: make([]tabletManifest, len(r.cuts))}
	r.result.AdoptedFiles = len(r.adopted)
	if len(r.adopted) > 0 || r.job.is(backfilling) {
		r.next.Adoptions++
	}
	var written []WrittenFile
	var rows int64
	for _, cut := range r.cuts {
		rows += cut.TailRows
	}
	err := parallel.Both(int(rows), func() error {
		if err := r.maskOldFiles(ctx); err != nil {
			return err
		}
		return r.joinCompaction(ctx)
	}, func() (err error) {
		written, err = r.term.WriteCuts(ctx, r.cuts, r.settings)
		return err
	})
	if err != nil {
		return err
	}
	for _, file := range written {
		r.add(ownFile{file.DataFile, fileManifest{ID: file.SST, Path: file.Path, Rows: file.Rows, Schema: r.commit.Columns.ID, Run: file.SST}})
		r.result.AddedFiles++
		r.result.AddedRows += file.Rows
	}
	for bucket, cut := range r.cuts {
		r.next.Tablets[bucket].Tiered = cut.End
		r.result.MaskedRows += cut.Lake.Count()
		if err := r.writeWriterState(ctx, bucket); err != nil {
			return err
		}
	}
	return nil
}

// add puts a new file into the commit and its round manifest.
func (r *round) add(file ownFile) {
	r.commit.Added = append(r.commit.Added, file.DataFile)
	r.keep(file)
}

// keep lists a file in the round manifest.
func (r *round) keep(file ownFile) {
	files := &r.next.Tablets[file.Bucket].Files
	*files = append(*files, file.listed)
}

// baseFiles lists the files that the commit starts from.
func (r *round) baseFiles(ctx context.Context) ([]lake.DataFile, error) {
	if r.adopting {
		return r.foreign, nil
	}
	return r.filesOf(ctx, r.from, r.settings.Codec.Schema)
}

// maskOldFiles gives each file that lost rows one new deletion vector. It drops
// a file with no row left, and those that the compaction replaces.
func (r *round) maskOldFiles(ctx context.Context) error {
	files, err := r.baseFiles(ctx)
	if err != nil {
		return err
	}
	deadInAdopted, err := r.deadSince(ctx, r.from, r.cuts, r.adopted)
	if err != nil {
		return err
	}
	adopted := map[string]fileManifest{}
	for _, file := range r.adopted {
		adopted[file.Path] = file.listed
	}
	for _, file := range files {
		listed, isAdopted := adopted[file.Path]
		dead, masked := deadInAdopted[listed.ID], file.Deletes.Rows
		if !isAdopted {
			listed = r.from.files[file.Path].fileManifest
			dead = r.cuts[file.Bucket].Lake[listed.ID]
		}
		if r.job != nil && r.job.inputs[file.Path] {
			masked = file.Rows
		} else if dead != nil {
			committed, err := r.Lake.ReadDeletes(ctx, file)
			if err != nil {
				return err
			}
			dead = dv.Union(committed, dead)
			masked = int64(dead.GetCardinality())
		}
		if masked == file.Rows {
			r.commit.Removed = append(r.commit.Removed, file.Path)
			r.next.Emptied = r.next.Emptied || len(file.Partition) > 0 && (r.job == nil || !r.job.inputs[file.Path])
			continue
		} else if masked > file.Deletes.Rows {
			r.commit.Deletes[file.Path] = dead
		}
		listed.Masked = masked
		r.keep(ownFile{file, listed})
	}
	return nil
}
