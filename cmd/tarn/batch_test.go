package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"runtime/debug"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// An outcome is what one command gave.
type outcome struct {
	Status         int
	Stdout, Stderr []byte
}

// batchMain is the program tarn-batch, which answers each JSON list of arguments on standard input with a
// line of JSON, their outcome. Each command opens and closes its tables as in a process of its own, but does
// not pay the quarter second that iceberg-go takes to initialize. interop/batch.py drives it too.
func batchMain() {
	debug.SetTraceback("all")
	debug.SetGCPercent(400) // The heap is tiny, so the collector would seldom rest.
	requests, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var args []string
		if err := requests.Decode(&args); err == io.EOF {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		var stdout, stderr bytes.Buffer
		hung := time.AfterFunc(5*time.Minute, func() { panic(fmt.Sprintf("tarn %q hangs", args)) })
		status := run(context.Background(), args, strings.NewReader(""), &stdout, &stderr)
		hung.Stop()
		if err := answers.Encode(outcome{status, stdout.Bytes(), stderr.Bytes()}); err != nil {
			log.Fatal(err)
		}
	}
}

// A batch is a script's tarn-batch process. It has the folder and the variables that the script began with.
type batch struct {
	process  *exec.Cmd
	requests io.WriteCloser
	answers  *json.Decoder
}

type batchKey struct{}

func prepareBatch(env *testscript.Env) error {
	process := exec.Command("tarn-batch")
	process.Dir, process.Env, process.Stderr = env.Cd, env.Vars, os.Stderr
	env.Values[batchKey{}] = &batch{process: process}
	return nil
}

// startedBatch returns nil until the script has made a call.
func startedBatch(ts *testscript.TestScript) *batch {
	if b, _ := ts.Value(batchKey{}).(*batch); b != nil && b.answers != nil {
		return b
	}
	return nil
}

func startBatch(ts *testscript.TestScript) *batch {
	b := ts.Value(batchKey{}).(*batch)
	requests, err := b.process.StdinPipe()
	ts.Check(err)
	answers, err := b.process.StdoutPipe()
	ts.Check(errors.Join(err, b.process.Start()))
	b.requests, b.answers = requests, json.NewDecoder(answers)
	// The race detector fails the process when it ends.
	ts.Defer(func() { ts.Check(errors.Join(requests.Close(), b.process.Wait())) })
	return b
}

func (b *batch) expect(ts *testscript.TestScript, status string, args []string) {
	var got outcome
	ts.Check(json.NewEncoder(b.requests).Encode(args))
	ts.Check(b.answers.Decode(&got))
	_, _ = ts.Stdout().Write(got.Stdout)
	_, _ = ts.Stderr().Write(got.Stderr)
	if fmt.Sprint(got.Status) != status {
		ts.Fatalf("got exit status %d, want %s", got.Status, status)
	}
}
