package iceberg

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	ice "github.com/apache/iceberg-go"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/parquetio"
)

// This file works out which positions a snapshot's delete files mask, by the spec's rules for planning a scan.

const (
	// maxEqualityBytes bounds the deleted values that are held at once. More take another pass over the data.
	maxEqualityBytes = 64 << 20
	// equalityEntryBytes estimates what a map adds to each of them.
	equalityEntryBytes = 64
)

func (h *foreignContents) applyDeletes(ctx context.Context) error {
	files := make(listing, len(h.data))
	for _, f := range h.data {
		files[f.Path] = &f.DataFile
	}
	alike := map[string][]*foreignFile{}
	for _, d := range h.deletes {
		var err error
		switch {
		case holdsVector(d.stored):
			err = h.applyVector(ctx, d)
		case d.stored.ContentType() == ice.EntryContentPosDeletes:
			positions := lake.DeletionVector{Path: d.Path, Rows: d.Rows}
			err = h.addPositions(ctx, files, &entry{file: lake.DataFile{Deletes: positions}, sequence: d.sequence()})
		default:
			kind := fmt.Sprint(d.stored.EqualityFieldIDs(), d.scope)
			alike[kind] = append(alike[kind], d)
		}
		if err != nil {
			return err
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(alike)) {
		if err := h.applyEqualities(ctx, alike[kind], maxEqualityBytes); err != nil {
			return err
		}
	}
	return nil
}

func (h *foreignContents) applyVector(ctx context.Context, d *foreignFile) error {
	path, vector := decodeVectorEntry(d.stored)
	f := h.byPath[path]
	if f == nil || f.sequence() > d.sequence() {
		return nil
	}
	positions, err := h.ReadDeletes(ctx, lake.DataFile{Path: path, Rows: f.Rows, Deletes: vector})
	if err == nil {
		f.mask(d.Path).Or(positions)
	}
	return err
}

// applyEqualities takes delete files that have the same columns and scope.
func (h *foreignContents) applyEqualities(ctx context.Context, deletes []*foreignFile, budgetBytes int) error {
	fields, err := h.equalityFields(deletes[0])
	if err != nil {
		return err
	}
	// newest has the last file to delete each value.
	newest, heldBytes := map[string]*foreignFile{}, 0
	var value []byte
	for _, d := range deletes {
		err := h.eachRow(ctx, d.DataFile, fields, func(_ uint32, row []schema.Value) error {
			if heldBytes > budgetBytes {
				if err := h.maskEqual(ctx, fields, d.scope, newest); err != nil {
					return err
				}
				clear(newest)
				heldBytes = 0
			}
			value = appendRow(value[:0], fields, row)
			if other := newest[string(value)]; other == nil || other.sequence() < d.sequence() {
				newest[string(value)] = d
				heldBytes += len(value) + equalityEntryBytes
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return h.maskEqual(ctx, fields, deletes[0].scope, newest)
}

// maskEqual masks the rows in scope that are older than a delete of their value.
func (h *foreignContents) maskEqual(ctx context.Context, fields []schema.Field, scope string, newest map[string]*foreignFile) error {
	var last int64
	for _, d := range newest {
		last = max(last, d.sequence())
	}
	var value []byte
	for _, f := range h.data {
		if f.sequence() >= last || scope != "" && scope != f.scope {
			continue
		}
		err := h.eachRow(ctx, f.DataFile, fields, func(position uint32, row []schema.Value) error {
			value = appendRow(value[:0], fields, row)
			if d := newest[string(value)]; d != nil && f.sequence() < d.sequence() {
				f.mask(d.Path).Add(position)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// equalityFields returns the columns that d compares. They need not be Tarn's, or the table's any longer.
func (h *foreignContents) equalityFields(d *foreignFile) ([]schema.Field, error) {
	var fields []schema.Field
	for _, id := range d.stored.EqualityFieldIDs() {
		field := schema.Field{ID: id}
		if at := h.columns.Index(id); at >= 0 {
			field = h.columns.Fields[at]
		}
		// The last schema that has the column has it at its widest.
		for _, s := range append(h.version.Schemas(), h.version.CurrentSchema()) {
			for _, f := range s.Fields() {
				if f.ID != id {
					continue
				}
				if parsed, err := schema.ParseType(f.Type.String()); err == nil {
					field.Name, field.Type, field.Required = f.Name, parsed, false
				}
			}
		}
		if field.Name == "" || field.Type.Nested() {
			return nil, errs.Stoppedf("%s deletes by the field with id %d, and Tarn compares only whole columns of simple types", d.Path, id)
		}
		fields = append(fields, field)
	}
	if len(fields) == 0 {
		return nil, errs.Corruptf("the equality deletes in %s name no column", d.Path)
	}
	return fields, nil
}

// appendRow appends bytes that are equal for equal rows. Here null equals null.
func appendRow(dst []byte, fields []schema.Field, row []schema.Value) []byte {
	for i, v := range row {
		start := len(dst)
		if v != nil {
			dst = append(schema.AppendPlain(dst, fields[i].Type, v), 1)
		}
		dst = binary.LittleEndian.AppendUint32(dst, uint32(len(dst)-start))
	}
	return dst
}

func (t *lakeTable) eachRow(ctx context.Context, f lake.DataFile, fields []schema.Field, visit parquetio.RowVisitor) error {
	r, err := lake.OpenFile(ctx, t.store, f)
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	if err := r.EachRow(ctx, fields, visit); err != nil {
		return fmt.Errorf("%s: %w", f.Path, err)
	}
	return nil
}
