package restcatalog

import (
	"errors"
	"net/http"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/lake"
)

// pinOf returns the pin that a request's path names. It is empty in the other catalogs.
func pinOf(r *http.Request) string { return r.PathValue("pin") }

func pinnedMetadata(t *engine.Table, r *http.Request) (lake.Metadata, error) {
	return t.PinnedMetadata(r.Context(), pinOf(r))
}

// pinnedNamespaces is namespaces for a pin, which has one. It leaves out the tables that have been dropped since.
func (s *service) pinnedNamespaces(r *http.Request) (map[string][]string, error) {
	namespace, names, err := s.Engine.PinnedTables(r.Context(), pinOf(r))
	if err != nil {
		return nil, err
	}
	var tables []string
	for uuid, name := range names {
		d, err := s.Engine.Definition(r.Context(), namespace+"."+name)
		if err == nil && d.UUID == uuid && d.Format == "iceberg" || err != nil && !errors.Is(err, errs.ErrNotFound) {
			tables = append(tables, name)
		}
	}
	return map[string][]string{namespace: tables}, nil
}

// checkPin fails if the request names a pin that has ended, or that lacks a table. d may be nil.
func (s *service) checkPin(r *http.Request, d *catalog.Definition) error {
	if pinOf(r) == "" {
		return nil
	}
	_, names, err := s.Engine.PinnedTables(r.Context(), pinOf(r))
	if err == nil && d != nil && names[d.UUID] == "" {
		return errs.Newf(errs.ErrNotFound, "pin %s has no table %s", pinOf(r), d.Name())
	}
	return err
}
