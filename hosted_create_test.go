package tarn_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/server"
)

func TestATableTakesItsCatalogsIDsAndLocation(t *testing.T) {
	t.Parallel()
	for name, version := range map[string]string{"version 3": "3", "version 2": "2"} {
		t.Run(name, func(t *testing.T) {
			m, catalog := newHostingCatalog(t)
			spec := tarn.TableSpec{
				Schema: sure(tarn.ParseSchema("id long, at struct<x int, tags list<string>>, kind string, n long")), Key: []string{"id"},
				Buckets: 2, PartitionBy: []string{"kind"}, Merge: "aggregate", Aggregates: map[string]string{"n": "sum"},
				Options: map[string]string{"iceberg.format-version": version},
			}
			write := func(table *tarn.Table, rows string) {
				batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, spec.Schema, strings.NewReader(rows))
				sure(table.Upsert(t.Context(), sure(batch, err)))
				sure(table.Tier(t.Context()))
			}
			want := []string{`{"at":null,"id":2,"kind":"b","more":9,"n":5}`, `{"at":{"tags":["t"],"x":7},"id":1,"kind":"a","more":9,"n":3}`}
			sure(0, m.with(catalog, func(db *tarn.DB) error {
				table := sure(db.CreateTable(t.Context(), "t", spec))
				write(table, `[{"id":1,"at":{"x":7,"tags":["t"]},"kind":"a","n":1},{"id":2,"kind":"b","n":5}]`)
				write(table, `[{"id":1,"n":2}]`)
				sure(0, table.AddColumn(t.Context(), tarn.Column{Name: "more", Type: "int", Default: new("9")}))
				return m.compactAndCollect(db)
			}))
			m.wantCommitted(1, 2)
			if more, _ := m.metadata.CurrentSchema().FindFieldByName("more"); more.ID != 50 || strconv.Itoa(m.metadata.Version()) != version {
				t.Fatalf("the added column has the id %d, in format version %d", more.ID, m.metadata.Version())
			}
			for _, file := range filesUnder(m.place) {
				if !regexp.MustCompile(`\.(parquet|puffin|avro|metadata\.json)$`).MatchString(file) {
					t.Errorf("R15: %s is in the catalog's folder", file)
				}
			}
			if files := filesUnder(m.dir + "/lake/default"); files != nil {
				t.Errorf("the lake has %q", files)
			}

			stop := m.serveFolder(server.Config{})
			sure(0, m.with(tarn.Catalog{}, func(db *tarn.DB) error {
				table := sure(db.Table(t.Context(), "t"))
				sure(table.Plan(t.Context(), tarn.Query{})).Close() // The client reads the files itself.
				m.wantRows(table, tarn.Query{}, want...)
				m.wantRows(table, tarn.Query{Where: "kind = 'a' AND id = 1"}, want[1])
				return m.dropTable(db)
			}))
			stop()
			m.wantNothingLeft()
		})
	}
}

func TestATableIsCreatedWhereItCannotBeRegistered(t *testing.T) {
	t.Parallel()
	for _, status := range []int{200, 400, 403, 404, 405, 406, 501} {
		m, catalog := newHostingCatalog(t)
		m.refuse(status, "no", "/register")
		sure(0, m.with(catalog, m.create))
		sure(0, m.with(catalog, m.writeAndTier(1)))
		m.wantCommitted(1, 1)
	}

	m, catalog := newHostingCatalog(t)
	m.refuse(http.StatusInternalServerError, "it is not listed", "/register")
	m.endpoints = []string{"GET /v1/{prefix}/namespaces/{namespace}/tables/{table}"}
	m.wantError(m.with(catalog, m.create), tarn.ErrInvalid, "read-only")
	m.endpoints = append(m.endpoints, "POST /v1/{prefix}/namespaces/{namespace}/tables", "POST /v1/{prefix}/namespaces/{namespace}/tables/{table}")
	sure(0, m.with(catalog, m.create))
}

func TestACatalogThatPicksNoLocationIsGivenTheLakes(t *testing.T) {
	t.Parallel()
	m, catalog := newHostingCatalog(t)
	m.intercept = func(w http.ResponseWriter, r *http.Request, _ func(http.ResponseWriter)) bool {
		refused := mentions(r, "/tables ") && !mentions(r, `"location"`)
		if refused {
			w.WriteHeader(http.StatusBadRequest)
		}
		return refused
	}
	sure(0, m.with(catalog, m.create))
	sure(0, m.with(catalog, m.writeAndTier(1)))
	if m.wantCommitted(1, 1); len(filesUnder(m.dir+"/lake/default/t/data")) != 1 {
		t.Fatalf("the table is at %s", m.metadata.Location())
	}
	sure(0, m.with(catalog, m.dropTable))
	m.wantNothingLeft()
}

