// Package client is the other end of package server. Programs reach it through
// tarn.Connect; it is not itself a stable API.
package client

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// Config says how to reach a server.
type Config struct {
	// Address is host:port, or several of one cluster with commas between them.
	Address string
	Token   string
	// Locate, if set, gives the address and the token afresh for each connection.
	Locate func() (address, token string, err error)
	// TLS is nil for none.
	TLS *tls.Config
	// RetryFor is how long a call is tried again.
	RetryFor time.Duration
	// ViaServer streams scans through the server, even if the lake can be read from here.
	ViaServer bool
	// TierLoads ends each load with a round, as on a folder.
	TierLoads bool
	// OpenRowIDs is required unless ViaServer is set. It reads the engine's own files beside the lake, whose formats this package does not know.
	OpenRowIDs func(context.Context, *catalog.Definition, lake.Table, store.Store) (RowIDs, error)
}

// RowIDs returns the RowId at each position of a snapshot's data file.
type RowIDs func(ctx context.Context, id ids.SnapshotID, path string) ([]ids.RowID, error)

// Client is a connection to a server or a cluster, which mends itself. It is safe for concurrent use.
type Client struct {
	config  Config
	service tarnv1.TableServiceClient
	rows    tarnv1.RowServiceClient
	// home leads to the server that answered first. nodes is nil if every call goes there.
	home      *link
	nodes     *nodes
	clustered bool
	// routes has a *route by its table's catalog.Name.
	routes  sync.Map
	writers writerPool
	token   atomic.Pointer[string]
	// lakes has a store.Store by its location, so that tables share connections and credentials.
	lakes sync.Map
	// life ends at Close, which waits for background. mu orders that with new work.
	life       context.Context
	end        context.CancelFunc
	mu         sync.Mutex
	background sync.WaitGroup
}

// Connect fails at once if no server answers, or if it refuses the token.
func Connect(ctx context.Context, config Config) (*Client, error) {
	addresses, err := splitAddresses(config.Address)
	if err != nil {
		return nil, err
	}
	c := &Client{config: config}
	c.service, c.rows = tarnv1.NewTableServiceClient(conn{client: c}), tarnv1.NewRowServiceClient(conn{client: c})
	c.token.Store(&config.Token)
	var g healthReply
	if c.home, g, err = c.findServer(ctx, addresses); err != nil {
		return nil, err
	}
	c.life, c.end = context.WithCancel(context.Background())
	// A folder's token is good only at the address that came with it.
	c.clustered = g.first(rpc.ClusterHeader) != ""
	if c.clustered && config.Locate == nil {
		c.nodes = c.newNodes(addresses, g)
	}
	return c, nil
}

func (c *Client) dialLocated(ctx context.Context, _ string) (net.Conn, error) {
	address, token, err := c.config.Locate()
	if err != nil {
		return nil, err
	}
	c.token.Store(&token)
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// Close ends every call.
func (c *Client) Close() error {
	c.mu.Lock()
	closed := c.life.Err() != nil
	c.end()
	c.mu.Unlock()
	if closed {
		return nil
	}
	c.background.Wait()
	if c.nodes != nil {
		return c.nodes.close()
	}
	return c.home.conn.Load().Close()
}

// inBackground starts work that ends with life, unless that has ended.
func (c *Client) inBackground(work func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() == nil {
		c.background.Go(work)
	}
}

// classed gives a call's error its class. The end of a stream stays io.EOF.
func (c *Client) classed(err error) error {
	if err != nil && err != io.EOF && c.life.Err() != nil {
		return errs.Newf(errs.ErrClosed, "the connection has been closed")
	}
	return rpc.FromStatus(err)
}
