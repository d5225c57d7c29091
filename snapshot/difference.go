package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/extsort"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/tablet"
)

// Outside counts what other engines did to the rows of the readable snapshot.
type Outside struct {
	// Objection is why no round can adopt that, or is empty.
	Objection            string
	Moved, Gone          int64
	Added, Changed       int64
	Doubled, Overwritten int64
}

// difference is how the head's rows differ from those of the readable snapshot.
// It trusts no commit's label, and reads both sides from the lake.
type difference struct {
	*Storage
	Outside
	tablets  Tablets
	from     *Readable
	settings Settings
	// files are the head's.
	files             []lake.DataFile
	leaving, arriving []portion
	// gone has each bucket's RowIds that left and did not arrive.
	gone []*roaring64.Bitmap
	// moved sorts the RowIds that arrived by their portion and position.
	moved *extsort.Sorter
}

// portion is the rows of a file but for skip.
type portion struct {
	lake.DataFile
	skip *roaring.Bitmap
	// stray has the positions of arriving rows that are new, or changed.
	stray *roaring.Bitmap
}

func (d *difference) object(format string, args ...any) {
	d.Objection = cmp.Or(d.Objection, fmt.Sprintf(format, args...))
}

func (d *difference) close() { d.moved.Close() }

func (d *difference) empty() bool { return len(d.leaving)+len(d.arriving) == 0 }

// evidentObjection is what the head's metadata alone has against a round.
func evidentObjection(head lake.Head, from *Readable) string {
	switch {
	case head.Altered != "":
		return head.Altered
	case head.Tarn.ID != from.ID:
		return fmt.Sprintf("another engine moved or removed the tag of Tarn's snapshot %d", from.ID)
	case head.RolledBack:
		return fmt.Sprintf("another engine rolled the table back from Tarn's snapshot %d, and snapshot %d is current", from.ID, head.Current.ID)
	}
	return ""
}

