package engine

import (
	"context"
	"path"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

// Rows name their schema. If the newest definition were lost, the one before would
// pass for it, and misread them. So a file beside the changelog witnesses each new schema.

var witnessFormat = checksummed.Format{Kind: "schema", Version: 1}

type witness struct {
	Schema     int `json:"schema"`
	Definition int `json:"definition"`
}

func (w *Engine) witnessKey(d *catalog.Definition) string {
	return path.Join(w.logsDir(d), "schema")
}

// noteNewestSchema may fail: the change is already made, and only this check is weaker.
func (w *Engine) noteNewestSchema(ctx context.Context, d *catalog.Definition) {
	if file, err := witnessFormat.EncodeJSON(witness{d.Schema().ID, d.Version}); err == nil {
		_ = w.logs.Put(context.WithoutCancel(ctx), w.witnessKey(d), file)
	}
}

func (w *Engine) checkNewestSchema(ctx context.Context, d *catalog.Definition) error {
	var seen witness
	if witnessFormat.ReadJSON(ctx, w.logs, w.witnessKey(d), &seen) != nil || seen.Schema <= d.Schema().ID {
		return nil
	}
	// Another node may have altered the table since d was read.
	if newest, err := w.catalog.Newest(ctx, d.Name()); err != nil || newest != nil && newest.Version >= seen.Definition {
		return err
	}
	return errs.Corruptf("definition %d of table %s is missing from %s, and its rows cannot be read without it. Restore it from a backup",
		seen.Definition, d.Name(), w.store.Location(catalog.Dir(d.Name())))
}
