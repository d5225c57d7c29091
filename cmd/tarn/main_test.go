package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/testing/s3test"
	"github.com/tarn-db/tarn/server"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"tarn": main, "tarn-batch": batchMain})
}

var scriptCommands = map[string]func(*testscript.TestScript, bool, []string){
	"upload": upload,
	// capture NAME PATTERN sets a variable to the first group that the last standard output matches.
	"capture": func(ts *testscript.TestScript, _ bool, args []string) {
		match := regexp.MustCompile(args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
		if match == nil {
			ts.Fatalf("no match for %s", args[1])
		}
		ts.Setenv(args[0], match[1])
	},
	// find NAME PATTERN sets a variable to the last file that the pattern matches.
	"find": func(ts *testscript.TestScript, _ bool, args []string) {
		files, err := filepath.Glob(ts.MkAbs(args[1]))
		if len(files) == 0 {
			ts.Fatalf("no file matches %s: %v", args[1], err)
		}
		ts.Setenv(args[0], files[len(files)-1])
	},
	// flip FILE N changes a bit of that byte, counted from the end if it is negative. N may also be text to find.
	"flip": func(ts *testscript.TestScript, _ bool, args []string) {
		content := []byte(ts.ReadFile(args[0]))
		at, err := strconv.Atoi(args[1])
		if err != nil {
			if at = bytes.LastIndex(content, []byte(args[1])); at < 0 {
				ts.Fatalf("%s lacks %q", args[0], args[1])
			}
		}
		content[(at+len(content))%len(content)] ^= 1
		ts.Check(os.WriteFile(ts.MkAbs(args[0]), content, 0o600))
	},
	// call ARGS... is a quicker "exec tarn", which is blind to the script's env, cd and stdin.
	"call": func(ts *testscript.TestScript, negated bool, args []string) {
		if negated {
			ts.Fatalf("use exits for a call that fails")
		}
		b := startedBatch(ts)
		if b == nil {
			b = startBatch(ts)
		}
		b.expect(ts, "0", args)
	},
	// exits STATUS ARGS... runs tarn, and requires that exit status. After a script's first call it is one too.
	"exits": func(ts *testscript.TestScript, _ bool, args []string) {
		if b := startedBatch(ts); b != nil {
			b.expect(ts, args[0], args[1:])
			return
		}
		err := ts.Exec("tarn", args[1:]...)
		if exit, failed := errors.AsType[*exec.ExitError](err); !failed || fmt.Sprint(exit.ExitCode()) != args[0] {
			ts.Fatalf("got %v, want exit status %s", err, args[0])
		}
	},
}

// Under the race detector each command takes a second to start, so the short tests run only
// the scripts in which the command line itself does several things at once.
func TestScripts(t *testing.T) {
	t.Parallel()
	params := testscript.Params{Dir: "testdata", Cmds: scriptCommands}
	bucket := s3test.Start(t)
	params.Setup = func(env *testscript.Env) error {
		useS3(env, bucket)
		return prepareBatch(env)
	}
	if testing.Short() {
		params.Dir, params.Files = "", []string{"testdata/apply.txtar", "testdata/basics.txtar", "testdata/demo.txtar"}
	}
	testscript.Run(t, params)
}

// These scripts do not depend on when rounds run, so they must pass unchanged against a server.
func TestScriptsAgainstAServer(t *testing.T) {
	t.Parallel()
	scripts := []string{
		"testdata/apply.txtar", "testdata/writes.txtar", "testdata/transactions.txtar",
		"testdata/maintain.txtar", "testdata/mistakes.txtar", "testdata/past.txtar", "testdata/semantics.txtar", "testdata/types.txtar",
		"testdata/recover.txtar", "testdata/trace.txtar", "testdata/pins.txtar",
	}
	if testing.Short() {
		scripts = []string{"testdata/maintain.txtar", "testdata/recover.txtar"}
	}
	testscript.Run(t, testscript.Params{Files: scripts, Cmds: scriptCommands, Setup: func(env *testscript.Env) error {
		s, err := server.Start(server.Config{
			Dir: filepath.Join(env.WorkDir, "served"), Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler),
			// No earlier server has given out leases that gc would have to wait for.
			Adjust: func(c *engine.Config) { c.KeepPinsUntil = time.Time{} },
		})
		if err != nil {
			return err
		}
		env.Setenv("TARN_SERVER", s.Addr())
		env.Defer(func() {
			if err := s.Shutdown(context.Background()); err != nil {
				t.Error(err)
			}
		})
		return prepareBatch(env)
	}})
}