// compare classifies the whole difference, and changes nothing. Unless it is to be
// exhaustive, it ends at the first objection. The caller closes the result.
func (s *Storage) compare(ctx context.Context, tablets Tablets, head lake.Head, from *Readable, exhaustive bool) (_ *difference, err error) {
	d := &difference{Storage: s, tablets: tablets, from: from, settings: s.Settings(), Outside: Outside{Objection: evidentObjection(head, from)}}
	d.moved = extsort.New(s.sorting(d.settings))
	if d.Objection == "" || exhaustive {
		err = d.survey(ctx, head.Current.ID)
	}
	if err == nil && !d.empty() && (d.Objection == "" || exhaustive) {
		err = d.match(ctx, head, exhaustive)
	}
	if errors.Is(err, errs.ErrStopped) && !exhaustive {
		d.object("%s", err.Error())
	} else if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

// survey finds the rows that left and arrived, from files and deletion vectors alone.
func (d *difference) survey(ctx context.Context, head ids.SnapshotID) (err error) {
	own, err := d.filesOf(ctx, d.from, d.settings.Codec.Schema)
	if err != nil {
		return err
	}
	var objection string
	d.files = nil
	if head != ids.NoSnapshot {
		d.files, objection, err = d.Lake.Foreign(ctx, head, d.settings.Codec.Schema)
	}
	d.Objection = cmp.Or(d.Objection, objection)
	if err != nil {
		return unreadable(err)
	}
	before := make(map[string]lake.DataFile, len(own))
	for _, file := range own {
		before[file.Path] = file
	}
	for _, file := range d.files {
		old, kept := before[file.Path]
		delete(before, file.Path)
		if kept && (old.Rows != file.Rows || old.Bucket != file.Bucket || !samePartition(old.Partition, file.Partition)) {
			d.object("another engine changed what the table says of %s", file.Path)
		}
		if kept && old.Deletes == file.Deletes {
			continue
		}
		masked, err := d.Lake.ReadDeletes(ctx, file)
		if err != nil {
			return unreadable(err)
		} else if !kept {
			d.arriving = append(d.arriving, portion{file, masked, roaring.New()})
		} else if err := d.surveyMasks(ctx, old, masked); err != nil {
			return err
		}
	}
	for _, file := range own {
		if _, removed := before[file.Path]; removed {
			masked, err := d.Lake.ReadDeletes(ctx, file)
			if err != nil && !errors.Is(err, errs.ErrCorrupt) {
				return err
			}
			d.leaving = append(d.leaving, portion{DataFile: file, skip: masked})
		}
	}
	return nil
}

// unreadable makes damage to another engine's file a matter for a person, who can revert its commit.
func unreadable(err error) error {
	if errors.Is(err, errs.ErrCorrupt) {
		return errs.Stoppedf("what another engine committed cannot be read: %s", err.Error())
	}
	return err
}

func (d *difference) surveyMasks(ctx context.Context, file lake.DataFile, now *roaring.Bitmap) error {
	was, err := d.Lake.ReadDeletes(ctx, file)
	if err != nil {
		return err
	}
	if left := roaring.AndNot(now, was); !left.IsEmpty() {
		d.leaving = append(d.leaving, portion{DataFile: file, skip: roaring.Flip(left, 0, uint64(file.Rows))})
	}
	if back := roaring.AndNot(was, now); !back.IsEmpty() {
		d.object("another engine brought back %d deleted rows of %s", back.GetCardinality(), file.Path)
		d.arriving = append(d.arriving, portion{file, roaring.Flip(back, 0, uint64(file.Rows)), roaring.New()})
	}
	return nil
}

// occurrence is one row of a key. It is sorted as its bytes.
type occurrence struct {
	kind byte
	// hash stands for the row's values.
	hash [16]byte
	// place is the RowId of a row that left, or the portion and position of one that arrived.
	place uint64
}

const (
	left = iota
	arrived
	// written marks a key that Tarn wrote after the first outside commit.
	written
)

func (s occurrence) appendTo(dst []byte) []byte {
	return binary.LittleEndian.AppendUint64(append(append(dst, s.kind), s.hash[:]...), s.place)
}

func parseOccurrence(src []byte) occurrence {
	return occurrence{src[0], [16]byte(src[1:]), binary.LittleEndian.Uint64(src[17:])}
}

// match pairs the rows that arrived with those that left, by key and then by value.
func (d *difference) match(ctx context.Context, head lake.Head, exhaustive bool) error {
	sorter := extsort.New(d.sorting(d.settings))
	defer sorter.Close()
	var key, value []byte
	add := func(bucket int, r []byte, kind byte, place uint64) error {
		key = d.settings.Codec.AppendKey(binary.BigEndian.AppendUint16(key[:0], uint16(bucket)), r)
		value = occurrence{kind, xxh3.Hash128(r).Bytes(), place}.appendTo(value[:0])
		return sorter.Add(key, value)
	}
	if err := d.addRows(ctx, add); err != nil {
		return err
	}
	if exhaustive {
		if err := d.addWrites(ctx, head, add); err != nil {
			return err
		}
	}
	for range d.from.Bases {
		d.gone = append(d.gone, roaring64.New())
	}
	sorted := sorter.Sorted()
	for more := sorted.Next(); more; {
		var k keyHistory
		for key = append(key[:0], sorted.Key...); more && bytes.Equal(key, sorted.Key); more = sorted.Next() {
			k.add(parseOccurrence(sorted.Value))
		}
		if err := d.classify(int(binary.BigEndian.Uint16(key)), k); err != nil {
			return err
		}
	}
	if stray := d.stray(); stray != "" {
		d.object("another engine wrote %s, in snapshot %d or before it", stray, head.Current.ID)
	}
	return sorted.Err()
}

type addFunc func(bucket int, r []byte, kind byte, place uint64) error

// addRows reads the rows that left before those that arrived, and the sort keeps that order.
func (d *difference) addRows(ctx context.Context, add addFunc) error {
	how := reading{codec: d.settings.Codec, compared: true}
	for _, p := range d.leaving {
		err := d.salvage(ctx, d.tablets, how, d.from, p.DataFile, p.skip, func(found fileRows) (err error) {
			for i := 0; i < len(found.rows) && err == nil; i++ {
				err = add(p.Bucket, found.rows[i], left, uint64(found.rowIDs[i]))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	partitions := newPartitioner(how.codec.Layout, d.Layout.Partitions)
	for n, p := range d.arriving {
		err := d.readFile(ctx, how, p.DataFile, p.skip, func(found fileRows) (err error) {
			for i := 0; i < len(found.rows) && err == nil; i++ {
				bucket := d.settings.BucketOf(found.rows[i])
				if bucket != p.Bucket || !samePartition(partitions.values(found.rows[i]), p.Partition) {
					d.object("%s holds a row of another bucket or partition", p.Path)
				}
				err = add(bucket, found.rows[i], arrived, uint64(n)<<32|uint64(found.positions[i]))
			}
			return err
		})
		if err != nil {
			return unreadable(err)
		}
	}
	return nil
}

func (d *difference) addWrites(ctx context.Context, head lake.Head, add addFunc) error {
	// Any of the outside commits may have made a row's change, so Tarn's write wins unless it precedes them all.
	snapshots, err := d.Lake.Snapshots(ctx)
	if err != nil {
		return err
	}
	var first time.Time
	if i := slices.IndexFunc(snapshots, func(s lake.Snapshot) bool { return s.Parent == d.from.ID }); i >= 0 && !head.RolledBack {
		first = snapshots[i].Time
	}
	for bucket, base := range d.from.Bases {
		t := d.tablets.Tablet(bucket)
		end, _, err := t.Since(ctx, base.Tiered)
		if err != nil {
			return err
		}
		since, err := t.OffsetAt(ctx, first)
		if err != nil && !errors.Is(err, errs.ErrInvalid) {
			return err
		}
		err = t.Changes(ctx, max(since, base.Tiered), end, func(r tablet.Record) error {
			return add(bucket, d.settings.Codec.Upgrade(r.Row), written, 0)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// keyHistory is what became of one key.
type keyHistory struct {
	left, written bool
	old           occurrence
	arrivals      int
	// same is an arrival with the old row's values, and other the last with different ones.
	same, other *occurrence
}

func (k *keyHistory) add(s occurrence) {
	switch {
	case s.kind == left:
		k.left, k.old = true, s
	case s.kind == written:
		k.written = true
	case k.left && s.hash == k.old.hash:
		k.arrivals, k.same = k.arrivals+1, &s
	default:
		k.arrivals++
		if k.other == nil || s.place > k.other.place {
			k.other = &s
		}
	}
}

func (d *difference) classify(bucket int, k keyHistory) error {
	d.Doubled += int64(max(k.arrivals-1, 0))
	switch {
	case k.other != nil:
		if k.left {
			d.Changed++
		} else {
			d.Added++
		}
		if k.written {
			d.Overwritten++
		} else {
			d.arriving[k.other.place>>32].stray.Add(uint32(k.other.place))
		}
	case k.same != nil:
		d.Moved++
		return d.moved.Add(binary.BigEndian.AppendUint64(nil, k.same.place), binary.BigEndian.AppendUint64(nil, k.old.place))
	case k.left:
		d.Gone++
		d.gone[bucket].Add(k.old.place)
	}
	return nil
}

// stray describes the rows that only a person can accept. An added row may double one that did not move.
func (o Outside) stray() string {
	var parts []string
	for i, n := range []int64{o.Added, o.Changed, o.Doubled} {
		if noun := []string{"new", "changed", "doubled"}[i] + " row"; n == 1 {
			parts = append(parts, "1 "+noun)
		} else if n > 1 {
			parts = append(parts, fmt.Sprintf("%d %ss", n, noun))
		}
	}
	return strings.Join(parts, " and ")
}
