package paimon

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// The kinds of row that retract their key.
const (
	updateBefore int64 = 1
	deleteRow    int64 = 3
)

// mostUnmergedRows bounds the memory that the keys of one tree's unmerged files take.
const mostUnmergedRows = 8 << 20

// Foreign gives the rows that Paimon's next compaction would leave, so that a recovery can adopt writes that wait for one.
func (t *table) Foreign(ctx context.Context, id ids.SnapshotID, columns *schema.Schema) ([]lake.DataFile, string, error) {
	l, err := t.list(ctx, id, false)
	if err != nil || !slices.ContainsFunc(l.entries, (*entry).unmerged) {
		return l.files, l.objection, err
	}
	files, trees := slices.Clone(l.files), map[tree][]int{}
	for i, e := range l.entries {
		trees[e.tree()] = append(trees[e.tree()], i)
	}
	for _, members := range trees {
		var unmergedRows int64
		for _, i := range members {
			if l.entries[i].unmerged() {
				unmergedRows += files[i].Rows
			}
		}
		if unmergedRows > mostUnmergedRows {
			return nil, "", errs.Stoppedf("%s. They are too many for Tarn to merge: run that compaction", l.objection)
		}
		// The newest come first.
		slices.SortStableFunc(members, func(i, j int) int {
			a, b := l.entries[i].File, l.entries[j].File
			return cmp.Or(cmp.Compare(a.Level, b.Level), cmp.Compare(b.MaxSequence, a.MaxSequence))
		})
		m := merge{table: t, fields: append(sortKey(t.layout, columns), kindField), newer: map[xxh3.Uint128]struct{}{}}
		for n := 0; unmergedRows > 0 && n < len(members); n++ {
			if err := m.mask(ctx, &files[members[n]], l.entries[members[n]].unmerged()); err != nil {
				return nil, "", err
			}
		}
	}
	return files, l.objection, nil
}

// merge goes through the files of one tree, from the newest.
type merge struct {
	*table
	// fields are the key, and then the kind of row.
	fields []schema.Field
	// newer has hashes of the keys in the unmerged files so far.
	newer map[xxh3.Uint128]struct{}
}

// mask adds to a file's deletes its retractions, and the rows that newer files replace.
func (m merge) mask(ctx context.Context, file *lake.DataFile, unmerged bool) error {
	mask, err := m.ReadDeletes(ctx, *file)
	if err != nil {
		return err
	}
	reader, err := lake.OpenFile(ctx, m.store, *file)
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }()
	var key, plain []byte
	last := len(m.fields) - 1
	err = reader.EachRow(ctx, m.fields, func(position uint32, values []schema.Value) error {
		if mask.Contains(position) {
			return nil
		}
		key = key[:0]
		for i, f := range m.fields[:last] {
			if values[i] != nil {
				plain = schema.AppendPlain(plain[:0], f.Type, values[i])
				key = row.AppendOrdered(key, f.Type.Kind, plain)
			}
		}
		hash := xxh3.Hash128(key)
		if _, replaced := m.newer[hash]; replaced || values[last] == updateBefore || values[last] == deleteRow {
			mask.Add(position)
		}
		if unmerged {
			m.newer[hash] = struct{}{}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("data file %s: %w", file.Path, err)
	}
	if rows := int64(mask.GetCardinality()); rows > file.Deletes.Rows {
		file.Deletes = lake.DeletionVector{Path: file.Path, Rows: rows, Resolved: mask}
	}
	return nil
}
