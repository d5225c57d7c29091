package api

import (
	"net/url"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
)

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
