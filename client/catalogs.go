package client

import (
	"context"
	"net"
	"net/url"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/server/restcatalog"
)

// Catalogs is what an engine must know to use a server's HTTP side.
type Catalogs struct {
	// Root is a URL that this client can reach.
	Root             string
	NeedsToken, OnS3 bool
}

// Catalogs asks the server.
func (c *Client) Catalogs(ctx context.Context) (Catalogs, error) {
	l, err := c.find(ctx, nil, nil)
	if err != nil {
		return Catalogs{}, c.classed(err)
	}
	g, err := l.greet(ctx)
	if err != nil {
		return Catalogs{}, c.classed(err)
	}
	announced := g.header.Get(restcatalog.URLHeader)
	if len(announced) == 0 {
		return Catalogs{}, errs.Invalidf("the server has no catalog, since it was started without an --http address")
	}
	u, err := url.Parse(announced[0])
	if err != nil {
		return Catalogs{}, err
	}
	// The name that led to the server is also the one that its certificate has.
	own := net.ParseIP(u.Hostname())
	if host, _, _ := net.SplitHostPort(l.address); host != "" && (own.IsUnspecified() || c.config.TLS != nil && !own.IsLoopback()) {
		u.Host = net.JoinHostPort(host, u.Port())
	}
	return Catalogs{u.String(), g.first(restcatalog.TokenHeader) == "true", g.first(restcatalog.S3Header) == "true"}, nil
}
