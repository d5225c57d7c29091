// Package testbed runs etcd, SeaweedFS and Tarn's nodes as processes on loopback, for tests and the benchmark.
package testbed

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"sync/atomic"
	"time"
)

// Timeout is how long anything is waited for. It is ample on a busy machine.
const Timeout = 2 * time.Minute

// Process is a running program, whose output goes to a file.
type Process struct {
	*os.Process
	log   string
	ended chan struct{}
}

// Start runs a command, and adds its output to the file log.
func Start(command *exec.Cmd, log string) (*Process, error) {
	out, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	command.Stdout, command.Stderr = out, out
	endWithParent(command)
	if err := errors.Join(command.Start(), out.Close()); err != nil {
		return nil, err
	}
	p := &Process{command.Process, log, make(chan struct{})}
	go func() {
		_ = command.Wait() // Most are killed.
		close(p.ended)
	}()
	return p, nil
}

// Kill ends the process as kill -9 does, and waits for that. The process may be nil, or have ended.
func (p *Process) Kill() {
	if p != nil {
		_ = p.Process.Kill()
		<-p.ended
	}
}

// Ended reports whether the process has gone.
func (p *Process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// Log returns the output so far.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

// Await returns once probe succeeds. Otherwise it kills the process.
func (p *Process) Await(ctx context.Context, probe func(context.Context) error) error {
	var failure error
	err := Await(ctx, func(ctx context.Context) error {
		failure = probe(ctx)
		if p.Ended() {
			failure = errors.New("the process has ended")
			return nil
		}
		return failure
	})
	if failure == nil {
		return nil
	}
	p.Kill()
	const shownBytes = 4 << 10
	log := p.Log()
	if err == nil {
		err = failure
	}
	return fmt.Errorf("%w. %s ends with:\n%s", err, p.log, log[max(0, len(log)-shownBytes):])
}

// Await repeats probe until it succeeds, or returns its last error once Timeout has run out.
func Await(ctx context.Context, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	var last error
	for {
		if err := probe(ctx); err == nil {
			return nil
		} else if ctx.Err() == nil || last == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), last)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Ports come from below the range that systems give to connections, so one stays free while its server restarts.
const firstPort, portCount = 10_000, 10_000

var (
	portsFrom  = rand.Int64N(portCount)
	portsTried atomic.Int64
)

// FreeAddress returns a loopback address that nothing listens on.
func FreeAddress() (address string) {
	for range portCount {
		address = fmt.Sprint("127.0.0.1:", firstPort+(portsFrom+portsTried.Add(1))%portCount)
		if listener, err := net.Listen("tcp", address); err == nil && listener.Close() == nil {
			break
		}
	}
	return address // If none is free, the server that is given it says so.
}
