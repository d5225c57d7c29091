package tarn

import (
	"context"

	"github.com/tarn-db/tarn/client"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/server/restcatalog"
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

// Endpoints are the URLs of a server's Iceberg REST catalogs.
type Endpoints struct {
	// Live is read-only, and its tables have every acknowledged write.
	Live string
	// Lake has the committed tables, and takes other engines' commits.
	Lake string
	// NeedsToken says that both need one of the server's tokens.
	NeedsToken bool
	// OnS3 says that an engine needs S3 support, and credentials of its own, to read the tables' files.
	OnS3 bool
}

// servedControl is the table service of a DB that goes through a server.
type servedControl struct {
	tarnv1.TableServiceClient
	client *client.Client
}

// Endpoints says where other engines open the tables. It fails with [ErrInvalid] if no server serves them.
func (db *DB) Endpoints(ctx context.Context) (Endpoints, error) {
	served, is := db.control.(servedControl)
	if !is {
		return Endpoints{}, errs.Invalidf("no server holds the folder, so it has no catalog. Start one with tarn serve")
	}
	c, err := served.client.Catalogs(ctx)
	if err != nil {
		return Endpoints{}, err
	}
	return Endpoints{Live: c.Root + restcatalog.LivePath, Lake: c.Root + restcatalog.LakePath, NeedsToken: c.NeedsToken, OnS3: c.OnS3}, nil
}