// TestDocumentedSessions types each console block of the manual into a shell, and compares what it prints.
func TestDocumentedSessions(t *testing.T) {
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("there is no shell")
	}
	for _, page := range []string{"../../README.md", "../../docs/tables.md", "../../docs/maintenance.md", "../../docs/transactions.md"} {
		text, err := os.ReadFile(page)
		blocks := regexp.MustCompile("(?s)```console\n(.*?)```").FindAllSubmatch(text, -1)
		if len(blocks) == 0 {
			t.Fatalf("%s has no session: %v", page, err)
		}
		dir := t.TempDir()
		for _, block := range blocks {
			for _, exchange := range strings.Split("\n"+string(block[1]), "\n$ ")[1:] {
				typed, want, _ := strings.Cut(exchange, "\n")
				shell := exec.CommandContext(t.Context(), "sh", "-c", typed)
				shell.Dir, shell.Env = dir, append(os.Environ(), "TARN_DIR=")
				if got, err := shell.CombinedOutput(); err != nil || strings.TrimSpace(string(got)) != strings.TrimSpace(want) {
					t.Fatalf("%s: %s\ngave %v and\n%swant\n%s", page, typed, err, got, want)
				}
			}
		}
	}
}

// start runs tarn in dir, and returns once its output has matched pattern.
func start(t *testing.T, dir, pattern string, args ...string) (*exec.Cmd, func(pattern string)) {
	log, err := os.CreateTemp(t.TempDir(), "")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	command := exec.CommandContext(t.Context(), "tarn", append(args, "--dir", dir)...)
	command.Stdout, command.Stderr, command.Stdin = log, log, strings.NewReader("id\n2\n")
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	await := func(pattern string) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
			if printed, _ := os.ReadFile(log.Name()); regexp.MustCompile(pattern).Match(printed) {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("tarn %s printed %q, and never %q", args, printed, pattern)
			}
		}
	}
	await(pattern)
	return command, await
}

func TestCommandsTakeTurnsAndCanBeInterrupted(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	holder, err := tarn.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	columns, _ := tarn.ParseSchema("id long")
	if _, err := holder.CreateTable(t.Context(), "t", tarn.TableSpec{Schema: columns, Key: []string{"id"}}); err != nil {
		t.Fatal(err)
	}
	waiting := fmt.Sprintf("Waiting for table t, which is held by process %d", os.Getpid())
	impatient, awaitImpatient := start(t, dir, waiting, "scan", "t")
	if err := impatient.Process.Signal(os.Interrupt); err != nil {
		t.Skip("this system cannot send an interrupt")
	}
	awaitImpatient("interrupted")
	if _ = impatient.Wait(); impatient.ProcessState.ExitCode() != exitFailed {
		t.Errorf("an interrupted command ended with %v", impatient.ProcessState)
	}

	follower, awaitFollower := start(t, dir, waiting, "changes", "t", "--follow")
	writer, _ := start(t, dir, waiting, "upsert", "t", "-")
	if err := errors.Join(holder.Close(), writer.Wait()); err != nil {
		t.Fatal(err)
	}
	awaitFollower(`\+I,0,0,0,2`)
	if err := errors.Join(follower.Process.Signal(os.Interrupt), follower.Wait()); err != nil {
		t.Fatal(err)
	}
}
