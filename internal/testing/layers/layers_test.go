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

// layers lists folders from the top down. A package belongs to the nearest listed
// folder around it, and imports only from its own layer and those below.
var layers = [][]string{
	{"cmd", "bench"},
	{"ingest"},
	{"."},
	{"server", "client"},
	{"engine", "engine/control", "server/restcatalog"},
	{"unionread"},
	{"snapshot"},
	{"tablet"},
	{"lake", "internal/data/catalog"},
	{"rowpos"},
	{"dv"},
	{"proto", "internal"},
}

// apart lists what a package may not reach even through others, though it lies below.
var apart = map[string][]string{
	// A union read must work the same in a client, which has neither.
	"unionread": {"snapshot", "tablet"},
}

// layerOf returns -1 for a package in no layer. The root package has no packages within it.
func layerOf(pkg string) int {
	for folder := pkg; ; {
		if i := slices.IndexFunc(layers, func(l []string) bool { return slices.Contains(l, folder) }); i >= 0 {
			return i
		}
		if folder = path.Dir(folder); folder == "." {
			return -1
		}
	}
}

// list maps each of the module's packages to those of them in a field of go list, such as Imports.
func list(t *testing.T, field string) map[string][]string {
	t.Helper()
	root := filepath.Join("..", "..")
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
	for pkg, imports := range list(t, "Imports") {
		if layerOf(pkg) < 0 {
			t.Errorf("%s is in no layer: add it to layers", pkg)
		}
		for _, imported := range imports {
			if layerOf(imported) < layerOf(pkg) {
				t.Errorf("%s imports %s, which lies above it", pkg, imported)
			}
		}
	}
}

func TestPackagesStayApart(t *testing.T) {
	reached := list(t, "Deps")
	for pkg, others := range apart {
		for _, name := range append([]string{pkg}, others...) {
			if _, exists := reached[name]; !exists {
				t.Errorf("there is no package %s: correct apart", name)
			}
		}
		for _, other := range others {
			if slices.Contains(reached[pkg], other) {
				t.Errorf("%s depends on %s", pkg, other)
			}
		}
	}
}
