package snapshot

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// A view is staged as a round would write it, but into a fork of the readable
// snapshot. Each later view over that snapshot is one more commit to the fork.

// stagedProperty marks a staged snapshot, and names the readable one under it.
const stagedProperty = "tarn.staged-on"

// chain is the views staged over one readable snapshot, on which it holds a lease.
// After an error it can only be retired.
type chain struct {
	// scratch is the table's storage with the fork for its lake table, so that new files go to the chain's folder.
	scratch *Storage
	tablets Tablets
	from    *Readable
	release func()
	fork    lake.Fork
	buckets []stagedBucket

	// The rest describes the newest view. It has no metadata until one is staged.
	metadata lake.Metadata
	schemaID int
	// keys are the objects in the chain's folder that the view, or the next staging, needs.
	keys map[string]bool
}

// stagedBucket is a tablet's share of the newest view.
type stagedBucket struct {
	cut dv.Masks
	// spans are in order of offset, and hold every live row of the cut's tail.
	spans []span
}

// span is the files that were written from the changelog, from start up to the next span.
type span struct {
	start ids.Offset
	// rowsBefore counts the rows that the tail made below start.
	rowsBefore int64
	files      []WrittenFile
}

// chainDir has the snapshot's id in it, so that the next process knows what readers may be using.
func chainDir(root string, from ids.SnapshotID, unique uint64) string {
	return path.Join(root, fmt.Sprintf("%d-%016x", from, unique))
}

func snapshotOfChain(name string) ids.SnapshotID {
	digits, _, _ := strings.Cut(name, "-")
	id, _ := strconv.ParseInt(digits, 10, 64)
	return ids.SnapshotID(id)
}

// newChain starts a chain, whose folder's name ends in suffix.
func (s *Stager) newChain(ctx context.Context, from *Readable, suffix string) (*chain, error) {
	table, servable := s.storage.Lake.(lake.Servable)
	if !servable {
		return nil, errs.Invalidf("the table's lake format has no live view")
	}
	dir := chainDir(s.root, from.ID, s.storage.Env.Uint64()) + suffix
	fork, err := table.Fork(ctx, from.ID, dir)
	if err != nil {
		return nil, err
	}
	ch := &chain{scratch: &Storage{s.storage.Config}, tablets: s.term, from: from, fork: fork}
	ch.scratch.Lake, ch.scratch.Dir = fork, dir
	for _, base := range from.Bases {
		ch.buckets = append(ch.buckets, stagedBucket{cut: dv.At(base.Tiered)})
	}
	return ch, nil
}

func (ch *chain) moved(cut tableCut) bool {
	return !slices.EqualFunc(ch.buckets, cut.cuts, func(b stagedBucket, m dv.Masks) bool { return b.cut.End == m.End })
}

func (ch *chain) shows(cut tableCut) bool {
	return ch.metadata.Location != "" && ch.schemaID == cut.settings.Codec.Schema.ID && !ch.moved(cut)
}

// A bucket has up to looseSpans spans as they come. Beyond that a new span takes in
// those before it that are at most twice its size, up to mergedRecords. So a row is
// written a logarithmic number of times, and files grow with rows and not with loads.
const (
	looseSpans    = 8
	mergedRecords = 1 << 18
)

// spansToKeep returns how many spans stay as they are when the records [from, to) are staged.
func spansToKeep(spans []span, from, to ids.Offset) int {
	kept := len(spans)
	if kept < looseSpans || from == to {
		return kept
	}
	for kept > 0 && from-spans[kept-1].start <= 2*(to-from) && to-spans[kept-1].start <= mergedRecords {
		kept--
		from = spans[kept].start
	}
	return kept
}

// nextSpan returns the span that a bucket's rows up to cut are to be written as, and how many spans precede it.
func (b stagedBucket) nextSpan(cut dv.Masks) (next span, kept int) {
	kept = spansToKeep(b.spans, b.cut.End, cut.End)
	if kept < len(b.spans) {
		return span{start: b.spans[kept].start, rowsBefore: b.spans[kept].rowsBefore}, kept
	}
	return span{start: b.cut.End, rowsBefore: b.cut.TailRows}, kept
}

// bytesToStage returns about how much of the changelog staging the cut reads.
func (ch *chain) bytesToStage(ctx context.Context, cut tableCut) (total int64, err error) {
	for bucket, b := range ch.buckets {
		if next, _ := b.nextSpan(cut.cuts[bucket]); next.start < cut.cuts[bucket].End {
			_, bytes, err := ch.tablets.Tablet(bucket).Since(ctx, next.start)
			if err != nil {
				return 0, err
			}
			total += bytes
		}
	}
	return total, nil
}

// stage makes the cut the newest view. It returns the keys that only older views need.
func (ch *chain) stage(ctx context.Context, cut tableCut) (dropped []string, err error) {
	columns := cut.settings.filledColumns(ch.from)
	head, err := ch.fork.Head(ctx)
	if err != nil {
		return nil, err
	}
	current := head.Current.ID
	if ch.moved(cut) || head.SchemaID != columns.ID || head.Altered != "" {
		if current, err = ch.commit(ctx, head, cut, columns); err != nil {
			return nil, err
		}
	}
	metadata, keys, err := ch.publish(ctx, current, columns)
	if err != nil {
		return nil, err
	}
	for key := range ch.keys {
		if !keys[key] {
			dropped = append(dropped, key)
		}
	}
	ch.metadata, ch.keys, ch.schemaID = metadata, keys, columns.ID
	return dropped, nil
}

