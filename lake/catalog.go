package lake

import (
	"context"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// Metadata is one state of a table, as a catalog hands it to other engines.
type Metadata struct {
	Location string
	JSON     []byte
}

// Servable is a Table that an Iceberg REST catalog can serve.
type Servable interface {
	// Metadata returns the table's newest state.
	Metadata(ctx context.Context) (Metadata, error)
	// Update makes another engine's commit, given as the catalog's CommitTableRequest. It fails with
	// ErrConflict if a requirement does not hold, and errs.ErrInvalid if Tarn could not go on after it.
	Update(ctx context.Context, guard Guard, request []byte) (Metadata, error)
	// Fork returns a table that starts as one snapshot of this one, and that writes
	// only under the store's folder dir. It writes nothing yet.
	Fork(ctx context.Context, from ids.SnapshotID, dir string) (Fork, error)
}

// Fork is a table whose commits no catalog records. It keeps only its newest snapshot.
type Fork interface {
	Table
	// Publish stores the newest state for other engines. It also returns the keys
	// of the metadata files, in the fork's folder or not, that reading it takes.
	Publish(ctx context.Context) (_ Metadata, keys []string, _ error)
}

// Catalogable is a Format whose tables another catalog can keep.
type Catalogable interface {
	// In does no I/O.
	In(hosted api.Catalog, layout catalog.Layout) (Cataloged, error)
}

// Cataloged is the Format of one table that another catalog keeps.
type Cataloged interface {
	Format
	// Store is the lake, with the table's Dir wherever the catalog has put it.
	Store() store.Store
	// Find returns the UUID of the table that has this one's name in the catalog, or nothing.
	Find(ctx context.Context) (uuid string, err error)
	// Establish has the catalog take an empty table, and refuses a catalog that cannot keep it.
	// After an error, the caller must call Abandon. The result then has the UUID of what was made, if that is known.
	Establish(ctx context.Context, columns *schema.Schema) (catalog.Established, error)
	// Abandon undoes what an Establish of this UUID has done in the catalog, if anything.
	Abandon(ctx context.Context) error
	// Remove takes the table out of the catalog, if it is there. It deletes the files only of a table with a Hosting.Location.
	Remove(ctx context.Context) error
}

// Respellable is a Table whose metadata holds locations, which earlier releases wrote as bare paths.
type Respellable interface {
	// AddScheme gives the table's location a scheme, and so every file that is written from then on.
	// The files that exist keep their spelling: an engine's expiry would take two spellings for two files.
	AddScheme(ctx context.Context, guard Guard) error
}
