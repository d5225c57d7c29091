package restcatalog

import (
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
)

const defaultPageSize = 1000

// namespaces returns the names of the tables in each namespace. The default one always exists.
func (s *service) namespaces(r *http.Request) (map[string][]string, error) {
	if pinOf(r) != "" {
		return s.pinnedNamespaces(r)
	}
	names, err := s.Engine.List(r.Context())
	tables := map[string][]string{catalog.DefaultNamespace: nil}
	for _, name := range names {
		// Some engines load every table that is listed. One that cannot be described says why when it is loaded.
		if d, err := s.Engine.Definition(r.Context(), name.String()); err == nil && d.Format != "iceberg" {
			continue
		}
		tables[name.Namespace] = append(tables[name.Namespace], name.Table)
	}
	return tables, err
}

func (s *service) tablesIn(r *http.Request, namespace string) ([]string, error) {
	all, err := s.namespaces(r)
	tables, exists := all[namespace]
	if err == nil && !exists {
		err = failf(http.StatusNotFound, "NoSuchNamespaceException", "there is no namespace %.120q", namespace)
	}
	return tables, err
}

// replyPage sends the page of names that the request asks for. A token is the last name
// of the page before, so a table that exists throughout is listed exactly once.
func replyPage(w http.ResponseWriter, r *http.Request, field string, names []string, item func(name string) any) error {
	slices.Sort(names)
	query, size := r.URL.Query(), defaultPageSize
	if query.Has("pageSize") {
		var err error
		if size, err = strconv.Atoi(query.Get("pageSize")); err != nil || size < 1 {
			return errs.Invalidf("pageSize must be a positive number, not %.40q", query.Get("pageSize"))
		}
	}
	var next *string
	// Without a token, even an empty one, a client gets everything.
	if query.Has("pageToken") {
		after, err := base64.RawURLEncoding.DecodeString(query.Get("pageToken"))
		if err != nil {
			return errs.Invalidf("%.40q is not a pageToken of this catalog", query.Get("pageToken"))
		}
		names = slices.DeleteFunc(names, func(name string) bool { return name <= string(after) })
		if len(names) > size {
			names, next = names[:size], new(base64.RawURLEncoding.EncodeToString([]byte(names[size-1])))
		}
	}
	items := make([]any, len(names))
	for i, name := range names {
		items[i] = item(name)
	}
	return reply(w, http.StatusOK, map[string]any{field: items, "next-page-token": next})
}

func (s *service) listNamespaces(w http.ResponseWriter, r *http.Request) (err error) {
	var names []string
	if parent := r.URL.Query().Get("parent"); parent != "" {
		// Namespaces do not nest.
		_, err = s.tablesIn(r, parent)
	} else {
		var all map[string][]string
		all, err = s.namespaces(r)
		names = slices.Collect(maps.Keys(all))
	}
	if err != nil {
		return err
	}
	return replyPage(w, r, "namespaces", names, func(name string) any { return []string{name} })
}

func (s *service) listTables(w http.ResponseWriter, r *http.Request) error {
	namespace := r.PathValue("namespace")
	tables, err := s.tablesIn(r, namespace)
	if err != nil {
		return err
	}
	return replyPage(w, r, "identifiers", tables, func(name string) any { return identifier{[]string{namespace}, name} })
}

func (s *service) namespaceExists(w http.ResponseWriter, r *http.Request) error {
	_, err := s.tablesIn(r, r.PathValue("namespace"))
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (s *service) loadNamespace(w http.ResponseWriter, r *http.Request) error {
	namespace := r.PathValue("namespace")
	if _, err := s.tablesIn(r, namespace); err != nil {
		return err
	}
	return reply(w, http.StatusOK, map[string]any{"namespace": []string{namespace}, "properties": struct{}{}})
}
