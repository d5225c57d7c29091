package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// jvmBatches are enough for a peer's compactions to recur, and keep its run short.
const jvmBatches = 20

// jvmNeeds is what a peer on a JVM needs beyond a JDK: jars by their Maven coordinates, the engine's first, and perhaps a Python module.
type jvmNeeds struct {
	jars   []string
	module string
}

var (
	sparkNeeds  = &jvmNeeds{[]string{"org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0"}, "pyspark"}
	paimonNeeds = &jvmNeeds{jars: []string{
		"org.apache.paimon:paimon-bundle:2.0.0", "org.apache.hadoop:hadoop-client-api:3.4.2", "org.apache.hadoop:hadoop-client-runtime:3.4.2",
		"org.slf4j:slf4j-api:1.7.36", "org.slf4j:slf4j-nop:1.7.36",
	}}
	flussNeeds = &jvmNeeds{jars: []string{
		"org.apache.fluss:fluss-server:0.9.1-incubating", "org.apache.fluss:fluss-client:0.9.1-incubating", "org.slf4j:slf4j-nop:1.7.36",
	}}
)

// runInFolder runs a peer that makes a table of its own from the generated one, and removes that table.
// A peer on a JVM is left out, with a note, if it cannot be started here. Its result is then zero.
func (b *bench) runInFolder(ctx context.Context, peer peerTask, changes []rowFile) result {
	t := task{Name: peer.task, Table: b.path(peer.task), Files: paths(b.data.base()...), Changes: paths(changes...)}
	if peer.jvm != nil && b.peers {
		var err error
		if t.Jars, err = b.prepareJVM(ctx, peer.jvm); err != nil {
			b.note("%s is left out: %v.", peer.name, err)
			check(ctx.Err())
			return result{}
		}
	}
	defer cleanUp(func() error { return os.RemoveAll(t.Table) })
	theirs := b.runPeer(ctx, t)
	if len(t.Jars) > 0 {
		theirs.Note += " Its jar is `" + peer.jvm.jars[0] + "`."
	}
	b.note("%s", theirs.Note)
	return theirs
}

// prepareJVM returns the paths of the jars, which Maven fetches once.
func (b *bench) prepareJVM(ctx context.Context, needs *jvmNeeds) (jars []string, _ error) {
	if !b.jvm {
		return nil, errors.New("`-jvm=false` was given")
	} else if !hasJDK() {
		return nil, errors.New("there is no JDK on the PATH")
	} else if needs.module != "" && exec.CommandContext(ctx, b.python, "-c", "import "+needs.module).Run() != nil {
		return nil, fmt.Errorf("the peers' Python lacks %s", needs.module)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(cache, "tarn-bench", "jars")
	for _, coordinates := range needs.jars {
		_, name, _ := strings.Cut(coordinates, ":")
		jar := filepath.Join(dir, strings.ReplaceAll(name, ":", "-")+".jar")
		if _, err := os.Stat(jar); err != nil {
			err := runTool(ctx, "mvn", "--batch-mode", "--quiet", "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy",
				"-Dartifact="+coordinates, "-DoutputDirectory="+dir)
			if err != nil {
				return nil, fmt.Errorf("`mvn` could not fetch %s: %w", coordinates, err)
			}
		}
		jars = append(jars, jar)
	}
	return jars, nil
}

func hasJDK() bool {
	_, err := exec.LookPath("javac")
	return err == nil
}
