package testbed

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/tarn-db/tarn/internal/rpc"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// Node is a server of a cluster, which keeps its addresses when it is started again.
type Node struct {
	*Process
	ID, Dir, Address, HTTP string
	// Credentials are needed to call a node that has TLS or tokens.
	Credentials []grpc.DialOption
}

// Nodes is a cluster's servers.
type Nodes []*Node

// NewNodes returns nodes that have yet to start, with their folders in dir.
func NewNodes(count int, dir string) (nodes Nodes) {
	for i := range count {
		id := fmt.Sprint("n", i+1)
		nodes = append(nodes, &Node{ID: id, Dir: filepath.Join(dir, id), Address: FreeAddress(), HTTP: FreeAddress()})
	}
	return nodes
}

// Start empties the node's folder, runs a command that is to serve it, and returns once that answers.
func (n *Node) Start(ctx context.Context, command *exec.Cmd) (err error) {
	if err := os.RemoveAll(n.Dir); err != nil {
		return err
	} else if n.Process, err = Start(command, n.Dir+".log"); err != nil {
		return err
	}
	return n.Await(ctx, func(ctx context.Context) error {
		_, err := n.Cluster(ctx)
		return err
	})
}

// Cluster asks the node who is alive, and where the tables are placed.
func (n *Node) Cluster(ctx context.Context) (*tarnv1.GetClusterResponse, error) {
	plain := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}
	conn, err := rpc.Dial(n.Address, append(plain, n.Credentials...)...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return tarnv1.NewClusterServiceClient(conn).GetCluster(ctx, &tarnv1.GetClusterRequest{})
}

// Named returns the node that has an id, or nil.
func (nodes Nodes) Named(id string) *Node {
	if i := slices.IndexFunc(nodes, func(n *Node) bool { return n.ID == id }); i >= 0 {
		return nodes[i]
	}
	return nil
}

// Without returns the other nodes.
func (nodes Nodes) Without(node *Node) Nodes {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return n == node })
}

// Kill ends them all.
func (nodes Nodes) Kill() {
	for _, n := range nodes {
		n.Kill()
	}
}

// AwaitSpread returns the placement of the cluster's one table, once these nodes and no others share it evenly.
func (nodes Nodes) AwaitSpread(ctx context.Context) (placed *tarnv1.Placement, err error) {
	err = Await(ctx, func(ctx context.Context) error {
		state, err := nodes[0].Cluster(ctx)
		if err != nil {
			return err
		} else if len(state.GetTables()) != 1 || len(state.GetNodes()) != len(nodes) {
			return fmt.Errorf("the cluster should have a table and %d nodes: %v", len(nodes), state)
		}
		placed = state.GetTables()[0]
		tablets := map[*Node]int{}
		for _, owner := range placed.GetOwners() {
			tablets[nodes.Named(owner)]++
		}
		short := func(n *Node) bool { return tablets[n] < len(placed.GetOwners())/len(nodes) }
		if tablets[nil] > 0 || nodes.Named(placed.GetCoordinator()) == nil || slices.ContainsFunc(nodes, short) {
			return fmt.Errorf("the table has yet to be spread: %v", state)
		}
		return nil
	})
	return placed, err
}

// Requests names a count of requests: the store is lake or changelog, and the kind get, put, list or delete.
type Requests struct{ Store, Kind string }

var requestsLine = regexp.MustCompile(`(?m)^tarn_store_requests_total\{kind="(\w+)",store="(\w+)"\} (\S+)$`)

// StoreRequests sums the nodes' metric tarn_store_requests_total.
func (nodes Nodes) StoreRequests(ctx context.Context) (map[Requests]float64, error) {
	sums := map[Requests]float64{}
	for _, n := range nodes {
		metrics, err := Get(ctx, "http://"+n.HTTP+"/metrics")
		if err != nil {
			return nil, err
		}
		lines := requestsLine.FindAllStringSubmatch(metrics, -1)
		if lines == nil {
			return nil, fmt.Errorf("node %s does not count its requests", n.ID)
		}
		for _, line := range lines {
			count, err := strconv.ParseFloat(line[3], 64)
			if err != nil {
				return nil, err
			}
			sums[Requests{Store: line[2], Kind: line[1]}] += count
		}
	}
	return sums, nil
}
