package client

import (
	"context"
	"net"
	"net/url"
	"slices"

	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/restcatalog"
)

// HTTP returns the URL at which this client can reach the server's HTTP side, and whether that needs a token.
func (c *Client) HTTP(ctx context.Context) (root string, needsToken bool, _ error) {
	l, err := c.find(ctx, nil, nil)
	if err != nil {
		return "", false, c.classed(err)
	}
	g, err := l.greet(ctx)
	if err != nil {
		return "", false, c.classed(err)
	}
	announced := g.header.Get(restcatalog.URLHeader)
	if len(announced) == 0 {
		return "", false, errs.Invalidf("the server has no catalog, since it was started without an --http address")
	}
	u, err := url.Parse(announced[0])
	if err != nil {
		return "", false, err
	}
	// The name that led to the server is also the one that its certificate has.
	own := net.ParseIP(u.Hostname())
	if host, _, _ := net.SplitHostPort(l.address); host != "" && (own.IsUnspecified() || c.config.TLS != nil && !own.IsLoopback()) {
		u.Host = net.JoinHostPort(host, u.Port())
	}
	return u.String(), slices.Contains(g.header.Get(restcatalog.TokenHeader), "true"), nil
}
