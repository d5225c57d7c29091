package iceberg

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/lake"
)

// writeFields makes a file of any columns with Tarn's own writer.
func (f *fixture) writeFields(fields []schema.Field, records ...record) lake.DataFile {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema.ArrowSchema(fields))
	for _, r := range records {
		for i, v := range r {
			schema.AppendValue(builder.Field(i), v)
		}
	}
	file := lake.NewFile{Columns: &schema.Schema{Fields: fields}}
	return must(lake.WriteFile(ctx, f.store, f, file, slices.Values([]arrow.RecordBatch{builder.NewRecordBatch()})))
}

func (f *fixture) rollBack(to ids.SnapshotID) {
	f.edit(func(b *table.MetadataBuilder) error { return b.SetSnapshotRef("main", int64(to), table.BranchRef) })
}

func TestRewriteCarriesLineage(t *testing.T) {
	t.Parallel()
	// Check refuses the very names, and columns match by id.
	f := newFixture(t, testLayout(1), "id long, _ROW_ID string")
	expect.Error(t, f.Check(f.layout, parseColumns("id long, _row_id long")), errs.ErrInvalid, "reserves")
	a, b := f.write(record{int64(1), "a"}, record{int64(2), "b"}), f.write(record{int64(3), "c"})
	f.add(a)
	f.add(b)
	// The second commit carried the first file into a new manifest, which takes ids for both.
	equal(t, "lineage", []lake.Lineage{f.files()[0].Lineage, f.files()[1].Lineage}, "[{true 0 1} {true 2 2}]")
	before := f.scan(table.WithRowLineage())
	equal(t, "rows", before, "[[1 a 0 1] [2 b 1 1] [3 c 2 2]]")

	fields := slices.Concat(f.columns.Fields, f.LineageFields())
	var records []record
	for _, file := range f.files() {
		check(f.eachRow(ctx, file, fields, func(position uint32, r record) error {
			equal(t, "stored lineage", r[2:], "[<nil> <nil>]")
			records = append(records, record{r[0], strings.Clone(r[1].(string)), file.Lineage.FirstRow + int64(position), file.Lineage.Sequence})
			return nil
		}))
	}
	merged := f.writeFields(fields, records...)
	s := f.commit(lake.Commit{Added: []lake.DataFile{merged}, Removed: []string{a.Path, b.Path}, Replace: true})
	equal(t, "operation", s.Operation, "replace")
	equal(t, "rows with lineage", f.scan(table.WithRowLineage()), before)
	equal(t, "rows", f.scan(), "[[1 a] [2 b] [3 c]]")
	records = nil
	check(f.eachRow(ctx, f.files()[0], f.LineageFields(), func(_ uint32, r record) error {
		records = append(records, slices.Clone(r))
		return nil
	}))
	equal(t, "stored lineage", records, "[[0 1] [1 1] [2 2]]")
}

func TestRemovedFileLeavesNoValueBehind(t *testing.T) {
	t.Parallel()
	// holds reports whether an entry of the current snapshot, deleted ones too, has the secret.
	holds := func(f *fixture) (found bool) {
		for _, m := range f.manifests() {
			for _, e := range must(ice.ReadManifest(m, bytes.NewReader(f.read(f.keyOf(m.FilePath()))), false)) {
				d := e.DataFile()
				found = found || strings.Contains(d.FilePath()+string(d.LowerBoundValues()[2])+string(d.UpperBoundValues()[2]), "secret")
			}
		}
		return found
	}
	for _, partitions := range [][]schema.Partition{nil, {{FieldID: 2, Transform: schema.Identity}}} {
		f := newFixture(t, testLayout(1, partitions...), "id long, v string")
		erased := f.write(record{int64(1), "secret"})
		f.add(erased, f.write(record{int64(2), "other"}))
		equal(t, "the value is there at first", holds(f), true)
		if f.commit(lake.Commit{Removed: []string{erased.Path}}); partitions != nil {
			f.add() // A deleted entry must name its partition.
		}
		equal(t, "the value is still there", holds(f), false)
	}
}

