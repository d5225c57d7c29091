package snapshot

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/ids"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/tablet"
)

// Step is a stage of a round.
type Step string

// The steps, in order.
const (
	Cut     Step = "cut"
	Write   Step = "write"
	Commit  Step = "commit"
	Prepare Step = "prepare"
	Publish Step = "publish"
	Switch  Step = "switch"
)

// Result says what a round did. Snapshot is readable when it returns.
type Result struct {
	Snapshot                             ids.SnapshotID
	Committed                            bool
	AddedFiles, RemovedFiles, NewVectors int
	AddedRows, MaskedRows                int64
}

// Round makes the lake hold every write that was acknowledged before the call.
func (c *Coordinator) Round(ctx context.Context) (Result, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
	const attempts = 5
	for attempt := 1; ; attempt++ {
		result, err := c.attempt(ctx)
		if !errors.Is(err, lake.ErrConflict) {
			return result, err
		} else if attempt == attempts {
			return Result{}, errs.Newf(errs.ErrRetry, "%w, %d times in a row. Try again", err, attempts)
		}
	}
}

// Blocked returns why no round can commit on head, or nil.
func (c *Coordinator) Blocked(head lake.Head) error {
	const goesOn = "Writes and reads through Tarn go on, but the lake table is no longer updated"
	switch {
	case head.Altered != "":
		return errs.Newf(errs.ErrStopped, "tiering has stopped: %s. %s", head.Altered, goesOn)
	case head.Tarn.ID == ids.NoSnapshot && c.Readable().ID != ids.NoSnapshot:
		return errs.Newf(errs.ErrStopped, "tiering has stopped: another engine removed the tag of Tarn's snapshot %d. %s", c.Readable().ID, goesOn)
	case head.Current.ID != head.Tarn.ID:
		return errs.Newf(errs.ErrStopped, "tiering has stopped: another engine made snapshot %d current in place of Tarn's %d. %s",
			head.Current.ID, head.Tarn.ID, goesOn)
	}
	return nil
}

func (c *Coordinator) attempt(ctx context.Context) (Result, error) {
	head, err := c.Lake.Head(ctx)
	if err != nil {
		return Result{}, err
	}
	if err := c.finishLast(ctx, head); err != nil {
		return Result{}, err
	}
	if err := c.Blocked(head); err != nil {
		return Result{}, err
	}
	r := &round{Coordinator: c, from: c.Readable()}
	moved, err := r.cut(ctx)
	if err != nil || !moved && head.SchemaID == r.settings.Codec.Schema.ID {
		return Result{Snapshot: r.from.ID}, err
	}
	if err := c.after(Cut); err != nil {
		return Result{}, err
	}
	if err := r.write(ctx); err != nil {
		return Result{}, err
	}
	if err := c.after(Write); err != nil {
		return Result{}, err
	}
	r.commit.Base, r.commit.Pins = head, c.pins(head)
	committed, err := c.Lake.Commit(ctx, r.commit)
	if err != nil {
		return Result{}, err
	}
	if err := c.after(Commit); err != nil {
		return Result{}, err
	}
	next := newReadable(pointer{Snapshot: committed.ID, Manifest: r.commit.Properties[ManifestProperty]}, r.next)
	return r.result(next.ID), c.finish(ctx, next)
}

// finishLast completes Tarn's last commit if it never became readable (R9).
func (c *Coordinator) finishLast(ctx context.Context, head lake.Head) error {
	published := c.Readable()
	if head.Tarn.ID == published.ID || head.Tarn.ID == ids.NoSnapshot {
		return nil
	}
	last, err := c.loadCommitted(ctx, head.Tarn)
	if err != nil {
		return err
	}
	if last.manifest.Round <= published.manifest.Round {
		return errs.Newf(errs.ErrStopped, "tiering has stopped: the lake table went back from snapshot %d to %d", published.ID, last.ID)
	}
	return c.finish(ctx, last)
}

