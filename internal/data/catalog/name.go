package catalog

import (
	"strings"
	"unicode"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// DefaultNamespace holds the tables whose names have no dot.
const DefaultNamespace = "default"

const maxNameBytes = 100

// Name is a table's name. Both parts are safe as names of folders.
type Name struct{ Namespace, Table string }

// ParseName reads "table" or "namespace.table".
func ParseName(text string) (Name, error) {
	name := Name{DefaultNamespace, text}
	if namespace, table, qualified := strings.Cut(text, "."); qualified {
		name = Name{namespace, table}
	}
	for _, part := range []string{name.Namespace, name.Table} {
		if part == "" || len(part) > maxNameBytes || part[0] == '-' || strings.ContainsFunc(part, forbiddenInName) {
			return Name{}, errs.Invalidf(
				"%.120q is not a table name. Write name or namespace.name, each of at most %d letters, digits, _ and -", text, maxNameBytes)
		}
	}
	if name.Namespace[0] == '_' {
		return Name{}, errs.Invalidf("namespace %q starts with _, which is kept for Tarn's own files", name.Namespace)
	}
	return name, nil
}

func forbiddenInName(r rune) bool {
	return r != '_' && r != '-' && !unicode.IsLetter(r) && !unicode.IsDigit(r)
}

// String leaves out the default namespace.
func (n Name) String() string {
	if n.Namespace == DefaultNamespace {
		return n.Table
	}
	return n.Namespace + "." + n.Table
}
