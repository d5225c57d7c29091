package unionread

import (
	"cmp"
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/base/parallel"
	"github.com/tarn-db/tarn/internal/data/expr"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// Plan is the table at one read point, ready to be read once.
// Scan, Count or Release must be called, to end its lease.
type Plan struct {
	table    Table
	query    api.Query
	filter   *expr.Filter
	output   []schema.Field
	snapshot ids.SnapshotID
	ends     map[int]ids.Offset
	release  func()
	// past is set for any retained snapshot, as opposed to one that was readable when it was leased.
	past  bool
	files []plannedFile
	tails []plannedTail
}

type plannedFile struct {
	lake.DataFile
	// lakeDV is nil if the changelog has retracted none of the file's rows.
	lakeDV *roaring.Bitmap
}

type plannedTail struct {
	Tail
	liveRows int64
}

// NewPlan picks the files of a leased point that the filter can match, and fetches their masks.
// table has the point's columns. The plan takes over release, and calls it also if it fails.
func NewPlan(ctx context.Context, table Table, query api.Query, point Point, release func()) (*Plan, error) {
	p, err := parseQuery(table, query)
	if err != nil {
		release()
		return nil, err
	}
	p.snapshot, p.ends, p.release = point.Snapshot, point.Ends, release
	plan := p.planBuckets
	if p.past {
		plan = p.planPast
	}
	if err := plan(ctx); err != nil {
		p.release()
		return nil, err
	}
	return p, nil
}

// parseQuery returns a plan that has the query's columns and filter, and no rows yet.
func parseQuery(table Table, query api.Query) (p *Plan, err error) {
	p = &Plan{table: table, query: query, past: !PastOf(query).IsZero(), release: func() {}}
	if query.At != "" && (p.past || query.LakeOnly) {
		return nil, ErrPinAndLake
	}
	if p.output, err = selectColumns(table.Columns, query.Columns); err != nil {
		return nil, err
	}
	p.filter, err = expr.Parse(query.Where, table.Columns)
	return p, err
}

func (p *Plan) planBuckets(ctx context.Context) error {
	all, err := p.listFiles(ctx)
	if err != nil {
		return err
	}
	byBucket := make([][]plannedFile, p.table.Layout.Buckets)
	for _, file := range all {
		if p.mayMatch(file) {
			byBucket[file.Bucket] = append(byBucket[file.Bucket], plannedFile{DataFile: file})
		}
	}
	buckets := p.buckets()
	tails := make([]plannedTail, len(buckets))
	err = parallel.Calls(len(buckets), p.table.Far, func(i int) (err error) {
		files := byBucket[buckets[i]]
		slices.SortFunc(files, p.compareFiles)
		if !p.query.LakeOnly && p.query.Limit != api.NoRows {
			tails[i], err = p.fetchMasks(ctx, buckets[i], files)
		}
		return err
	})
	for _, bucket := range buckets {
		p.files = append(p.files, byBucket[bucket]...)
	}
	p.tails = slices.DeleteFunc(tails, func(tail plannedTail) bool { return tail.liveRows == 0 })
	return err
}

func (p *Plan) mayMatch(file lake.DataFile) bool {
	return p.filter.MayMatch(func(f schema.Field) schema.Stats { return p.fileStats(file, f) })
}

// fileStats prefers an identity partition's value, which is exact where a long string's bounds are cut short.
func (p *Plan) fileStats(file lake.DataFile, f schema.Field) schema.Stats {
	for level, partition := range p.table.Layout.Partitions {
		if partition.FieldID == f.ID && partition.Transform == schema.Identity && file.Partition != nil {
			return schema.ConstantStats(file.Partition[level], file.Rows)
		}
	}
	return file.Stats[f.ID]
}

// compareFiles makes a scan's order repeatable, and key order where files do not overlap.
func (p *Plan) compareFiles(a, b plannedFile) int {
	key := p.table.Layout.Key[0]
	order := 0
	if first, second := a.Stats[key].Min, b.Stats[key].Min; first != nil && second != nil {
		order = schema.Compare(first, second)
	}
	return cmp.Or(order, cmp.Compare(a.Path, b.Path))
}

// buckets lists the buckets that the filter can match.
func (p *Plan) buckets() []int {
	layout, columns := p.table.Layout, p.table.Columns
	var buckets []int
	values, finite := p.filter.Values(layout.BucketKey)
	if !finite {
		for bucket := range layout.Buckets {
			buckets = append(buckets, bucket)
		}
		return buckets
	}
	keyType := columns.Fields[columns.Index(layout.BucketKey)].Type
	bucketOf := p.table.Format.Bucketer(keyType, layout.Buckets)
	for _, v := range values {
		if v != nil {
			buckets = append(buckets, bucketOf(schema.AppendPlain(nil, keyType, v)))
		}
	}
	slices.Sort(buckets)
	return slices.Compact(buckets)
}

// fetchMasks gives files their LakeDv.
func (p *Plan) fetchMasks(ctx context.Context, bucket int, files []plannedFile) (plannedTail, error) {
	paths := make([]string, len(files))
	for i, file := range files {
		paths[i] = file.Path
	}
	end, leased := p.ends[bucket]
	if !leased {
		return plannedTail{}, errs.Newf(errs.ErrRetry, "the table's columns changed while the read was planned. Start it again")
	}
	masks, err := p.table.Source.GetLakeDvSnapshot(ctx, p.snapshot, bucket, paths, end)
	if err != nil {
		return plannedTail{}, err
	}
	for i := range files {
		files[i].lakeDV = masks.Lake[files[i].Path]
	}
	return plannedTail{Tail{Bucket: bucket, From: masks.Start, To: masks.End, Masked: masks.Log}, masks.TailRows - masks.Log.Count()}, nil
}

// mask returns every position of file that the read leaves out, or nil.
func (p *Plan) mask(ctx context.Context, file plannedFile) (*roaring.Bitmap, error) {
	if file.Deletes.Rows == 0 {
		return file.lakeDV, nil
	}
	committed, err := p.table.Lake.ReadDeletes(ctx, file.DataFile)
	return dv.Union(committed, file.lakeDV), err
}

// Count returns how many rows match. Without a filter it reads no data file (R6).
func (p *Plan) Count(ctx context.Context) (count int64, err error) {
	if p.filter != nil {
		p.output, p.query.RowID = nil, false
		return CountRows(p.Scan(ctx, func() {}))
	}
	defer p.release()
	for _, file := range p.files {
		masked := file.Deletes.Rows
		if file.lakeDV != nil {
			mask, err := p.mask(ctx, file)
			if err != nil {
				return 0, err
			}
			masked = int64(mask.GetCardinality())
		}
		count += file.Rows - masked
	}
	for _, tail := range p.tails {
		count += tail.liveRows
	}
	if most := mostRows(p.query); most >= 0 {
		count = min(count, most)
	}
	return count, nil
}

// mostRows returns a query's limit, or -1 if it has none.
func mostRows(query api.Query) int64 {
	if query.Limit == api.NoRows {
		return 0
	}
	return cmp.Or(query.Limit, -1)
}
