package tarn

import (
	"context"

	"github.com/tarn-db/tarn/internal/api"
)

type (
	// Pin keeps all the tables of a namespace readable as they were at one moment.
	Pin = api.Pin
	// PinOptions says how long a pin is to last.
	PinOptions = api.PinOptions
)

// Pin keeps the present rows and columns of all the tables in a namespace, or in the default one if that is
// empty. Reads that have the pin's id in [Query.At], and engines that open its catalog, all see that one moment.
//
// A pin copies no rows. It lasts for its term, through restarts and failovers, and until then no gc removes what it
// shows. A namespace holds up to 2,000. In a folder, the call opens each of the namespace's tables, as [DB.Table] does.
func (db *DB) Pin(ctx context.Context, namespace string, options PinOptions) (Pin, error) {
	return db.backend.Pin(ctx, namespace, options)
}

// Unpin ends a pin before its term does. Scans that have begun go on, but other engines' queries at the pin may fail.
func (db *DB) Unpin(ctx context.Context, id string) error { return db.backend.Unpin(ctx, id) }