func TestRestoreLeavesOtherEnginesCommitsBehind(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long, n int")
	a := f.write(record{int64(1), int64(1)}, record{int64(2), int64(2)})
	own := f.commit(lake.Commit{Added: []lake.DataFile{a}, Deletes: masks{a.Path: roaring.BitmapOf(0)}})
	f.commitForeign("main", 0, f.foreignData("x", ice.OrcFile))
	f.alterForeign("id long, m long, extra int")
	f.repartitionForeign()
	f.edit(func(b *table.MetadataBuilder) error { return b.RemoveSnapshotRef(tarnTag) })

	stale := f.now()
	s := f.commit(lake.Commit{Restore: &own.ID, Added: []lake.DataFile{f.write(record{int64(3), nil})}})
	head := f.now()
	equal(t, "head", []any{head.Current.ID, head.Tarn.ID, s.Parent, head.Altered, s.Properties["total-records"]}, []any{s.ID, s.ID, own.ID, "", 3})
	equal(t, "rows", f.scan(), "[[2 2] [3 <nil>]]")
	_, err := f.Commit(ctx, lake.Unguarded, lake.Commit{Base: stale, Columns: f.columns, Restore: &own.ID})
	expect.Error(t, err, lake.ErrConflict, "")
	_, err = f.try(lake.Commit{Restore: new(ids.SnapshotID(7))})
	expect.Error(t, err, errs.ErrCorrupt, "no snapshot 7")

	s = f.commit(lake.Commit{Restore: new(ids.NoSnapshot), Added: []lake.DataFile{a}})
	equal(t, "parent", s.Parent, ids.NoSnapshot)
	equal(t, "rows", f.scan(), "[[1 1] [2 2]]")

	f.evolve("id long, n long")
	f.add()
	f.commit(lake.Commit{Restore: &own.ID})
	equal(t, "rows from before a widening", f.scan(table.WithRowFilter(ice.EqualTo(ice.Reference("n"), int64(2)))), "[[2 2]]")
}

func TestRolledBack(t *testing.T) {
	t.Parallel()
	foreign := func(f *fixture) ids.SnapshotID {
		f.commitForeign("main", 0, f.foreignData(f.env.UUID().String(), ice.ParquetFile))
		return f.now().Current.ID
	}
	orphan := func(f *fixture) {
		snapshots := f.stored().oldestFirst()
		snapshots[len(snapshots)-1].ParentSnapshotID = nil
		f.rewrite(map[string]any{"snapshots": snapshots})
	}
	for name, c := range map[string]struct {
		want   bool
		change func(f *fixture, first ids.SnapshotID)
	}{
		"nothing":               {false, func(*fixture, ids.SnapshotID) {}},
		"commits":               {false, func(f *fixture, _ ids.SnapshotID) { foreign(f); foreign(f) }},
		"rollback":              {true, (*fixture).rollBack},
		"rollback and a commit": {true, func(f *fixture, first ids.SnapshotID) { f.rollBack(first); foreign(f) }},
		"rollback to a snapshot that then expired": {true, func(f *fixture, first ids.SnapshotID) { f.rollBack(first); foreign(f); f.expire(first) }},
		"an expired link":                          {false, func(f *fixture, _ ids.SnapshotID) { link := foreign(f); foreign(f); f.expire(link) }},
		"an expired link whose id was cleared":     {false, func(f *fixture, _ ids.SnapshotID) { link := foreign(f); foreign(f); f.expire(link); orphan(f) }},
		"a replaced table":                         {true, func(f *fixture, _ ids.SnapshotID) { foreign(f); foreign(f); orphan(f) }},
		"no main branch": {true, func(f *fixture, _ ids.SnapshotID) {
			f.edit(func(b *table.MetadataBuilder) error { return b.RemoveSnapshotRef("main") })
		}},
		"no tag": {false, func(f *fixture, first ids.SnapshotID) {
			f.edit(func(b *table.MetadataBuilder) error {
				return errors.Join(b.RemoveSnapshotRef(tarnTag), b.SetSnapshotRef("main", int64(first), table.BranchRef))
			})
		}},
	} {
		f := newFixture(t, testLayout(1), "id long")
		c.change(f, f.addSnapshots(2)[0])
		equal(t, "rolled back after "+name, f.now().RolledBack, c.want)
	}
}

func TestTimelineRepeatsASnapshotAfterARollback(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testLayout(1), "id long")
	s := f.addSnapshots(2)
	f.rollBack(s[0])
	equal(t, "timeline", idsOf(f.Timeline(ctx)), snapshotIDs{s[0], s[1], s[0]})
}
