package iceberg

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/parquetio"
)

// Another engine may leave several position delete files for one data file, one for
// several, or some whose data files are gone. Tarn reads those, and its next commit replaces them.

// visitPositions makes a visitor of positionDeleteFields' rows.
func visitPositions(visit func(path string, position int64) error) parquetio.RowVisitor {
	return func(_ uint32, row []schema.Value) error {
		path, hasPath := row[0].(string)
		position, hasPosition := row[1].(int64)
		if !hasPath || !hasPosition {
			return errs.Corruptf("a position delete lacks its file or its position")
		}
		return visit(path, position)
	}
}

// foreignPositionFields lets the columns be optional, as some engines write them.
var foreignPositionFields = []schema.Field{
	{ID: pathFieldID, Name: "file_path", Type: schema.Type{Kind: schema.String}},
	{ID: positionFieldID, Name: "pos", Type: schema.Type{Kind: schema.Long}},
}

// InspectPositions returns what a Parquet file deletes, by data file. It is nil unless that is a position delete file.
func InspectPositions(ctx context.Context, file *parquetio.File) (map[string]*roaring.Bitmap, error) {
	if !file.Has(pathFieldID) || !file.Has(positionFieldID) {
		return nil, nil
	}
	byPath := map[string]*roaring.Bitmap{}
	return byPath, file.EachRow(ctx, foreignPositionFields, visitPositions(func(path string, position int64) error {
		if position != int64(uint32(position)) {
			return errs.Corruptf("it masks position %d, which no data file has", position)
		}
		if byPath[path] == nil {
			byPath[strings.Clone(path)] = roaring.New()
		}
		byPath[path].Add(uint32(position))
		return nil
	}))
}

// addPositions adds what a position delete file masks to the data files that it applies to.
func (t *lakeTable) addPositions(ctx context.Context, to listing, deletes *entry) error {
	stored := deletes.file.Deletes
	if only := deletes.file.Path; only != "" {
		file := to.target(deletes, only)
		if file == nil {
			return nil
		} else if strings.HasSuffix(stored.Path, ownPositionsSuffix) && file.Deletes.Path == "" {
			file.Deletes = stored
			return nil
		}
	}
	if err := t.checkInside(stored.Path); err != nil {
		return err
	}
	return t.eachRow(ctx, lake.DataFile{Path: stored.Path, Rows: stored.Rows}, foreignPositionFields, visitPositions(func(path string, position int64) error {
		file := to.target(deletes, path)
		if file == nil || position < 0 || position >= file.Rows || deletes.file.Path != "" && path != deletes.file.Path {
			return nil
		}
		if file.Deletes.Resolved == nil {
			before, err := t.ReadDeletes(ctx, *file)
			if err != nil {
				return err
			}
			file.Deletes = lake.DeletionVector{Path: stored.Path, Rows: file.Deletes.Rows, Resolved: before}
		}
		if file.Deletes.Resolved.CheckedAdd(uint32(position)) {
			file.Deletes.Rows++
		}
		return nil
	}))
}

// restatePositions adds to the commit the masks that its parent holds in another form than the commit
// writes. It returns the position delete files that are not, by themselves, the mask of a data file.
func (c *pendingCommit) restatePositions(ctx context.Context, held contents) (obsolete []*entry, err error) {
	positions := held.positionDeletes()
	if len(positions) == 0 {
		return nil, nil
	}
	files, err := c.listFiles(ctx, held)
	if err != nil {
		return nil, err
	}
	masks, removed, inUse := map[string]*roaring.Bitmap{}, map[string]bool{}, map[string]bool{}
	maps.Copy(masks, c.Deletes)
	for _, path := range c.Removed {
		removed[path] = true
	}
	for _, f := range files {
		if f.Deletes.Parquet {
			inUse[f.Deletes.Path] = true
		}
		outdated := f.Deletes.Resolved != nil || f.Deletes.Parquet && c.formatVersion() >= vectorsVersion
		if _, replaced := masks[f.Path]; replaced || removed[f.Path] || !outdated {
			continue
		}
		// A damaged file stays for a repair to find, and must not hold up the commits before that.
		if mask, err := c.ReadDeletes(ctx, f); err == nil {
			masks[f.Path] = mask
		} else if !errors.Is(err, errs.ErrCorrupt) {
			return nil, err
		}
	}
	c.Deletes = masks
	return slices.DeleteFunc(positions, func(e *entry) bool { return inUse[e.file.Deletes.Path] }), nil
}
