// Package restcatalog serves an engine's tables as Iceberg REST catalogs: /live, whose tables have every
// acknowledged write, /lake, which has the committed tables, and /pins/ID, whose tables are all at a pin.
package restcatalog

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"strings"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/lake"
)

// Config says what to serve, and to whom.
type Config struct {
	Engine *engine.Engine
	// Role returns what a request may do, or why it is refused whatever its token.
	Role func(*http.Request) (rpc.Role, error)
	// Call runs one operation, and may refuse it.
	Call func(operation string, run func() error) error
	Log  *slog.Logger
}

// service is one of the catalogs, or all those of pins.
type service struct {
	Config
	root      string
	metadata  func(*engine.Table, *http.Request) (lake.Metadata, error)
	endpoints []string
}

// route is one operation of the specification.
type route struct {
	operation, method, path string
	handle                  handler
}

// handler writes nothing if it fails.
type handler func(http.ResponseWriter, *http.Request) error

const (
	namespacesPath = "/namespaces"
	namespacePath  = namespacesPath + "/{namespace}"
	tablesPath     = namespacePath + "/tables"
	tablePath      = tablesPath + "/{table}"
)

// Handler serves the catalogs, and leaves every other path to rest.
func Handler(config Config, rest http.Handler) http.Handler {
	live := (&service{Config: config, root: rpc.LivePath, metadata: liveMetadata}).handler()
	committed := (&service{Config: config, root: rpc.LakePath, metadata: lakeMetadata}).handler()
	pinned := (&service{Config: config, root: rpc.PinsPath, metadata: pinnedMetadata}).handler()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path + "/"; {
		case strings.HasPrefix(path, rpc.LivePath+"/"):
			live.ServeHTTP(w, r)
		case strings.HasPrefix(path, rpc.LakePath+"/"):
			committed.ServeHTTP(w, r)
		case strings.HasPrefix(path, rpc.PinsPath+"/"):
			pinned.ServeHTTP(w, r)
		default:
			rest.ServeHTTP(w, r)
		}
	})
}

func liveMetadata(t *engine.Table, r *http.Request) (lake.Metadata, error) {
	return t.LiveMetadata(r.Context())
}

func lakeMetadata(t *engine.Table, r *http.Request) (lake.Metadata, error) {
	return t.LakeMetadata(r.Context())
}

// rootWith returns the catalog's path, with pin in the place of any pin's id.
func (s *service) rootWith(pin string) string {
	if s.root == rpc.PinsPath {
		return s.root + "/" + pin
	}
	return s.root
}

func (s *service) routes() []route {
	commit, transaction := handler(s.commitTable), handler(s.commitTransaction)
	if s.root != rpc.LakePath {
		commit = refuse("the catalog " + s.rootWith("ID") + " is read-only. Write rows through Tarn, and run maintenance through " + rpc.LakePath)
		transaction = commit
	}
	namespaces := refuse("a Tarn namespace has no properties, and exists as long as it has a table. Use tarn create and tarn drop")
	// The refusals are routes too, and are listed as endpoints, so that engines show the reason.
	return []route{
		{"ListNamespaces", http.MethodGet, namespacesPath, s.listNamespaces},
		{"NamespaceExists", http.MethodHead, namespacePath, s.namespaceExists},
		{"LoadNamespaceMetadata", http.MethodGet, namespacePath, s.loadNamespace},
		{"ListTables", http.MethodGet, tablesPath, s.listTables},
		{"TableExists", http.MethodHead, tablePath, s.tableExists},
		{"LoadTable", http.MethodGet, tablePath, s.loadTable},
		{"UpdateTable", http.MethodPost, tablePath, commit},
		{"CommitTransaction", http.MethodPost, "/transactions/commit", transaction},
		{"CreateNamespace", http.MethodPost, namespacesPath, namespaces},
		{"UpdateProperties", http.MethodPost, namespacePath + "/properties", namespaces},
		{"DropNamespace", http.MethodDelete, namespacePath, namespaces},
		{"CreateTable", http.MethodPost, tablesPath, refuse("a Tarn table needs a key, so it is made with tarn create")},
		{"RegisterTable", http.MethodPost, namespacePath + "/register", refuse("only Tarn's own tables are served here. Make one with tarn create")},
		{"DropTable", http.MethodDelete, tablePath, refuse("a Tarn table is dropped with tarn drop, which also removes its changelog")},
		{"RenameTable", http.MethodPost, "/tables/rename", refuse("a Tarn table cannot be renamed")},
	}
}

func (s *service) handler() http.Handler {
	mux := http.NewServeMux()
	add := func(r route) {
		mux.HandleFunc(r.method+" "+s.rootWith("{pin}")+"/v1"+r.path, func(w http.ResponseWriter, request *http.Request) {
			s.report(w, request, s.Call(s.root+"/"+r.operation, func() error { return r.handle(w, request) }))
		})
	}
	for _, r := range s.routes() {
		add(r)
		s.endpoints = append(s.endpoints, r.method+" /v1/{prefix}"+r.path)
	}
	add(route{"GetConfig", http.MethodGet, "/config", s.config})
	// Clients that ignore the list of endpoints report after each scan, and would log a failure.
	add(route{"ReportMetrics", http.MethodPost, tablePath + "/metrics", s.tableExists})
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.report(w, r, failf(http.StatusNotFound, "NotFoundException",
			"this Iceberg REST catalog does not serve %.20s %.200q. Its address, for engines, ends in %s", r.Method, r.URL.Path, s.rootWith("ID")))
	})
	// This comes before routing, so that no path is left open.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "private, no-cache")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if err := s.require(r, rpc.ReadRole); err != nil {
			s.report(w, r, err)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func (s *service) require(r *http.Request, needed rpc.Role) error {
	switch held, err := s.Role(r); {
	case err != nil:
		return err
	case held == rpc.NoRole:
		return failf(http.StatusUnauthorized, "NotAuthorizedException", "the server needs a token that it knows, as a bearer token")
	case held < needed:
		return errs.Newf(errs.ErrDenied, "this needs a token with the role %s, and yours has %s", needed, held)
	}
	return nil
}

func (s *service) config(w http.ResponseWriter, r *http.Request) error {
	if err := s.checkPin(r, nil); err != nil {
		return err
	}
	// They are defaults, since an engine may know the store by another address.
	defaults := map[string]string{}
	maps.Copy(defaults, s.Engine.Shared.EngineSettings)
	return reply(w, http.StatusOK, map[string]any{"defaults": defaults, "overrides": struct{}{}, "endpoints": s.endpoints})
}

func reply(w http.ResponseWriter, status int, body any) error {
	encoded, err := json.Marshal(body)
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = w.Write(encoded) // Only the client's leaving fails it.
	}
	return err
}

func (s *service) report(w http.ResponseWriter, r *http.Request, err error) {
	if err == nil {
		return
	}
	f := classify(err)
	switch {
	case f.Code == http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Bearer realm="Tarn"`)
	case f.Code == http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	case f.Code == http.StatusInternalServerError && !errors.Is(err, context.Canceled):
		s.Log.Error("a catalog request failed", "method", r.Method, "path", r.URL.Path, "error", err)
	}
	_ = reply(w, f.Code, map[string]*failure{"error": f})
}
