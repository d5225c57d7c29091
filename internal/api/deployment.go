package api

import (
	"net/url"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// Cluster says where a cluster's work runs.
type Cluster struct {
	ID     string      `json:"cluster_id" wire:"cluster_id"`
	Nodes  []Node      `json:"nodes"`
	Tables []Placement `json:"tables"`
}

// Node is a live server of a cluster.
type Node struct {
	ID      string `json:"id"`
	Address string `json:"address"`
	// Draining says that the node takes no work.
	Draining bool `json:"draining"`
	// Tablets counts the buckets that it owns, of all tables.
	Tablets int `json:"tablets" wire:"-"`
}

// Placement names, by id, the nodes that run a table's parts.
type Placement struct {
	Table       string `json:"table"`
	Coordinator string `json:"coordinator"`
	// Owners has one node for each bucket.
	Owners []string `json:"owners"`
}

// Endpoints are the URLs of a server's Iceberg REST catalogs.
type Endpoints struct {
	// Live is read-only, and its tables have every acknowledged write.
	Live string
	// Lake has the committed tables, and takes other engines' commits.
	Lake string
	// Pins has a catalog under it for each pin. See AtPin.
	Pins string
	// NeedsToken says that they need one of the server's tokens.
	NeedsToken bool
	// OnS3 says that an engine needs S3 support, and credentials of its own, to read the tables' files.
	OnS3 bool
}

// AtPin returns the URL of the read-only catalog whose tables are all at a pin.
func (e Endpoints) AtPin(id string) string { return e.Pins + "/" + url.PathEscape(id) }

// Catalog says how to reach someone else's catalog. Its JSON holds no secret.
type Catalog struct {
	URL       string `json:"url"`
	Warehouse string `json:"warehouse,omitempty"`
	// Token is a bearer token.
	Token string `json:"-"`
	// Credential is OAuth2's "client id:secret", which TokenURL exchanges for a token of Scope.
	Credential string `json:"-"`
	TokenURL   string `json:"token_url,omitempty"`
	Scope      string `json:"scope,omitempty"`
	// SigningName, if set, is the AWS service that requests are signed for.
	SigningName   string `json:"signing_name,omitempty"`
	SigningRegion string `json:"signing_region,omitempty"`
	// NoTags keeps Tarn's tags out of new tables, even if the catalog would take them.
	NoTags bool `json:"-"`
}

// Check refuses settings that cannot work. Secrets may come without a URL.
func (c Catalog) Check() error {
	if c.URL == "" && c != (Catalog{Token: c.Token, Credential: c.Credential}) {
		return errs.Invalidf("a catalog's settings need its URL")
	}
	for _, address := range []string{c.URL, c.TokenURL} {
		u, err := url.Parse(address)
		if address != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || strings.ContainsAny(address, "?#")) {
			// It is not quoted, since it may hold a password.
			return errs.Invalidf("a catalog's URLs are such as https://host/path, with no user, password or query")
		}
	}
	return nil
}
