package tarn

import (
	"context"

	"github.com/tarn-db/tarn/internal/base/errs"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// Cluster says where a cluster's work runs.
type Cluster struct {
	ID     string      `json:"cluster_id"`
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
	Tablets int `json:"tablets"`
}

// Placement names, by id, the nodes that run a table's parts.
type Placement struct {
	Table       string `json:"table"`
	Coordinator string `json:"coordinator"`
	// Owners has one node for each bucket.
	Owners []string `json:"owners"`
}

func (db *DB) clusterService() (tarnv1.ClusterServiceClient, error) {
	served, is := db.control.(servedControl)
	if !is {
		return nil, errs.Invalidf("no server holds the folder, so it is not part of a cluster. Name a node with --server")
	}
	return served.client.Cluster(), nil
}

// Cluster returns the nodes by id and the tables by name. It fails with [ErrInvalid] outside a cluster.
func (db *DB) Cluster(ctx context.Context) (Cluster, error) {
	service, err := db.clusterService()
	if err != nil {
		return Cluster{}, err
	}
	found, err := service.GetCluster(ctx, &tarnv1.GetClusterRequest{})
	cluster, tablets := Cluster{ID: found.GetClusterId(), Nodes: []Node{}, Tables: []Placement{}}, map[string]int{}
	for _, t := range found.GetTables() {
		cluster.Tables = append(cluster.Tables, Placement{Table: t.GetTable(), Coordinator: t.GetCoordinator(), Owners: t.GetOwners()})
		for _, owner := range t.GetOwners() {
			tablets[owner]++
		}
	}
	for _, n := range found.GetNodes() {
		cluster.Nodes = append(cluster.Nodes, Node{ID: n.GetId(), Address: n.GetAddress(), Draining: n.GetDraining(), Tablets: tablets[n.GetId()]})
	}
	return cluster, err
}

// DrainNode moves all of a node's work to the others, and returns once they are doing it.
// The node takes no more until it restarts, or until [DB.UndrainNode].
func (db *DB) DrainNode(ctx context.Context, id string) error {
	return db.drain(ctx, &tarnv1.DrainNodeRequest{Node: id})
}

// UndrainNode lets a drained node take its share again.
func (db *DB) UndrainNode(ctx context.Context, id string) error {
	return db.drain(ctx, &tarnv1.DrainNodeRequest{Node: id, Undo: true})
}

func (db *DB) drain(ctx context.Context, request *tarnv1.DrainNodeRequest) error {
	service, err := db.clusterService()
	if err == nil {
		_, err = service.DrainNode(ctx, request)
	}
	return err
}
