package client

import (
	"context"
	"net"
	"net/url"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
)

// Endpoints returns the server's catalogs, at URLs that this client can reach.
func (c *Client) Endpoints(ctx context.Context) (api.Endpoints, error) {
	l, err := c.find(ctx, nil, nil)
	if err != nil {
		return api.Endpoints{}, c.classed(err)
	}
	g, err := l.checkHealth(ctx)
	if err != nil {
		return api.Endpoints{}, c.classed(err)
	}
	announced := g.header.Get(rpc.URLHeader)
	if len(announced) == 0 {
		return api.Endpoints{}, errs.Invalidf("the server has no catalog, since it was started without an --http address")
	}
	u, err := url.Parse(announced[0])
	if err != nil {
		return api.Endpoints{}, err
	}
	// The name that led to the server is also the one that its certificate has.
	own := net.ParseIP(u.Hostname())
	if host, _, _ := net.SplitHostPort(l.address); host != "" && (own.IsUnspecified() || c.config.TLS != nil && !own.IsLoopback()) {
		u.Host = net.JoinHostPort(host, u.Port())
	}
	return api.Endpoints{
		Live: u.String() + rpc.LivePath, Lake: u.String() + rpc.LakePath,
		NeedsToken: g.first(rpc.TokenHeader) == "true", OnS3: g.first(rpc.S3Header) == "true",
	}, nil
}
