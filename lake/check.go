package lake

import (
	"io/fs"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// CheckLayout refuses a table that no format could hold. Each format's Check starts with it.
func CheckLayout(layout catalog.Layout, columns *schema.Schema) error {
	for _, name := range []string{layout.Namespace, layout.Name} {
		if !fs.ValidPath(name) || name == "." || strings.ContainsAny(name, `/\`) {
			return errs.Invalidf("%q cannot name a folder of the lake", name)
		}
	}
	if err := schema.Check(columns.Fields); err != nil {
		return err
	}
	for i, id := range layout.Key {
		if columns.Index(id) < 0 {
			return errs.Invalidf("the key's column %d is not among the columns", i+1)
		}
		switch f := columns.Fields[columns.Index(id)]; {
		case f.Type.Nested() || f.Type.Floating():
			return errs.Invalidf("column %q is a %s, which cannot be part of a key", f.Name, f.Type)
		case slices.Contains(layout.Key[:i], id):
			return errs.Invalidf("column %q is in the key twice", f.Name)
		}
	}
	switch {
	case len(layout.Key) == 0:
		return errs.Invalidf("the table needs a key")
	case !slices.Contains(layout.Key, layout.BucketKey):
		return errs.Invalidf("the bucket key must be a column of the key")
	case layout.Buckets < 1 || layout.Buckets > math.MaxInt32:
		return errs.Invalidf("a table cannot have %d buckets", layout.Buckets)
	}
	for _, p := range layout.Partitions {
		if columns.Index(p.FieldID) < 0 {
			return errs.Invalidf("the table is partitioned by a column that it would not have (field id %d)", p.FieldID)
		}
	}
	return nil
}

// CheckFiles refuses a commit whose files and masks do not fit the snapshot that it changes, and returns the
// set of removed paths. rowsOf gives the rows of each of that snapshot's data files, and false for any other path.
func (c Commit) CheckFiles(rowsOf func(path string) (int64, bool)) (removed map[string]bool, _ error) {
	added, removed := map[string]int64{}, map[string]bool{}
	for _, f := range c.Added {
		_, present := rowsOf(f.Path)
		_, repeated := added[f.Path]
		_, masked := c.Deletes[f.Path]
		switch {
		case f.Path == "":
			return nil, errs.Invalidf("the commit adds a file without a path")
		case !masked && f.Deletes != (DeletionVector{}):
			return nil, errs.Invalidf("the commit adds %s without the positions of its deletion vector", f.Path)
		case present || repeated:
			return nil, errs.Invalidf("the commit would put %s in the table twice", f.Path)
		}
		added[f.Path] = f.Rows
	}
	for _, path := range c.Removed {
		if _, present := rowsOf(path); !present || removed[path] {
			return nil, errs.Invalidf("the commit removes %s, which is not in the table", path)
		}
		removed[path] = true
	}
	for _, path := range slices.Sorted(maps.Keys(c.Deletes)) {
		rows, present := added[path]
		if !present {
			rows, present = rowsOf(path)
		}
		switch mask := c.Deletes[path]; {
		case !present:
			return nil, errs.Invalidf("the commit masks rows of %s, which is not in the table", path)
		case !removed[path] && mask != nil && !mask.IsEmpty() && int64(mask.Maximum()) >= rows:
			return nil, errs.Invalidf("the commit masks position %d of %s, which has %d rows", mask.Maximum(), path, rows)
		}
	}
	return removed, nil
}
