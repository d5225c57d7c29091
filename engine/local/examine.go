package local

import (
	"context"
	"fmt"
	"slices"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/tablet"
)

func (h Handler) Examine(ctx context.Context, exam table.Exam) (e table.Examination, _ error) {
	target, err := h.confirmed(ctx)
	if err != nil {
		return e, err
	}
	defer func() { e.Visible = target.Visible() }()
	if err := h.Table.Leadership.Refresh(ctx); err != nil {
		return e, err
	}
	readable, err := h.Table.Snapshot.Leases.Leased(ctx, exam.Snapshot)
	if err != nil {
		return e, err
	}
	if e.LogDamaged, err = e.Findings.Note("changelog", target.CheckLog(ctx)); err != nil || e.LogDamaged {
		// Mending the changelog takes the KV with it, and that may be all that has some rows.
		e.OnlyKV = err == nil && exam.LakeDamaged && readAll(target) == nil && target.CheckState(ctx) == nil
		return e, err
	}
	if e.Index, err = e.Findings.Note("index", target.CheckIndex(ctx, readable.Bases[h.Bucket])); err != nil {
		return e, err
	}
	e.Restorable = !e.Index && !slices.ContainsFunc(exam.DamagedSSTs, func(file ids.FileID) bool { return !target.IndexHolds(file) })
	var differences []string
	if exam.LakeDamaged || readable.Lost != nil || len(exam.DamagedSSTs) > 0 {
		err = readAll(target)
	} else {
		differences, err = h.Table.Snapshot.Storage.CompareKV(ctx, readable, h.Bucket, target)
	}
	if err == nil {
		err = target.CheckState(ctx)
	}
	for _, difference := range differences {
		e.Findings.Add("kv", fmt.Sprintf("bucket %d: %s", h.Bucket, difference))
	}
	e.KV, err = e.Findings.Note("kv", err)
	e.Differs = len(differences) > 0
	e.KV = e.KV || e.Differs
	return e, err
}

func readAll(target *tablet.Tablet) error {
	cursor, _, _ := target.VisibleRows()
	defer cursor.Close()
	return cursor.Each(func([][]byte) error { return nil })
}

func (h Handler) RestoreSST(ctx context.Context, file ids.FileID, rows int64) error {
	target, err := h.open(ctx)
	if err != nil {
		return err
	}
	return target.RestoreSST(ctx, file, rows)
}