func TestTheCatalogsMessageReachesTheUser(t *testing.T) {
	t.Parallel()
	const said = "the words of the catalog"
	for name, c := range map[string]struct {
		status      int
		word, extra string
		class       error
	}{
		"a name in use":       {409, "/register", "", tarn.ErrExists},
		"a missing privilege": {403, "POST", "does not allow", tarn.ErrDenied},
		"an old token":        {401, "POST", "refuses Tarn's credentials", tarn.ErrDenied},
		"version 3":           {400, `"format-version":"3"`, "--set iceberg.format-version=2", tarn.ErrInvalid},
		"an outage":           {503, "POST", "not available", tarn.ErrRetry},
		"a wrong warehouse":   {400, "/config", "warehouse", tarn.ErrInvalid},
		"no snapshot expiry":  {406, "remove-snapshots", "older snapshots", tarn.ErrInvalid},
	} {
		t.Run(name, func(t *testing.T) {
			m, catalog := newHostingCatalog(t)
			catalog.Token = "token"
			m.refuse(c.status, said, c.word)
			m.wantError(m.with(catalog, m.create), c.class, said, c.extra)
			m.wantNothingLeft()
		})
	}

	m, catalog := newHostingCatalog(t)
	sure(0, m.with(catalog, m.create))
	m.refuse(http.StatusConflict, said, "add-snapshot")
	m.wantError(m.with(catalog, m.writeAndTier(1)), tarn.ErrRetry, said)
}

func TestTokenErrorsSayWhatIsWrong(t *testing.T) {
	t.Parallel()
	m, catalog := newHostingCatalog(t)
	catalog.Credential = "me:secret"
	tokens := func(status int, reply string) {
		m.intercept = func(w http.ResponseWriter, r *http.Request, _ func(http.ResponseWriter)) bool {
			if !strings.HasSuffix(r.URL.Path, "/oauth/tokens") {
				return false
			}
			if w.Header().Set("Content-Type", "application/json"); r.FormValue("scope") == "PRINCIPAL_ROLE:ALL" {
				_, _ = io.WriteString(w, `{"access_token":"a"}`)
				return true
			}
			w.WriteHeader(status)
			_, _ = io.WriteString(w, reply)
			return true
		}
	}
	tokens(503, "back soon")
	m.wantError(m.with(catalog, m.create), tarn.ErrRetry, "back soon")
	tokens(404, "nothing here")
	m.wantError(m.with(catalog, m.create), tarn.ErrInvalid, "nothing here", "token-url")
	tokens(401, `{"error":"invalid_client","error_description":"who is that"}`)
	m.wantError(m.with(catalog, m.create), tarn.ErrDenied, "who is that")

	// As Polaris does. A scope that the user named is not replaced.
	tokens(400, `{"error":"invalid_scope","error_description":"no such role"}`)
	narrow := catalog
	narrow.Scope = "PRINCIPAL_ROLE:reader"
	m.wantError(m.with(narrow, m.create), tarn.ErrDenied, "no such role", "scope=")
	sure(0, m.with(catalog, m.create))
}

func TestACatalogThatChangesTheTableIsRefused(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ from, to, reason string }{
		{`"format-version":"3"`, `"format-version":"2"`, "--set iceberg.format-version=2"},
		{`"long"`, `"int"`, `column "id" is a int`},
		{`"name":"id"`, `"name":"ID"`, `no column "id"`},
	} {
		m, catalog := newHostingCatalog(t)
		m.intercept = func(_ http.ResponseWriter, r *http.Request, _ func(http.ResponseWriter)) bool {
			r.Body = io.NopCloser(strings.NewReader(strings.Replace(string(sure(io.ReadAll(r.Body))), c.from, c.to, 1)))
			return false
		}
		m.wantError(m.with(catalog, m.create), tarn.ErrInvalid, c.reason)
		m.wantNothingLeft()
	}
}

