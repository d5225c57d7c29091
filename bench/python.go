package main

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
)

const peersFolder = "peers"

var (
	//go:embed peers.py measure.py jvm_peers.py jvm
	peersSource embed.FS
	//go:embed requirements-jvm.txt
	jvmRequirements []byte
	//go:embed requirements.txt
	requirements []byte
)

// preparePeers finds a Python that has the peers, and notes their versions.
func (b *bench) preparePeers(ctx context.Context) (err error) {
	if b.python == "" {
		wanted := requirements
		if b.jvm && hasJDK() {
			wanted = slices.Concat(requirements, jvmRequirements)
		}
		if b.python, err = cachedPython(ctx, wanted); err != nil {
			return fmt.Errorf("installing the peers, which need Python 3.11 or later: %w. Give -python or -peers=false", err)
		}
	}
	if err := os.CopyFS(b.path(peersFolder), peersSource); err != nil {
		return err
	}
	var versions result
	if err := attempt(func() { versions = b.runPeer(ctx, task{Name: "versions"}) }); err != nil {
		return fmt.Errorf("%s cannot run the peers of bench/requirements.txt: %w", b.python, err)
	}
	b.setup = append(b.setup, versions.Note)
	return nil
}

// cachedPython returns the Python of a virtual environment that is made once for each set of requirements.
func cachedPython(ctx context.Context, requirements []byte) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(requirements)
	venv := filepath.Join(cache, "tarn-bench", fmt.Sprintf("venv-%x", sum[:6]))
	system, python := "python3", filepath.Join(venv, "bin", "python")
	if runtime.GOOS == "windows" {
		system, python = "python", filepath.Join(venv, "Scripts", "python.exe")
	}
	wanted, installed := filepath.Join(venv, "wanted.txt"), filepath.Join(venv, "installed.txt")
	if _, err := os.Stat(installed); err == nil {
		return python, nil
	}
	log.Printf("installing the peers in %s", venv)
	if err := runTool(ctx, system, "-m", "venv", "--clear", venv); err != nil {
		return "", err
	}
	if err := os.WriteFile(wanted, requirements, 0o644); err != nil {
		return "", err
	}
	if err := runTool(ctx, python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--only-binary=:all:", "--no-binary=pyspark", "-r", wanted); err != nil {
		return "", err
	}
	return python, os.Rename(wanted, installed)
}

func runTool(ctx context.Context, name string, args ...string) error {
	tool := exec.CommandContext(ctx, name, args...)
	tool.Stdout, tool.Stderr = os.Stderr, os.Stderr
	return tool.Run()
}
