package snapshot

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"sync/atomic"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/rowpos"
)

// Adopter works out what other engines have committed to the lake table, and whether a round can take that in.
type Adopter struct {
	storage *Storage
	leases  *Leases
	// last is the assessment of the head that was compared last.
	last atomic.Pointer[assessment]
}

// assessment is the outcome of comparing one head with Tarn's snapshot from. It is kept, since a comparison reads rows.
type assessment struct {
	from, head ids.SnapshotID
	objection  string
	// harmless means that the head has the readable snapshot's files and deletion vectors.
	harmless bool
}

// known returns what can be said of head without reading a file.
func (a *Adopter) known(head lake.Head, from *Readable) (v assessment, found bool) {
	if objection := evidentObjection(head, from); objection != "" || head.Current.ID == from.ID {
		return assessment{objection: objection, harmless: objection == ""}, true
	}
	if last := a.last.Load(); last != nil && last.from == from.ID && last.head == head.Current.ID {
		return *last, true
	}
	return assessment{}, false
}

func (a *Adopter) assess(ctx context.Context, tablets Tablets, head lake.Head, from *Readable) (*difference, assessment, error) {
	d, err := a.storage.compare(ctx, tablets, head, from, false)
	if err != nil {
		return nil, assessment{}, err
	}
	v := assessment{from.ID, head.Current.ID, d.Objection, d.Objection == "" && d.empty()}
	a.last.Store(&v)
	return d, v, nil
}

func (v assessment) err() error {
	if v.objection == "" {
		return nil
	}
	return errs.Stoppedf("tiering has stopped: %s. Writes and reads through Tarn go on, but the lake table is no longer updated. "+
		"Run tarn recover with --adopt to keep that change, or --revert to undo it", v.objection)
}

// Unadopted reports whether head may hold a change of another engine's that no round has taken in.
func (a *Adopter) Unadopted(head lake.Head) bool {
	if head.Current.ID == head.Tarn.ID {
		return false
	}
	v, _ := a.known(head, a.leases.Readable())
	return !v.harmless
}

// Blocked returns why no round can commit, or nil. The first call after another
// engine's commit reads the rows that it touched.
func (a *Adopter) Blocked(ctx context.Context, tablets Tablets) error {
	head, from, release, err := a.leases.latest(ctx)
	if err != nil {
		return err
	}
	defer release()
	if v, found := a.known(head, from); found {
		return v.err()
	}
	d, v, err := a.assess(ctx, tablets, head, from)
	if err != nil {
		return err
	}
	d.close()
	return v.err()
}

// mayHaveDeletes takes the word of commits that call themselves rewrites. Comparing one reads
// all its rows. The next round does that, and so finds one that is mislabelled.
func (a *Adopter) mayHaveDeletes(ctx context.Context) (bool, error) {
	head, err := a.storage.Lake.Head(ctx)
	if err != nil || !a.Unadopted(head) {
		return false, err
	}
	snapshots, err := a.storage.Lake.Snapshots(ctx)
	next := head.Current.ID
	for _, s := range slices.Backward(snapshots) {
		if s.ID == next && s.ID != head.Tarn.ID && s.Operation == "replace" {
			next = s.Parent
		}
	}
	return err == nil && next != head.Tarn.ID, err
}

// adoptable returns the difference, for the caller to close, if there is one and it can be adopted.
func (a *Adopter) adoptable(ctx context.Context, tablets Tablets, head lake.Head, from *Readable) (*difference, assessment, error) {
	if v, found := a.known(head, from); found && (v.harmless || v.objection != "") {
		return nil, v, nil
	}
	d, v, err := a.assess(ctx, tablets, head, from)
	if err == nil && (v.harmless || v.objection != "") {
		d.close()
		return nil, v, nil
	}
	return d, v, err
}

// adopt takes in what other engines have moved and deleted, or stops. It sets the files that the round starts from.
func (r *round) adopt(ctx context.Context, adopter *Adopter, head lake.Head) error {
	d, v, err := adopter.adoptable(ctx, r.term, head, r.from)
	if d == nil {
		return cmp.Or(err, v.err())
	}
	defer d.close()
	r.adopting, r.foreign = true, d.files
	if err := d.deleteGone(ctx); err != nil {
		return err
	}
	r.adopted, err = d.writeSSTs(ctx)
	return err
}