func TestAnUpgradeThatTheCatalogRefusesCanBeTakenBack(t *testing.T) {
	t.Parallel()
	m, catalog := newHostingCatalog(t)
	version := func(n string) map[string]string { return map[string]string{"iceberg.format-version": n} }
	m.refuse(http.StatusBadRequest, "only version 2", "upgrade-format-version")
	sure(0, m.with(catalog, func(db *tarn.DB) error {
		table := sure(db.CreateTable(t.Context(), "t", tarn.TableSpec{Schema: sure(tarn.ParseSchema("id long")), Key: []string{"id"}, Options: version("2")}))
		sure(0, table.SetOptions(t.Context(), version("3")))
		if err := m.writeAndTier(1)(db); err == nil || !strings.Contains(err.Error(), "only version 2. If it cannot upgrade") {
			t.Fatal(err)
		}
		sure(0, table.SetOptions(t.Context(), version("2")))
		sure(table.Tier(t.Context()))
		m.wantCommitted(1, 1)

		m.intercept = nil
		sure(0, table.SetOptions(t.Context(), version("3")))
		sure(table.Tier(t.Context()))
		m.wantError(table.SetOptions(t.Context(), version("2")), tarn.ErrInvalid, "cannot lower")
		return nil
	}))
}

func TestALocationThatIsNotTheTablesAloneIsRefused(t *testing.T) {
	t.Parallel()
	m, catalog := newHostingCatalog(t)
	theirs := filepath.Join(store.WithoutScheme(m.place), "data", "theirs.parquet")
	sure(0, os.MkdirAll(filepath.Dir(theirs), 0o700))
	sure(0, os.WriteFile(theirs, nil, 0o600))
	m.wantError(m.with(catalog, m.create), tarn.ErrExists, theirs)
	if left := filesUnder(m.place); m.metadata != nil || !slices.Equal(left, []string{theirs}) {
		t.Fatalf("the folder has %q", left)
	}
	for _, m.place = range []string{m.dir + "/lake", m.dir + "/lake/_tarn/x"} {
		m.wantError(m.with(catalog, m.create), tarn.ErrInvalid, "overlaps")
		m.wantNothingLeft()
	}

	// The catalog has written to a disk of its own.
	m.place = t.TempDir()
	m.intercept = func(w http.ResponseWriter, _ *http.Request, serve func(http.ResponseWriter)) bool {
		serve(w)
		return os.RemoveAll(m.place) == nil
	}
	m.wantError(m.with(catalog, m.create), tarn.ErrInvalid, "on this machine")
	m.wantNothingLeft()
}

// An outage that starts at a request, with or without its effect, leaves what a crash there would.
func TestAnInterruptedCreateOrDropIsMendedByTheNext(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ registers, lands bool }{{false, false}, {false, true}, {true, true}} {
		m, catalog := newHostingCatalog(t)
		if c.registers {
			m.place = ""
		}
		interrupt := func(step func(*tarn.DB) error, nth int) (interrupted bool) {
			m.intercept = func(w http.ResponseWriter, _ *http.Request, serve func(http.ResponseWriter)) bool {
				if nth--; nth == 0 && c.lands {
					serve(httptest.NewRecorder())
				}
				if nth <= 0 {
					w.WriteHeader(http.StatusServiceUnavailable)
				}
				return nth <= 0
			}
			err := m.with(catalog, step)
			if m.intercept = nil; err != nil {
				m.wantClass(err, tarn.ErrRetry)
			}
			return err != nil
		}
		for nth := 1; interrupt(m.create, nth); nth++ {
			// The last requests come after the table exists.
			if err := m.with(catalog, m.create); err != nil {
				m.wantError(err, tarn.ErrExists, "table t already exists")
			}
			sure(0, m.with(catalog, m.writeAndTier(1)))
			m.wantCommitted(1, 1)
			if interrupt(m.dropTable, nth) {
				_ = m.with(catalog, m.dropTable) // It finds no table, if the drop had only files left to remove.
			}
			if left := slices.DeleteFunc(filesUnder(m.place), func(f string) bool { return strings.HasSuffix(f, ".metadata.json") }); len(left) > 0 {
				t.Fatalf("%+v, request %d: %q are left", c, nth, left)
			}
			if m.metadata != nil || filesUnder(m.dir+"/lake") != nil {
				t.Fatalf("%+v, request %d: the table is left", c, nth)
			}
		}
	}
}

func TestAnInterruptedCreateSparesSomeoneElsesTable(t *testing.T) {
	t.Parallel()
	m, catalog := newHostingCatalog(t)
	down := false
	m.intercept = func(w http.ResponseWriter, r *http.Request, _ func(http.ResponseWriter)) bool {
		if down = down || r.Method == http.MethodPost; down {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return down
	}
	m.wantError(m.with(catalog, m.create), tarn.ErrRetry, "next create or drop")
	first := m.dir
	m.intercept, m.dir = nil, t.TempDir()
	sure(0, m.with(catalog, m.create))
	sure(0, m.with(catalog, m.writeAndTier(1)))
	m.dir = first
	m.wantError(m.with(catalog, m.create), tarn.ErrExists, "already has a table")
	m.wantCommitted(1, 1)
}
