package server

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"google.golang.org/grpc/metadata"

	"github.com/tarn-db/tarn/cluster"
	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

var errNoCluster = errs.Invalidf("the server is not a node of a cluster: it was started without --etcd")

func (s service) GetCluster(ctx context.Context, _ *tarnv1.GetClusterRequest) (*tarnv1.GetClusterResponse, error) {
	if !s.config.Cluster.shared() {
		return nil, errNoCluster
	}
	state, err := s.node.Read(ctx)
	if err != nil {
		return nil, err
	}
	response := &tarnv1.GetClusterResponse{ClusterId: s.node.clusterID, Nodes: nodesOf(state)}
	for _, name := range slices.Sorted(maps.Keys(state.Tables)) {
		response.Tables = append(response.Tables, placementOf(name, state.Tables[name]))
	}
	return response, nil
}

func nodesOf(state *membership.State) (nodes []*tarnv1.Node) {
	for _, id := range slices.Sorted(maps.Keys(state.Nodes)) {
		nodes = append(nodes, &tarnv1.Node{Id: id, Address: state.Nodes[id].Address, Draining: state.Nodes[id].Draining})
	}
	return nodes
}

// clusterHeader tells a client which node it has reached, and of the others.
func (s *Server) clusterHeader() metadata.MD {
	if !s.config.Cluster.shared() {
		return nil
	}
	header := metadata.Pairs(rpc.ClusterHeader, s.node.clusterID, rpc.SelfHeader, cmp.Or(s.config.Cluster.Advertise, s.Addr()))
	for _, node := range nodesOf(s.node.Known()) {
		header.Append(rpc.NodesHeader, node.GetAddress())
	}
	return header
}

func placementOf(name string, t membership.Table) *tarnv1.Placement {
	return &tarnv1.Placement{Table: name, Coordinator: t.Coordinator, Owners: t.Owners}
}

func (s service) DrainNode(ctx context.Context, r *tarnv1.DrainNodeRequest) (*tarnv1.DrainNodeResponse, error) {
	if !s.config.Cluster.shared() {
		return nil, errNoCluster
	}
	state, err := s.node.Read(ctx)
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(nodesOf(state), func(n *tarnv1.Node) bool { return n.GetDraining() || n.GetId() == r.GetNode() })
	if _, listed := state.Nodes[r.GetNode()]; listed && len(others) == 0 && !r.GetUndo() {
		return nil, errs.Invalidf("no other node can take the work of %s. Start one first", r.GetNode())
	} else if err := s.node.Drain(ctx, r.GetNode(), !r.GetUndo()); err != nil {
		return nil, err
	} else if state, err = s.node.Balance(ctx); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(state.Tables)) {
		table, err := s.engine.Table(ctx, name)
		if err == nil && !r.GetUndo() && cluster.Placement(table).Involves(r.GetNode()) {
			err = errs.Newf(errs.ErrRetry, "table %s has yet to leave node %s", name, r.GetNode())
		} else if err == nil {
			err = cluster.AwaitNodes(ctx, table)
		}
		if err != nil && !errors.Is(err, errs.ErrNotFound) {
			return nil, err
		}
	}
	return &tarnv1.DrainNodeResponse{}, nil
}