// deleteGone logs a -D, past the merge engine, for each row that is gone and is still its key's current one.
func (d *difference) deleteGone(ctx context.Context) error {
	for _, p := range d.leaving {
		if d.Gone == 0 {
			break
		}
		all, err := d.rowIDsOf(ctx, d.from, p.Path)
		if err != nil {
			return err
		}
		skip := roaring.New()
		for position, id := range all {
			if !d.gone[p.Bucket].Contains(uint64(id)) {
				skip.Add(uint32(position))
			}
		}
		if int64(skip.GetCardinality()) == p.Rows {
			continue
		}
		if err := d.deleteFrom(ctx, p.DataFile, skip); err != nil {
			return err
		}
	}
	return nil
}

// deleteFrom deletes a file's rows but for skip, in as few writes as a batch allows.
func (d *difference) deleteFrom(ctx context.Context, file lake.DataFile, skip *roaring.Bitmap) error {
	var rows row.Arena
	defer rows.Reset()
	var rowIDs []ids.RowID
	write := func() error {
		err := d.tablets.Force(ctx, file.Bucket, merge.Delete, rows.Rows, rowIDs)
		rows.Reset()
		rowIDs = nil
		return err
	}
	err := d.salvage(ctx, d.tablets, reading{codec: d.settings.Codec}, d.from, file, skip, func(found fileRows) error {
		for _, r := range found.rows {
			rows.Add(r)
		}
		rowIDs = append(rowIDs, found.rowIDs...)
		if rows.Full() {
			return write()
		}
		return nil
	})
	if err != nil || len(rowIDs) == 0 {
		return err
	}
	return write()
}

// writeSSTs gives each moved row its old RowId in its new file.
func (d *difference) writeSSTs(ctx context.Context) (files []ownFile, err error) {
	moved := d.moved.Sorted()
	more := moved.Next()
	for n, p := range d.arriving {
		rowIDs := slices.Repeat([]ids.RowID{rowpos.NoRowID}, int(p.Rows))
		for ; more && int(binary.BigEndian.Uint32(moved.Key)) == n; more = moved.Next() {
			rowIDs[binary.BigEndian.Uint32(moved.Key[4:])] = ids.RowID(binary.BigEndian.Uint64(moved.Value))
		}
		schemaID, err := d.schemaFilledIn(ctx, p.DataFile)
		if err != nil {
			return nil, err
		}
		id := ids.FileID(d.Env.Uint64())
		if err := d.SSTs().Write(ctx, id, rowIDs); err != nil {
			return nil, err
		}
		files = append(files, ownFile{p.DataFile, fileManifest{ID: id, Path: p.Path, Rows: p.Rows, Schema: schemaID}})
	}
	return files, moved.Err()
}

// writeStray applies the new and changed rows as they are, past the merge engine.
func (d *difference) writeStray(ctx context.Context) error {
	for _, p := range d.arriving {
		if p.stray.IsEmpty() {
			continue
		}
		how := reading{codec: d.settings.Codec, compared: true}
		err := d.readFile(ctx, how, p.DataFile, roaring.Flip(p.stray, 0, uint64(p.Rows)), func(found fileRows) (err error) {
			buckets := make([][][]byte, d.Layout.Buckets)
			for _, r := range found.rows {
				bucket := d.settings.BucketOf(r)
				buckets[bucket] = append(buckets[bucket], r)
			}
			for bucket := 0; bucket < len(buckets) && err == nil; bucket++ {
				if len(buckets[bucket]) > 0 {
					err = d.tablets.Force(ctx, bucket, merge.Replace, buckets[bucket], nil)
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Inspect says what other engines have done since Tarn's last snapshot, and changes nothing.
func (a *Adopter) Inspect(ctx context.Context, tablets Tablets) (Outside, error) {
	head, from, release, err := a.leases.latest(ctx)
	if err != nil {
		return Outside{}, err
	}
	defer release()
	d, err := a.storage.compare(ctx, tablets, head, from, true)
	if err != nil {
		return Outside{}, err
	}
	d.close()
	return d.Outside, nil
}

// accept applies all that other engines have done as writes, but to keys that Tarn has written since.
func (r *round) accept(ctx context.Context, head lake.Head) error {
	d, err := r.compare(ctx, r.term, head, r.from, true)
	if err != nil {
		return err
	}
	defer d.close()
	if err := d.deleteGone(ctx); err != nil {
		return err
	}
	return d.writeStray(ctx)
}

// samePartition takes NaN to equal NaN.
func samePartition(a, b []schema.Value) bool {
	return slices.EqualFunc(a, b, func(x, y schema.Value) bool {
		return x == nil && y == nil || x != nil && y != nil && schema.Compare(x, y) == 0
	})
}
