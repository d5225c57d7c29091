package paimon

import (
	"context"
	"slices"

	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// installSchemas gives the table each schema that it lacks, up to the commit's. Paimon
// finds a file's columns by their names in its schema, so even one that no snapshot had is needed.
func (t *table) installSchemas(ctx context.Context, guard lake.Guard, base *state, commit lake.Commit) (newest, cover *tableSchema, err error) {
	newest = base.schema
	lacking := slices.DeleteFunc(slices.Clone(commit.Earlier), func(s *schema.Schema) bool { return s.ID <= newest.columnsID || s.ID >= commit.Columns.ID })
	if commit.Columns.ID != newest.columnsID || base.head.Altered != "" || base.head.Outdated {
		lacking = append(lacking, commit.Columns)
	}
	if cover, err = t.cover(ctx, guard, newest, lacking); err != nil {
		return nil, nil, err
	}
	for _, columns := range lacking {
		if err := t.Check(t.layout, columns); err != nil {
			return nil, nil, err
		}
		if err := t.putSchema(ctx, guard, t.nextSchema(newest, columns)); err != nil {
			return nil, nil, err
		}
		if newest, err = t.schemaOf(ctx, newest.ID+1); err != nil {
			return nil, nil, err
		}
	}
	return newest, cover, nil
}

// Paimon reads null for a column that a file lacks, and shows the columns of the schema file with the
// highest id, whatever the snapshot. A commit that writes a default into the files needs its schema
// file first. So a cover, which has the commit's other columns under a higher id, hides that file until the
// commit is made. It is right for the files before the commit, and for those after it.

// coverOption marks a cover. A cover keeps Tarn's id of the old columns, so that after a crash the next commit installs the new.
const coverOption = "tarn.cover"

// cover stores a cover if one of the schemas that are to follow newest adds a default. Else it returns nil.
func (t *table) cover(ctx context.Context, guard lake.Guard, newest *tableSchema, following []*schema.Schema) (*tableSchema, error) {
	isNewDefault := func(f schema.Field) bool { return f.Default != nil && newest.names.Index(f.ID) < 0 }
	if !slices.ContainsFunc(following, func(s *schema.Schema) bool { return slices.ContainsFunc(s.Fields, isNewDefault) }) {
		return nil, nil
	}
	last := *newest
	for _, s := range following {
		last.ID, last.HighestFieldID = last.ID+1, max(last.HighestFieldID, highestID(s.Fields))
	}
	shown := slices.DeleteFunc(slices.Clone(following[len(following)-1].Fields), isNewDefault)
	cover := t.nextSchema(&last, &schema.Schema{ID: newest.columnsID, Fields: shown})
	cover.Options[coverOption] = "true"
	// isCurrent looks only for the next schema id, and would miss a cover above it. So the cached state must go.
	defer t.seen.Store(nil)
	return cover, t.putSchema(ctx, guard, cover)
}

// uncover shows the commit's columns, once its snapshot is stored. After a crash the next commit does so.
func (c *pendingCommit) uncover(ctx context.Context) error {
	if c.covered == nil {
		return nil
	}
	return c.putSchema(ctx, c.guard, c.nextSchema(c.covered, c.Columns))
}
