package client

import (
	"context"

	"github.com/tarn-db/tarn/internal/api"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

func (c *Client) clusterService() tarnv1.ClusterServiceClient {
	return tarnv1.NewClusterServiceClient(conn{client: c})
}

// Cluster says where the cluster's work runs.
func (c *Client) Cluster(ctx context.Context) (api.Cluster, error) {
	cluster, err := valueOf[api.Cluster](c.clusterService().GetCluster(ctx, &tarnv1.GetClusterRequest{}))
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
	_, err := c.clusterService().DrainNode(ctx, &tarnv1.DrainNodeRequest{Node: node, Undo: undo})
	return err
}