func (ch *chain) commit(ctx context.Context, head lake.Head, cut tableCut, columns *schema.Schema) (ids.SnapshotID, error) {
	commit := lake.Commit{Base: head, Columns: columns, Options: cut.settings.Lake, Deletes: map[string]*roaring.Bitmap{}}
	var unwritten []dv.Masks
	var offsets []string
	for bucket, masks := range cut.cuts {
		b := &ch.buckets[bucket]
		next, kept := b.nextSpan(masks)
		for _, merged := range b.spans[kept:] {
			for _, file := range merged.files {
				commit.Removed = append(commit.Removed, file.Path)
			}
		}
		b.spans = append(b.spans[:kept], next)
		unwritten = append(unwritten, dv.Masks{
			Start: next.start, End: masks.End, Log: masks.Log.From(next.start), TailRows: masks.TailRows - next.rowsBefore,
		})
		offsets = append(offsets, strconv.FormatUint(uint64(masks.End), 10))
	}
	if err := ch.mask(ctx, cut, &commit); err != nil {
		return 0, err
	}
	written, err := ch.scratch.WriteCuts(ctx, ch.tablets, unwritten, cut.settings)
	if err != nil {
		return 0, err
	}
	for _, file := range written {
		spans := ch.buckets[file.Bucket].spans
		spans[len(spans)-1].files = append(spans[len(spans)-1].files, file)
		commit.Added = append(commit.Added, file.DataFile)
	}
	for bucket := range ch.buckets {
		ch.buckets[bucket].advance(cut.cuts[bucket], commit.Removed)
	}
	commit.Properties = map[string]string{OffsetsProperty: strings.Join(offsets, ","), stagedProperty: strconv.FormatInt(int64(ch.from.ID), 10)}
	committed, err := ch.fork.Commit(ctx, lake.Unguarded, commit)
	return committed.ID, err
}

func (b *stagedBucket) advance(cut dv.Masks, removed []string) {
	for i := range b.spans {
		b.spans[i].files = slices.DeleteFunc(b.spans[i].files, func(f WrittenFile) bool { return slices.Contains(removed, f.Path) })
	}
	b.cut, b.spans = cut, slices.DeleteFunc(b.spans, func(s span) bool { return len(s.files) == 0 })
}

// mask gives a new deletion vector to each file that lost rows since the last view, or drops it if none is left.
func (ch *chain) mask(ctx context.Context, cut tableCut, commit *lake.Commit) error {
	lost := map[string]*roaring.Bitmap{}
	for bucket, b := range ch.buckets {
		if err := ch.locate(ctx, b.spans, cut.cuts[bucket].Log.Since(b.cut.Log), lost); err != nil {
			return err
		}
	}
	files, err := ch.fork.Files(ctx, commit.Base.Current.ID, commit.Columns)
	if err != nil {
		return err
	}
	for _, file := range files {
		dead := lost[file.Path]
		if id, bucket, inLake := ch.from.File(file.Path); inLake {
			// Masks only grow.
			now, before := cut.cuts[bucket].Lake[id], ch.buckets[bucket].cut.Lake[id]
			if now != nil && (before == nil || now.GetCardinality() > before.GetCardinality()) {
				dead = now
			}
		}
		if dead == nil {
			continue
		}
		masked, err := ch.fork.ReadDeletes(ctx, file)
		if err != nil {
			return err
		}
		dead = dv.Union(masked, dead)
		if int64(dead.GetCardinality()) == file.Rows {
			commit.Removed = append(commit.Removed, file.Path)
		} else {
			commit.Deletes[file.Path] = dead
		}
	}
	return nil
}

// locate adds to found, by path, the positions of sorted RowIds in the files of all spans but the last, which has none yet.
func (ch *chain) locate(ctx context.Context, spans []span, sorted []ids.RowID, found map[string]*roaring.Bitmap) error {
	for i, s := range spans[:len(spans)-1] {
		first, _ := slices.BinarySearch(sorted, ids.RowID(s.start))
		end, _ := slices.BinarySearch(sorted, ids.RowID(spans[i+1].start))
		for _, file := range s.files {
			if first == end {
				break
			}
			sst, err := ch.scratch.SSTs().Read(ctx, file.SST)
			if err == nil {
				found[file.Path], err = sst.Locate(sorted[first:end])
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// publish stores the fork's metadata, and returns it with the chain's new keys.
func (ch *chain) publish(ctx context.Context, current ids.SnapshotID, columns *schema.Schema) (lake.Metadata, map[string]bool, error) {
	metadata, needed, err := ch.fork.Publish(ctx)
	if err != nil {
		return metadata, nil, err
	}
	files, err := ch.fork.Files(ctx, current, columns)
	for _, file := range files {
		for _, location := range []string{file.Path, file.Deletes.Path} {
			if key, err := ch.scratch.Store.Key(location); err == nil {
				needed = append(needed, key)
			}
		}
	}
	for _, b := range ch.buckets {
		for _, s := range b.spans {
			for _, file := range s.files {
				needed = append(needed, ch.scratch.SSTs().Key(file.SST))
			}
		}
	}
	keys := map[string]bool{}
	for _, key := range needed {
		if strings.HasPrefix(key, ch.scratch.Dir+"/") {
			keys[key] = true
		}
	}
	return metadata, keys, err
}