// finish takes a committed snapshot through the steps that can run any number of times.
func (c *Coordinator) finish(ctx context.Context, next *Readable) error {
	eachTablet := func(step Step, do func(*tablet.Tablet, context.Context, tablet.Base) error) error {
		for bucket, base := range next.Bases {
			t, err := c.Tablet(ctx, bucket)
			if err == nil {
				err = do(t, ctx, base)
			}
			if err != nil {
				return err
			}
		}
		return c.after(step)
	}
	if err := eachTablet(Prepare, (*tablet.Tablet).Prepare); err != nil {
		return err
	}
	if err := c.publish(ctx, next); err != nil {
		return err
	}
	if err := c.after(Publish); err != nil {
		return err
	}
	return eachTablet(Switch, (*tablet.Tablet).Switch)
}

func (c *Coordinator) after(step Step) error {
	if c.AfterStep == nil {
		return nil
	}
	return c.AfterStep(step)
}

// round is one attempt, from its cut to the commit that it proposes.
type round struct {
	*Coordinator
	from     *Readable
	settings Settings
	tablets  []*tablet.Tablet
	// cuts has each tablet's masks at its cut, with nothing past it (R8).
	cuts   []dv.Masks
	commit lake.Commit
	next   manifest
}

func (r *round) cut(ctx context.Context) (moved bool, err error) {
	for bucket, base := range r.from.Bases {
		t, err := r.Tablet(ctx, bucket)
		if err != nil {
			return false, err
		}
		masks, err := t.View(ctx, base, base.Files)
		if err != nil {
			return false, err
		}
		r.tablets, r.cuts = append(r.tablets, t), append(r.cuts, masks)
		moved = moved || masks.End > masks.Start
	}
	r.settings = r.Settings()
	return moved, nil
}

// write stores everything that the commit will name.
func (r *round) write(ctx context.Context) error {
	r.commit = lake.Commit{Columns: r.settings.Codec.Schema, Deletes: map[string]*roaring.Bitmap{}}
	r.next = manifest{Round: r.from.manifest.Round + 1, Tablets: make([]tabletManifest, len(r.cuts))}
	if err := r.maskOldFiles(ctx); err != nil {
		return err
	}
	written, err := r.writeNewFiles(ctx)
	if err != nil {
		return err
	}
	for _, file := range written {
		r.commit.Added = append(r.commit.Added, file.DataFile)
		files := &r.next.Tablets[file.Bucket].Files
		*files = append(*files, fileManifest{file.id, file.Path})
	}
	offsets := make([]string, len(r.cuts))
	for bucket, cut := range r.cuts {
		r.next.Tablets[bucket].Tiered, offsets[bucket] = cut.End, strconv.FormatUint(uint64(cut.End), 10)
	}
	name, err := r.writeManifest(ctx, r.next)
	r.commit.Properties = map[string]string{ManifestProperty: name, OffsetsProperty: strings.Join(offsets, ",")}
	return err
}

// maskOldFiles gives each file that lost rows one new deletion vector, or drops it if none is left.
func (r *round) maskOldFiles(ctx context.Context) error {
	if r.from.ID == ids.NoSnapshot {
		return nil
	}
	files, err := r.Lake.Files(ctx, r.from.ID, r.commit.Columns)
	if err != nil {
		return err
	}
	for _, file := range files {
		id, bucket, known := r.from.File(file.Path)
		if !known || len(files) != len(r.from.files) {
			return errs.Corruptf("snapshot %d does not have the files that its round manifest lists", r.from.ID)
		}
		if dead := r.cuts[bucket].Lake[id]; dead != nil {
			committed, err := r.Lake.ReadDeletes(ctx, file)
			if err != nil {
				return err
			}
			if dead = dv.Union(committed, dead); int64(dead.GetCardinality()) == file.Rows {
				r.commit.Removed = append(r.commit.Removed, file.Path)
				continue
			}
			r.commit.Deletes[file.Path] = dead
		}
		kept := &r.next.Tablets[bucket].Files
		*kept = append(*kept, fileManifest{id, file.Path})
	}
	return nil
}

func (r *round) result(committed ids.SnapshotID) Result {
	result := Result{
		Snapshot: committed, Committed: true,
		AddedFiles: len(r.commit.Added), RemovedFiles: len(r.commit.Removed), NewVectors: len(r.commit.Deletes),
	}
	for _, file := range r.commit.Added {
		result.AddedRows += file.Rows
	}
	for _, cut := range r.cuts {
		result.MaskedRows += cut.Lake.Count()
	}
	return result
}
