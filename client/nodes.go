package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/connectivity"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
)

const (
	// headStart is how long a node gets to answer before the next is tried too.
	headStart = 250 * time.Millisecond
	// A node is checked every checkInterval, and gets no new calls if it is silent for checkTimeout.
	checkInterval, checkTimeout = time.Second, 3 * time.Second
)

// findServer returns a link to the first of the addresses that answers.
func (c *Client) findServer(ctx context.Context, addresses []string) (found *link, g healthReply, _ error) {
	type answer struct {
		*link
		healthReply
		err error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan answer)
	var failures []error
	for started, ended := 0, 0; ended < started || found == nil && started < len(addresses); {
		var tryNext <-chan time.Time
		if found == nil && started < len(addresses) {
			go func(address string) {
				var a answer
				if a.link, a.err = c.newLink(address); a.err == nil {
					a.healthReply, a.err = a.checkHealth(ctx)
				}
				answers <- a
			}(addresses[started])
			started++
			tryNext = time.After(headStart)
		}
		select {
		case <-tryNext:
		case a := <-answers:
			ended++
			if a.err == nil && found == nil {
				found, g = a.link, a.healthReply
				cancel()
			} else if conn := a.conn.Load(); conn != nil {
				_ = conn.Close() // It has no calls.
			}
			if a.err != nil {
				failures = append(failures, fmt.Errorf("the server at %s cannot be used: %w", a.address, a.err))
			}
		}
	}
	if found != nil {
		return found, g, nil
	}
	return nil, g, errors.Join(failures...)
}

func splitAddresses(list string) ([]string, error) {
	addresses := strings.Split(list, ",")
	for i := range addresses {
		addresses[i] = strings.TrimSpace(addresses[i])
		if addresses[i] == "" {
			return nil, errs.Invalidf("%q is not a server's HOST:PORT, or several with commas between them", list)
		}
	}
	return addresses, nil
}

// nodes has links to the nodes of one cluster, each made when it is first needed. Any node answers
// any call, so a node that cannot be reached from here costs only a hop.
type nodes struct {
	client    *Client
	clusterID string
	// given has the addresses that the user gave, and listed those that the cluster's nodes last advertised.
	given  []string
	listed atomic.Pointer[[]string]

	mu    sync.Mutex
	links map[string]*link
}

func (c *Client) newNodes(given []string, g healthReply) *nodes {
	n := &nodes{client: c, clusterID: g.first(rpc.ClusterHeader), given: append([]string{c.home.address}, given...), links: map[string]*link{}}
	n.listed.Store(new([]string))
	n.note(c.home, g)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.start(c.home)
	return n
}

// note records a health check. An address that a node advertises, such as a loopback one, may lead
// from here to a server outside the cluster. Such a link gets no calls.
func (n *nodes) note(l *link, g healthReply) {
	ours := g.first(rpc.ClusterHeader) == n.clusterID
	l.serving.Store(ours && g.serving)
	if !ours {
		l.advertised.Store(nil)
		return
	}
	l.advertised.Store(new(g.first(rpc.SelfHeader)))
	if listed := g.header.Get(rpc.NodesHeader); len(listed) > 0 {
		n.listed.Store(&listed)
	}
}

// check reports whether a node takes calls now.
func (n *nodes) check(ctx context.Context, l *link) bool {
	limited, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if g, err := l.checkHealth(limited); err == nil {
		n.note(l, g)
	} else if ctx.Err() == nil {
		l.serving.Store(false)
	}
	return l.serving.Load()
}

// link returns nil for an address that is malformed.
func (n *nodes) link(address string) *link {
	n.mu.Lock()
	defer n.mu.Unlock()
	if l := n.links[address]; l != nil || n.client.life.Err() != nil {
		return l
	}
	l, err := n.client.newLink(address)
	if err != nil {
		return nil
	}
	n.start(l)
	return l
}

func (n *nodes) start(l *link) {
	var settle context.CancelFunc
	l.settled, settle = context.WithTimeout(n.client.life, headStart)
	n.links[l.address] = l
	n.client.inBackground(func() { n.watch(l, settle) })
}

// watch checks a node until the client closes or the node has left.
func (n *nodes) watch(l *link, settle func()) {
	for life := n.client.life; life.Err() == nil; {
		serving := n.check(life, l)
		settle()
		if !serving && n.abandon(l) {
			return
		}
		conn := l.conn.Load()
		state := conn.GetState()
		if serving {
			state = connectivity.Ready
		}
		waiting, cancel := context.WithTimeout(life, checkInterval)
		conn.WaitForStateChange(waiting, state)
		cancel()
	}
}

// abandon closes the connection to a node that fails its checks and that the others no longer list.
// That ends its calls, which a paused process would never answer. It reports whether the link has gone for good.
func (n *nodes) abandon(l *link) bool {
	// Only another node can say that this one has gone.
	listed, advertised := *n.listed.Load(), l.advertised.Load()
	for i := 0; advertised != nil && i < len(listed); i++ {
		n.link(listed[i])
	}
	if slices.Contains(listed, l.address) || advertised != nil && slices.Contains(listed, *advertised) {
		return false
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Contains(n.given, l.address) {
		delete(n.links, l.address)
		_ = l.conn.Load().Close() // It fails only if it is closed.
		return true
	} else if advertised == nil {
		return false
	}
	if fresh, err := n.client.dial(l.address); err == nil {
		l.advertised.Store(nil)
		_ = l.conn.Swap(fresh).Close()
	}
	return false
}

func (l *link) usable(ctx context.Context) bool {
	if l != nil && !l.serving.Load() {
		select {
		case <-l.settled.Done():
		case <-ctx.Done():
		}
	}
	return l != nil && l.serving.Load()
}

// pick returns the link to an address if that is usable, and else to another node, the given ones first.
func (n *nodes) pick(ctx context.Context, preferred string) (*link, error) {
	if preferred != "" {
		if l := n.link(preferred); l.usable(ctx) {
			return l, nil
		}
	}
	known := slices.Concat(n.given, *n.listed.Load())
	for _, address := range known {
		if l := n.link(address); l.usable(ctx) {
			return l, nil
		}
	}
	// A node that is only slow, or is finishing its work, or refuses the token, is better than none.
	for _, address := range known {
		if l := n.link(address); l != nil && l.advertised.Load() != nil && l.conn.Load().GetState() == connectivity.Ready {
			return l, nil
		}
	}
	return nil, errs.Newf(errs.ErrRetry, "no node of the cluster answers at %s", strings.Join(slices.Compact(slices.Sorted(slices.Values(known))), ", "))
}

// close comes after the watchers have ended.
func (n *nodes) close() (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, l := range n.links {
		err = errors.Join(err, l.conn.Load().Close())
	}
	return err
}
