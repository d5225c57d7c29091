package layers

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/tarn-db/tarn"

// order lists every package from the top down, with the packages of one folder on one line.
// A package imports only those after it. Tests may import any.
var order = strings.Fields(`
	bench
	cmd/tarn cmd/tarn/internal/inspect cmd/tarn/output
	ingest ingest/input ingest/input/xlsx ingest/input/columnar
	.
	server server/restcatalog server/web server/admission server/auth
	client
	source/debezium source/convert source/infer source/jsonrow source/cell source
	cluster cluster/etcd cluster/membership
	engine engine/repair engine/introspect engine/write engine/maintain engine/read engine/txn engine/local engine/table engine/commitlog engine/datadir
	unionread
	snapshot snapshot/retention
	tablet tablet/checkpoint tablet/kv tablet/runs tablet/changelog
	lake/laketest lake/formats lake/iceberg lake/paimon lake/internal/dvblob lake/internal/cache lake
	lake/parquetio lake/parquetio/chunk lake/parquetio/wire
	rowpos
	dv
	internal/rpc internal/rpc/wire internal/rpc/arrowwire internal/rpc/safeipc
	proto/tarn/node/v1 proto/tarn/v1
	internal/data/catalog
	internal/api
	internal/storage/fenced internal/storage/spool internal/storage/extsort internal/storage/localdb
	internal/storage/checksummed internal/storage/store internal/storage/disk
	internal/data/expr internal/data/merge internal/data/conform internal/data/change internal/data/row internal/data/text internal/data/schema
	internal/base/stream internal/base/retry internal/base/singleflight internal/base/parallel internal/base/radix
	internal/base/cache internal/base/bufpool internal/base/env internal/base/ids internal/base/errs
`)

// isTestSupport reports whether a package may import any other. Of the rest, only the benchmark may import it.
func isTestSupport(pkg string) bool { return strings.HasPrefix(pkg, "internal/testing/") }

// apart lists the folders that a package may not reach even through others, though they lie below it.
var apart = map[string][]string{
	// A union read must work the same in a client, which has no engine.
	"unionread": {"snapshot", "tablet", "rowpos"},
	"client":    {"source", "cluster", "engine", "snapshot", "tablet", "rowpos"},
	// A source writes through an interface.
	"source/debezium": {"cluster", "engine"},
}

// list maps each of the module's packages to those of them in a field of go list, such as Imports.
func list(t *testing.T, field string) map[string][]string {
	t.Helper()
	root := filepath.Join("..", "..", "..")
	watch(t, root)
	command := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, "./...")
	command.Dir, command.Stderr = root, t.Output()
	out, err := command.Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	packages := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		var own []string
		for _, name := range strings.Fields(line) {
			if rest, ok := strings.CutPrefix(name+"/", module+"/"); ok {
				own = append(own, path.Clean(rest))
			}
		}
		packages[own[0]] = own[1:]
	}
	return packages
}

// watch reads each source folder, because go test reuses a result until a folder
// that the test itself has read changes.
func watch(t *testing.T, folder string) {
	t.Helper()
	entries, err := os.ReadDir(folder)
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			watch(t, filepath.Join(folder, entry.Name()))
		}
	}
}

func TestImportsPointDown(t *testing.T) {
	packages := list(t, "Imports")
	for _, pkg := range order {
		if _, exists := packages[pkg]; !exists {
			t.Errorf("there is no package %s: take it out of order", pkg)
		}
	}
	for pkg, imports := range packages {
		place := slices.Index(order, pkg)
		if isTestSupport(pkg) {
			continue
		} else if place < 0 {
			t.Errorf("%s has no place: add it to order", pkg)
		}
		for _, imported := range imports {
			if slices.Index(order, imported) < place && (pkg != "bench" || !isTestSupport(imported)) {
				t.Errorf("%s imports %s, which lies above it", pkg, imported)
			}
		}
	}
}

func TestOnlyProtoLiesBelowAnyOfInternal(t *testing.T) {
	first := slices.IndexFunc(order, func(pkg string) bool { return within(pkg, "internal") })
	for _, pkg := range order[first:] {
		if !within(pkg, "internal") && !within(pkg, "proto") {
			t.Errorf("%s lies below %s", pkg, order[first])
		}
	}
}

func within(pkg, folder string) bool { return strings.HasPrefix(pkg+"/", folder+"/") }

func TestPackagesStayApart(t *testing.T) {
	reached := list(t, "Deps")
	for pkg, folders := range apart {
		for _, name := range append([]string{pkg}, folders...) {
			if _, exists := reached[name]; !exists {
				t.Errorf("there is no package %s: correct apart", name)
			}
		}
		for _, other := range reached[pkg] {
			if slices.ContainsFunc(folders, func(folder string) bool { return within(other, folder) }) {
				t.Errorf("%s depends on %s", pkg, other)
			}
		}
	}
}
