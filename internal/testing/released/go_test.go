package released_test

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	_ "github.com/tarn-db/tarn"
	_ "github.com/tarn-db/tarn/ingest"
	"github.com/tarn-db/tarn/internal/testing/released"
)

const module = "github.com/tarn-db/tarn"

var qualifiedName = regexp.MustCompile(regexp.QuoteMeta(module) + `[\w/]*\.\w+`)

// Only Tarn itself reads this tag.
var wireTag = regexp.MustCompile(` ?wire:"[^"]*"`)

func TestTheGoAPIKeepsItsPromises(t *testing.T) {
	if testing.Short() {
		t.Skip("under the race detector, it would compile every dependency once more")
	}
	load := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		compiled, err := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(compiled)))
	})
	var lines, aliases []string
	for _, path := range []string{module, module + "/ingest"} {
		pkg, err := load.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range pkg.Scope().Names() {
			if object := pkg.Scope().Lookup(name); object.Exported() {
				lines = append(lines, describe(pkg.Name()+"."+name, object)...)
				if alias, isAlias := object.(*types.TypeName); isAlias && alias.IsAlias() {
					aliases = append(aliases, spell(types.Unalias(alias.Type())), pkg.Name()+"."+name)
				}
			}
		}
	}
	for i := range lines {
		// Users know a type of another package by its alias.
		lines[i] = qualifiedName.ReplaceAllStringFunc(lines[i], func(name string) string {
			if at := slices.Index(aliases, name); at >= 0 {
				return aliases[at+1]
			}
			return name
		})
		if strings.Contains(lines[i], module) {
			t.Errorf("this shows a part of the engine, which may change: %s", lines[i])
		}
	}
	released.Check(t, "go.txt", lines, released.Shown(t))
}

func describe(name string, object types.Object) (lines []string) {
	if _, isType := object.(*types.TypeName); !isType {
		return []string{name + " " + spell(object.Type())}
	}
	switch underlying := object.Type().Underlying().(type) {
	case *types.Struct:
		lines = []string{name + " struct"}
		for i, field := range slices.Collect(underlying.Fields()) {
			if field.Exported() {
				lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s.%s %s %s", name, field.Name(), spell(field.Type()), wireTag.ReplaceAllString(underlying.Tag(i), ""))))
			}
		}
	default:
		// An interface is one line, since a method more would break those who implement it.
		lines = []string{name + " " + spell(underlying)}
	}
	for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
		if method.Obj().Exported() {
			lines = append(lines, name+"."+method.Obj().Name()+" "+spell(method.Type()))
		}
	}
	return lines
}

// spell leaves out the names of a function's parameters and results, which are free to change.
func spell(of types.Type) string {
	signature, isFunc := of.(*types.Signature)
	if !isFunc {
		return types.TypeString(of, func(pkg *types.Package) string {
			if pkg.Path() == module || pkg.Path() == module+"/ingest" {
				return pkg.Name()
			}
			return pkg.Path()
		})
	}
	list := func(tuple *types.Tuple, variadic bool) string {
		var spelled []string
		for v := range tuple.Variables() {
			spelled = append(spelled, spell(v.Type()))
		}
		if last := len(spelled) - 1; variadic {
			spelled[last] = "..." + strings.TrimPrefix(spelled[last], "[]")
		}
		return "(" + strings.Join(spelled, ", ") + ")"
	}
	return strings.TrimSuffix("func"+list(signature.Params(), signature.Variadic())+" "+list(signature.Results(), false), " ()")
}
