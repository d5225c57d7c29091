package servertest

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// Relay passes TCP connections on to a target, and breaks them on request.
type Relay struct {
	net.Listener
	target atomic.Pointer[string]
	// ToServer and ToClient, if positive, count down the bytes until a connection breaks.
	ToServer, ToClient atomic.Int64
	conns              sync.Map
}

func newRelay(t *testing.T) *Relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Relay{Listener: listener}
	var accepting, passing sync.WaitGroup
	accepting.Go(func() {
		for {
			client, err := p.Accept()
			if err != nil {
				return
			}
			var served net.Conn
			if target := p.target.Load(); target != nil {
				served, _ = net.Dial("tcp", *target)
			}
			if served == nil {
				_ = client.Close()
				continue
			}
			p.conns.Store(client, nil)
			passing.Go(func() { p.pass(client, served, &p.ToServer) })
			passing.Go(func() { p.pass(served, client, &p.ToClient) })
		}
	})
	t.Cleanup(func() {
		_ = p.Close()
		accepting.Wait()
		p.Drop()
		passing.Wait()
	})
	return p
}

func (p *Relay) pass(from, to net.Conn, budget *atomic.Int64) {
	defer func() {
		_, _ = from.Close(), to.Close()
		p.conns.Delete(from)
	}()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if left := budget.Load(); left > 0 {
			if budget.Store(max(left-int64(n), 0)); left <= int64(n) {
				n, err = int(left), net.ErrClosed
			}
		}
		if _, failed := to.Write(buffer[:n]); err != nil || failed != nil {
			return
		}
	}
}

// Drop breaks every connection.
func (p *Relay) Drop() {
	for conn := range p.conns.Range {
		_ = conn.(net.Conn).Close()
	}
}
