package client

import (
	"context"
	"net"
	"net/url"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// Cluster says where the cluster's work runs.
func (c *Client) Cluster(ctx context.Context) (api.Cluster, error) {
	cluster, err := valueOf[api.Cluster](tarnv1.NewClusterServiceClient(conn{client: c}).GetCluster(ctx, &tarnv1.GetClusterRequest{}))
	tablets := map[string]int{}
	for _, table := range cluster.Tables {
		for _, owner := range table.Owners {
			tablets[owner]++
		}
	}
	for i, node := range cluster.Nodes {
		cluster.Nodes[i].Tablets = tablets[node.ID]
	}
	return cluster, err
}

// Drain moves a node's work to the others, or with undo lets it take its share again.
func (c *Client) Drain(ctx context.Context, node string, undo bool) error {
	_, err := tarnv1.NewClusterServiceClient(conn{client: c}).DrainNode(ctx, &tarnv1.DrainNodeRequest{Node: node, Undo: undo})
	return err
}

var errNoCatalog = errs.Invalidf("the server has no catalog, since it was started without an --http address")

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
	announced := g.first(rpc.URLHeader)
	if announced == "" {
		return api.Endpoints{}, errNoCatalog
	}
	u, err := url.Parse(announced)
	if err != nil {
		return api.Endpoints{}, err
	}
	// The name that led to the server is also the one that its certificate has.
	own := net.ParseIP(u.Hostname())
	if host, _, _ := net.SplitHostPort(l.address); host != "" && (own.IsUnspecified() || c.config.TLS != nil && !own.IsLoopback()) {
		u.Host = net.JoinHostPort(host, u.Port())
	}
	return api.Endpoints{
		Live: u.String() + rpc.LivePath, Lake: u.String() + rpc.LakePath, Pins: u.String() + rpc.PinsPath,
		NeedsToken: g.first(rpc.TokenHeader) == "true", OnS3: g.first(rpc.S3Header) == "true",
	}, nil
}
