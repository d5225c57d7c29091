package main

import (
	"bytes"
	"context"
	"io"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/testing/servertest"
	"github.com/tarn-db/tarn/server"
)

// interrupter is a standard error that interrupts its command once it has been told something.
type interrupter struct {
	bytes.Buffer
	at        string
	interrupt func()
}

func (w *interrupter) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(w.at)) {
		w.interrupt()
	}
	return w.Buffer.Write(p)
}

// interruptedInput interrupts its command as it ends.
type interruptedInput func()

func (interrupt interruptedInput) Read([]byte) (int, error) {
	interrupt()
	return 0, io.EOF
}

func TestR17AFailedWriteSaysWhetherItHasCommitted(t *testing.T) {
	dir := t.TempDir()
	const unwritten, committed = "Nothing was written.", "has committed"
	for _, c := range []struct {
		args, input string
		// The command is interrupted once its input ends, or else once it says that it has committed.
		early       bool
		status      int
		says, lacks string
		rows        string
	}{
		{"upsert t - --key id --buckets 2", "id\n1\n2\n", false, exitFailed, committed, unwritten, "2"},
		{"upsert t -", "id\n3\n", true, exitFailed, "interrupted. " + unwritten, "Committed", "2"},
		{"delete t --where id=1", "", false, exitFailed, committed, unwritten, "1"},
		{"truncate t --yes", "", false, exitFailed, committed, unwritten, "0"},
	} {
		ctx, interrupt := context.WithCancel(t.Context())
		stderr, stdin := &interrupter{at: "Committed", interrupt: interrupt}, io.Reader(strings.NewReader(c.input))
		if c.early {
			stdin = io.MultiReader(stdin, interruptedInput(interrupt))
		}
		status := run(ctx, append(strings.Fields(c.args), "--dir", dir), stdin, io.Discard, stderr)
		interrupt()
		if said := stderr.String(); status != c.status || strings.Count(said, c.says) != 1 || strings.Contains(said, c.lacks) {
			t.Errorf("tarn %s exited with %d, and said:\n%s", c.args, status, said)
		}
		var count strings.Builder
		if run(t.Context(), []string{"scan", "t", "--count", "--dir", dir}, nil, &count, &count); count.String() != c.rows+"\n" {
			t.Errorf("after tarn %s, the count is %s, want %s", c.args, &count, c.rows)
		}
	}
}

func TestAStreamThatFailsSaysWhatItHadApplied(t *testing.T) {
	stdin, feed := io.Pipe()
	var stderr strings.Builder
	// The second batch is sent when the first has been acknowledged.
	stdout := &interrupter{at: "2", interrupt: func() {
		go func() {
			_, err := io.WriteString(feed, "c,x\n")
			feed.CloseWithError(err)
		}()
	}}
	args := append(strings.Fields("apply t - --op-column op --key id --stream --ack --commit-interval 1ms --dir"), t.TempDir())
	status := run(t.Context(), args, io.MultiReader(strings.NewReader("op,id\nc,1\n"), stdin), stdout, &stderr)
	if said := stderr.String(); status != exitFailed || !strings.Contains(said, "Earlier batches were applied: 1 inserted") || strings.Contains(said, "Nothing") {
		t.Errorf("it exited with %d, and said:\n%s", status, said)
	}
}

func TestR19AWriteInDoubtPrintsTheIDToRunAgainWith(t *testing.T) {
	var armed atomic.Pointer[servertest.Relay]
	r := servertest.Start(t, server.Config{Adjust: func(c *engine.Config) {
		// The server is cut off once it has the whole input, and begins to write it.
		c.FS = errorfs.Wrap(c.FS, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if relay := armed.Load(); relay != nil && op.Kind.ReadOrWrite() == errorfs.OpIsWrite && strings.Contains(op.Path, "changelog") {
				_ = relay.Close()
				relay.Drop()
			}
			return nil
		}))
	}})
	r.Put(r.Create(servertest.Summing(1)), 0, 1, 1)
	armed.Store(r.Relay)
	call := func(args ...string) (int, string) {
		var said strings.Builder
		return run(t.Context(), args, strings.NewReader("id,v\n0,10\n"), &said, &said), said.String()
	}
	status, said := call("upsert", "t", "-", "--server", r.Relay.Addr().String(), "--retry-for", "0s")
	id := regexp.MustCompile(`--id ([-\w]+)`).FindStringSubmatch(said)
	if status != exitInDoubt || id == nil || strings.Contains(said, "Nothing was written") {
		t.Fatalf("it exited with %d, and said:\n%s", status, said)
	}
	if status, said := call("upsert", "t", "-", "--server", r.Server.Addr(), "--id", id[1]); status != 0 {
		t.Fatal(said)
	}
	if _, said := call("get", "t", "0", "--server", r.Server.Addr()); said != "id,v\n0,11\n" {
		t.Errorf("the row is %s", said)
	}
}
