package tarn

import (
	"context"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// Endpoints says where other engines open the tables. It fails with [ErrInvalid] if no server serves them.
func (db *DB) Endpoints(ctx context.Context) (Endpoints, error) {
	if !db.Served() {
		return Endpoints{}, errs.Invalidf("no server holds the folder, so it has no catalog. Start one with tarn serve")
	}
	return db.server.Endpoints(ctx)
}

var errNoServer = errs.Invalidf("no server holds the folder, so it is not part of a cluster. Name a node with --server")

// Cluster returns the nodes by id and the tables by name. It fails with [ErrInvalid] outside a cluster.
func (db *DB) Cluster(ctx context.Context) (Cluster, error) {
	if !db.Served() {
		return Cluster{}, errNoServer
	}
	cluster, err := db.server.Cluster(ctx)
	cluster.Nodes, cluster.Tables = orEmpty(cluster.Nodes), orEmpty(cluster.Tables)
	return cluster, err
}

// DrainNode moves all of a node's work to the others, and returns once they are doing it.
// The node takes no more until it restarts, or until [DB.UndrainNode].
func (db *DB) DrainNode(ctx context.Context, id string) error {
	return db.drain(ctx, id, false)
}

// UndrainNode lets a drained node take its share again.
func (db *DB) UndrainNode(ctx context.Context, id string) error {
	return db.drain(ctx, id, true)
}

func (db *DB) drain(ctx context.Context, id string, undo bool) error {
	if !db.Served() {
		return errNoServer
	}
	return db.server.Drain(ctx, id, undo)
}
