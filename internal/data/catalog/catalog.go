package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"unicode"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/store"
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

// ParseNamespace checks a namespace's name. An empty one is the default.
func ParseNamespace(text string) (string, error) {
	name, err := ParseName(cmp.Or(text, DefaultNamespace) + ".t")
	if err != nil {
		return "", errs.Invalidf("%.120q is not a namespace. One has at most %d letters, digits, _ and -, and starts with a letter or digit", text, maxNameBytes)
	}
	return name.Namespace, nil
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

// root is where Tarn's own files lie in the lake. No namespace can have its name.
const root = "_tarn"

var definitionFormat = checksummed.Format{Kind: "table", Version: 1}

// Catalog keeps each table's definitions as numbered objects beside the lake tables.
type Catalog struct{ Store store.Store }

// Dir returns the folder of a table's own files, outside its lake table's (R15).
func Dir(name Name) string { return path.Join(root, name.Namespace, name.Table) }

const definitionsDir = "definitions"

func definitionKey(name Name, version int) string {
	return path.Join(Dir(name), definitionsDir, fmt.Sprintf("%010d", version))
}

// Newest returns a table's newest definition, dropped or not, or nil if it has none.
func (c Catalog) Newest(ctx context.Context, name Name) (*Definition, error) {
	dir := path.Join(Dir(name), definitionsDir)
	entries, err := c.Store.List(ctx, dir)
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	d := new(Definition)
	if err := definitionFormat.ReadJSON(ctx, c.Store, path.Join(dir, entries[len(entries)-1].Name), d); err != nil {
		return nil, err
	}
	if d.Name() != name {
		return nil, errs.Invalidf("the folder of table %s holds table %s", name, d.Name())
	}
	return d, nil
}

// Load returns a table's definition, or errs.ErrNotFound.
func (c Catalog) Load(ctx context.Context, name Name) (*Definition, error) {
	d, err := c.Newest(ctx, name)
	if err != nil || d != nil && !d.Dropped {
		return d, err
	}
	var others []string
	names, _ := c.List(ctx) // They only improve the message.
	for _, other := range names {
		others = append(others, other.String())
	}
	place := c.Store.Location("")
	if !store.IsURL(place) {
		place = strings.TrimSuffix(place, "/lake")
	}
	return nil, errs.Newf(errs.ErrNotFound, "there is no table %s in %s.%s", name, place, errs.Suggest(name.String(), others))
}

// Save stores a definition whose version is new.
func (c Catalog) Save(ctx context.Context, d *Definition) error {
	file, err := definitionFormat.EncodeJSON(d)
	if err != nil {
		return err
	}
	err = c.Store.PutIfAbsent(ctx, definitionKey(d.Name(), d.Version), file)
	if errors.Is(err, fs.ErrExist) {
		return errs.Newf(errs.ErrRetry, "table %s was changed meanwhile. Open it again", d.Name())
	}
	return err
}

// Settle makes d the table's newest definition for good, whatever became of a Save that failed or was killed.
func (c Catalog) Settle(ctx context.Context, d *Definition, withdrawNext bool) error {
	if withdrawNext {
		if err := c.Store.Delete(ctx, definitionKey(d.Name(), d.Version+1)); err != nil {
			return err
		}
	}
	return c.Store.Settle(ctx, path.Join(Dir(d.Name()), definitionsDir))
}

// Remove deletes a table's own files. Its newest definition goes last, so an
// interrupted removal is seen and finished.
func (c Catalog) Remove(ctx context.Context, d *Definition) error {
	dir := Dir(d.Name())
	entries, err := c.Store.List(ctx, dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Name != definitionsDir {
			err = errors.Join(err, c.Store.DeleteAll(ctx, path.Join(dir, entry.Name)))
		}
	}
	for version := range d.Version {
		err = errors.Join(err, c.Store.DeleteAll(ctx, definitionKey(d.Name(), version)))
	}
	if err != nil {
		return err
	}
	return c.Store.DeleteAll(ctx, dir)
}

// List returns the tables' names in order.
func (c Catalog) List(ctx context.Context) ([]Name, error) {
	namespaces, err := c.Store.List(ctx, root)
	if err != nil {
		return nil, err
	}
	var names []Name
	for _, namespace := range namespaces {
		if !namespace.IsDir {
			continue
		}
		tables, err := c.Store.List(ctx, path.Join(root, namespace.Name))
		if err != nil {
			return nil, err
		}
		for _, table := range tables {
			name := Name{namespace.Name, table.Name}
			// A table whose definition is damaged is listed, and says so when it is opened.
			if d, err := c.Newest(ctx, name); errors.Is(err, errs.ErrRetry) {
				return nil, err
			} else if table.IsDir && (err != nil || d != nil && !d.Dropped) {
				names = append(names, name)
			}
		}
	}
	return names, ctx.Err()
}
