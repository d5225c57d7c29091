package tarn

import (
	"context"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
)

// Catalog is someone else's Iceberg REST catalog. A table remembers all of it but Token and Credential.
type Catalog struct {
	// URL is the address that /v1/config follows.
	URL, Warehouse string
	// Token is a bearer token.
	Token string
	// Credential is "client id:secret" for OAuth2. TokenURL defaults to the catalog's own, and Scope to "catalog".
	Credential, TokenURL, Scope string
	// SigningName, if set, is the AWS service to sign requests for, with the usual AWS credentials.
	// SigningRegion defaults to that of the usual AWS configuration.
	SigningName, SigningRegion string
	// NoTags keeps Tarn's tags out of new tables, even if the catalog would take them.
	NoTags bool
}

// WithCatalog has a catalog keep the tables that are created in a folder. Their files stay in the
// lake if the catalog can register them, and else lie where it says. A table that exists stays where it is kept.
// With no URL, it gives only the secrets for the catalogs that tables remember.
func WithCatalog(c Catalog) Option { return func(o *openOptions) { o.catalog = api.Catalog(c) } }

// Endpoints says where other engines open the tables. It fails with [ErrInvalid] if no server serves them.
func (db *DB) Endpoints(ctx context.Context) (Endpoints, error) {
	if !db.Served() {
		return Endpoints{}, errs.Invalidf("no server holds the folder, so it has no catalog. Start one with tarn serve")
	}
	return db.server.Endpoints(ctx)
}
