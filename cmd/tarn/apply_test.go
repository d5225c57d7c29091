package main

import (
	"bufio"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gofrs/flock"
)

func TestAStreamKeepsItsTableOpenUntilAnotherCommandWaits(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	stream := exec.CommandContext(t.Context(), "tarn", "apply", "t", "-", "--op-column", "op", "--key", "id", "--stream", "--ack", "--commit-interval", "1ms", "--dir", dir)
	rows, inErr := stream.StdinPipe()
	printed, outErr := stream.StdoutPipe()
	if err := errors.Join(inErr, outErr, stream.Start()); err != nil {
		t.Fatal(err)
	}
	acks := bufio.NewScanner(printed)
	for id := 1; id <= 2; id++ {
		if _, err := fmt.Fprintf(rows, "{\"op\":\"c\",\"id\":%d}\n", id); err != nil || !acks.Scan() {
			t.Fatalf("row %d was not acknowledged: %v", id, err)
		}
		lock := flock.New(filepath.Join(dir, "locks", "default.t.lock"))
		if free, err := lock.TryLock(); free || err != nil {
			t.Fatalf("the stream has closed its table after a batch: %v", err)
		}
		if err := exec.CommandContext(t.Context(), "tarn", "get", "t", fmt.Sprint(id), "--dir", dir).Run(); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(rows.Close(), stream.Wait()); err != nil {
		t.Fatal(err)
	}
}
