package tarn_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/aws/aws-sdk-go-v2/aws"
	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/server"
)

func sure[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type object = map[string]any

// mockCatalog keeps the table default.t under a prefix. The tests in interop use Iceberg's own servlet.
type mockCatalog struct {
	*testing.T
	dir string

	mu                   sync.Mutex
	metadata             table.Metadata
	location             string
	requests, unmodified int
	// place is where tables are created. If it is set, none can be registered.
	place string
	// endpoints and storage are what the configuration and a table's credentials hold.
	endpoints []string
	storage   func() map[string]string
	// intercept may answer a request in the catalog's place, or have it done by calling serve.
	intercept func(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) (answered bool)
}

func newMockCatalog(t *testing.T) (*mockCatalog, string) {
	m := &mockCatalog{T: t, dir: t.TempDir()}
	return m, m.listen()
}

func (m *mockCatalog) listen() string {
	s := httptest.NewServer(m)
	m.Cleanup(s.Close)
	return s.URL + "/api/"
}

func (m *mockCatalog) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func (m *mockCatalog) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.locked(func() {
		m.requests++
		if serve := func(w http.ResponseWriter) { m.serve(w, r) }; m.intercept == nil || !m.intercept(w, r, serve) {
			serve(w)
		}
	})
}

func (m *mockCatalog) serve(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Location     string `json:"metadata-location"`
		Requirements table.Requirements
		Updates      table.Updates
	}
	request := sure(io.ReadAll(r.Body))
	_ = json.Unmarshal(request, &body)
	switch strings.Replace(r.Method+" "+r.URL.Path, "/api/v1/w/1/namespaces/default", "", 1) {
	case "GET /api/v1/config", "GET ":
		_ = json.NewEncoder(w).Encode(object{"overrides": object{"prefix": "w/1"}, "endpoints": m.endpoints})
		return
	case "POST /tables":
		m.createTable(request)
	case "POST /register":
		if m.place != "" {
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		m.metadata, m.location = sure(table.ParseMetadataBytes(sure(os.ReadFile(store.WithoutScheme(body.Location))))), store.WithoutScheme(body.Location)
	case "POST /tables/t":
		for _, requirement := range body.Requirements {
			if requirement.Validate(m.metadata) != nil {
				w.WriteHeader(http.StatusConflict)
				return
			}
		}
		m.apply(body.Updates...)
	case "DELETE /tables/t":
		m.metadata = nil
		return
	}
	if m.metadata == nil || !strings.HasPrefix(r.URL.Path, "/api/v1/w/1/") {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	if w.Header().Set("ETag", strconv.Quote(m.location)); r.Header.Get("If-None-Match") == w.Header().Get("ETag") {
		m.unmodified++
		w.WriteHeader(http.StatusNotModified)
		return
	}
	reply := object{"metadata-location": m.location, "metadata": m.metadata}
	if m.storage != nil && r.Header.Get("X-Iceberg-Access-Delegation") == "vended-credentials" {
		reply["storage-credentials"] = []object{
			{"prefix": m.place, "config": m.storage()}, {"prefix": "s3", "config": object{"s3.access-key-id": "for other tables"}},
		}
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func (m *mockCatalog) apply(updates ...table.Update) {
	builder := sure(table.MetadataBuilderFromBase(m.metadata, m.location))
	for _, update := range updates {
		sure(0, update.Apply(builder))
	}
	if builder.HasChanges() {
		m.store(sure(builder.Build()))
	}
}

func (m *mockCatalog) store(metadata table.Metadata) {
	files := sure(store.OpenURL(m.Context(), store.WithoutScheme(metadata.Location()), env.System()))
	key := fmt.Sprintf("metadata/%05d-x.metadata.json", m.requests)
	m.metadata, m.location = metadata, files.Location(key)
	sure(0, files.Put(m.Context(), key, sure(json.Marshal(metadata))))
}

// with runs use on the folder, as one command would.
func (m *mockCatalog) with(c tarn.Catalog, use func(*tarn.DB) error) error {
	db := sure(tarn.Open(m.dir, tarn.WithCatalog(c)))
	return errors.Join(use(db), db.Close())
}

func (m *mockCatalog) create(db *tarn.DB) error {
	_, err := db.CreateTable(m.Context(), "t", tarn.TableSpec{Schema: sure(tarn.ParseSchema("id long")), Key: []string{"id"}})
	return err
}

func (m *mockCatalog) write(t *tarn.Table, id int) {
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, sure(tarn.ParseSchema("id long")), strings.NewReader(fmt.Sprintf(`[{"id":%d}]`, id)))
	sure(t.Upsert(m.Context(), sure(batch, err)))
}

func (m *mockCatalog) writeAndTier(id int) func(*tarn.DB) error {
	return func(db *tarn.DB) error {
		t := sure(db.Table(m.Context(), "t"))
		m.write(t, id)
		_, err := t.Tier(m.Context())
		return err
	}
}

func (m *mockCatalog) wantCommitted(snapshots, rows int) {
	m.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if got := m.metadata.CurrentSnapshot().Summary.Properties.GetInt("total-records", 0); got != rows || len(m.metadata.Snapshots()) != snapshots {
		m.Fatalf("the catalog has %d snapshots and %d rows, want %d and %d", len(m.metadata.Snapshots()), got, snapshots, rows)
	}
}

func (m *mockCatalog) wantClass(err, class error) {
	m.Helper()
	if !errors.Is(err, class) {
		m.Fatalf("got %v, want an error of class %q", err, class)
	}
}

// admit refuses each request that allowed does not pass.
func (m *mockCatalog) admit(allowed func(*http.Request) bool) {
	m.intercept = func(w http.ResponseWriter, r *http.Request, _ func(http.ResponseWriter)) bool {
		refused := !allowed(r)
		if refused {
			w.WriteHeader(http.StatusUnauthorized)
		}
		return refused
	}
}

func TestATableRemembersItsCatalogAndFollowsItsMove(t *testing.T) {
	t.Parallel()
	m, url := newMockCatalog(t)
	m.admit(func(r *http.Request) bool { return r.Header.Get("Authorization") == "Bearer right" })
	m.wantClass(m.with(tarn.Catalog{URL: url}, m.create), tarn.ErrDenied)
	sure(0, m.with(tarn.Catalog{URL: url, Token: "right"}, m.create))
	sure(0, m.with(tarn.Catalog{Token: "right"}, m.writeAndTier(1)))
	m.wantClass(m.with(tarn.Catalog{}, m.writeAndTier(2)), tarn.ErrDenied)
	_, another := newMockCatalog(t)
	m.wantClass(m.with(tarn.Catalog{URL: another, Token: "right"}, m.writeAndTier(3)), tarn.ErrDenied)
	m.wantCommitted(1, 1)

	moved := m.listen()
	m.admit(func(r *http.Request) bool { return strings.Contains(moved, r.Host+"/") })
	sure(0, m.with(tarn.Catalog{URL: moved}, m.writeAndTier(4)))
	sure(0, m.with(tarn.Catalog{}, m.writeAndTier(5)))
	m.wantCommitted(3, 5)
	if sure(0, m.with(tarn.Catalog{}, func(db *tarn.DB) error { return db.DropTable(t.Context(), "t") })); m.metadata != nil {
		t.Fatal("a dropped table is still in its catalog")
	}
}

func TestATableThatItsCatalogRefusesLeavesNothing(t *testing.T) {
	t.Parallel()
	m, url := newMockCatalog(t)
	for _, bad := range []tarn.Catalog{{URL: "localhost:1"}, {URL: strings.Replace(url, "//", "//me:secret@", 1)}, {Warehouse: "w"}} {
		_, err := tarn.Open(m.dir, tarn.WithCatalog(bad))
		if m.wantClass(err, tarn.ErrInvalid); strings.Contains(err.Error(), "secret") {
			t.Fatalf("the error %q has the password", err)
		}
	}
	m.wantClass(m.with(tarn.Catalog{URL: url + "wrong"}, m.create), tarn.ErrInvalid)
	m.admit(func(r *http.Request) bool { return r.Method == http.MethodGet })
	m.wantClass(m.with(tarn.Catalog{URL: url}, m.create), tarn.ErrDenied)
	sure(0, m.with(tarn.Catalog{}, m.create))
}

func TestCatalogCommitsAreAppliedOnce(t *testing.T) {
	t.Parallel()
	m, url := newMockCatalog(t)
	sure(0, m.with(tarn.Catalog{URL: url}, m.create))
	sure(0, m.with(tarn.Catalog{}, func(db *tarn.DB) error {
		table, before := sure(db.Table(t.Context(), "t")), m.requests
		began := time.Now()
		for id := range 30 {
			m.write(table, id)
		}
		if asked := m.requests - before; asked > 2+int(time.Since(began).Seconds()) {
			t.Errorf("30 writes asked the catalog %d times", asked)
		}
		// The commit happens, and its answer is lost.
		m.intercept = func(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) bool {
			if r.Method == http.MethodPost {
				serve(httptest.NewRecorder())
				w.WriteHeader(http.StatusBadGateway)
			}
			return r.Method == http.MethodPost
		}
		_, err := table.Tier(t.Context())
		m.wantClass(err, tarn.ErrRetry)
		m.intercept = nil
		sure(table.Tier(t.Context()))
		return nil
	}))
	m.wantCommitted(1, 30)

	// Another engine changes the schema between Tarn's look at the table and its commit.
	m.intercept = func(_ http.ResponseWriter, r *http.Request, _ func(http.ResponseWriter)) bool {
		if fields := m.metadata.CurrentSchema().Fields(); r.Method == http.MethodPost && len(fields) == 1 {
			wider := ice.NewSchema(1, fields[0], ice.NestedField{ID: 2, Name: "theirs", Type: ice.StringType{}})
			m.apply(table.NewAddSchemaUpdate(wider), table.NewSetCurrentSchemaUpdate(1))
		}
		return false
	}
	m.wantClass(m.with(tarn.Catalog{}, m.writeAndTier(100)), tarn.ErrStopped)
	m.wantCommitted(1, 30)
}

func TestCatalogTokensAreFetchedAndRenewed(t *testing.T) {
	t.Parallel()
	m, url := newMockCatalog(t)
	issued := 0
	tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.FormValue("client_id")+" "+r.FormValue("client_secret")+" "+r.FormValue("scope") != "me s:ecret all" {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		m.locked(func() { issued++; _, _ = fmt.Fprintf(w, `{"access_token":"n%d","expires_in":3600}`, issued) })
	}))
	defer tokens.Close()
	m.admit(func(r *http.Request) bool { return r.Header.Get("Authorization") == fmt.Sprint("Bearer n", issued) })
	settings := tarn.Catalog{URL: url, TokenURL: tokens.URL, Scope: "all", Credential: "me:wrong"}
	m.wantClass(m.with(settings, m.create), tarn.ErrDenied)
	settings.Credential = "me:s:ecret"
	sure(0, m.with(settings, m.create))
	sure(0, m.with(tarn.Catalog{Credential: settings.Credential}, func(db *tarn.DB) error {
		sure(0, m.writeAndTier(1)(db))
		m.locked(func() { issued++ })
		return m.writeAndTier(2)(db)
	}))
	m.wantCommitted(2, 2)
}

func TestCatalogRequestsAreSigned(t *testing.T) {
	m, url := newMockCatalog(t)
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "wrong", "AWS_SESSION_TOKEN": "", "AWS_PROFILE": "", "AWS_REGION": "eu-west-1",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		t.Setenv(name, value)
	}
	m.admit(func(r *http.Request) bool {
		body := sure(io.ReadAll(r.Body))
		r.Body = io.NopCloser(bytes.NewReader(body))
		sum := fmt.Sprintf("%x", sha256.Sum256(body))
		again := sure(http.NewRequestWithContext(r.Context(), r.Method, "http://"+r.Host+r.RequestURI, bytes.NewReader(body)))
		// As AWS does, check the headers that the request says it signed. If-None-Match comes and goes.
		_, signed, _ := strings.Cut(r.Header.Get("Authorization"), "SignedHeaders=")
		signed, _, _ = strings.Cut(signed, ",")
		for name := range strings.SplitSeq(signed, ";") {
			if name != "host" && name != "content-length" {
				again.Header.Set(name, r.Header.Get(name))
			}
		}
		again.Header.Set("X-Amz-Content-Sha256", sum)
		at, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
		sure(0, signer.NewSigner().SignHTTP(r.Context(), aws.Credentials{AccessKeyID: "dummy", SecretAccessKey: "right"}, again, sum, "glue", "eu-west-1", at))
		return again.Header.Get("Authorization") == r.Header.Get("Authorization")
	})
	settings := tarn.Catalog{URL: url, Warehouse: "1:a b/c", SigningName: "glue"}
	m.wantClass(m.with(settings, m.create), tarn.ErrDenied)
	t.Setenv("AWS_SECRET_ACCESS_KEY", "right")
	sure(0, m.with(settings, m.create))
	sure(0, m.with(tarn.Catalog{}, m.writeAndTier(1)))
	m.wantCommitted(1, 1)
}

func TestLakeLeavesACommitInDoubtIfTheCatalogDoes(t *testing.T) {
	t.Parallel()
	m, url := newMockCatalog(t)
	sure(0, m.with(tarn.Catalog{URL: url}, m.create))
	m.intercept = func(w http.ResponseWriter, r *http.Request, _ func(http.ResponseWriter)) bool {
		if r.Method == http.MethodPost {
			w.WriteHeader(http.StatusGatewayTimeout)
		}
		return r.Method == http.MethodPost
	}
	s := sure(server.Start(server.Config{Dir: m.dir, Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)}))
	defer func() { sure(0, s.Shutdown(t.Context())) }()
	commit := strings.NewReader(`{"requirements":[],"updates":[{"action":"set-properties","updates":{"a":"b"}}]}`)
	response := sure(http.Post("http://"+s.HTTPAddr()+"/lake/v1/namespaces/default/tables/t", "application/json", commit))
	defer response.Body.Close()
	if body := string(sure(io.ReadAll(response.Body))); response.StatusCode != http.StatusInternalServerError || !strings.Contains(body, "CommitStateUnknown") {
		t.Fatalf("got %s: %s", response.Status, body)
	}
}

func TestAClientReadsSuchATableWithoutItsCatalog(t *testing.T) {
	t.Parallel()
	m, url := newMockCatalog(t)
	sure(0, m.with(tarn.Catalog{URL: url}, m.create))
	s := sure(server.Start(server.Config{Dir: m.dir, Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)}))
	defer func() { sure(0, s.Shutdown(t.Context())) }()
	_, err := tarn.Open(m.dir, tarn.WithCatalog(tarn.Catalog{URL: url}))
	m.wantClass(err, tarn.ErrInvalid)
	sure(0, m.with(tarn.Catalog{}, func(db *tarn.DB) error {
		_, err := db.Endpoints(t.Context())
		m.wantClass(err, tarn.ErrInvalid)
		table := sure(db.Table(t.Context(), "t"))
		for id := range 2 {
			sure(0, m.writeAndTier(id)(db))
			// Only a client that reads the lake itself can plan.
			sure(table.Plan(t.Context(), tarn.Query{})).Close()
			rows, count := sure(table.Scan(t.Context(), tarn.Query{})), 0
			for rows.Next() {
				count += int(rows.RecordBatch().NumRows())
			}
			if rows.Release(); count != id+1 {
				t.Errorf("a scan has %d rows, want %d", count, id+1)
			}
		}
		return nil
	}))
	// The server watches for other engines' commits without fetching the metadata each time.
	for began, seen := time.Now(), false; !seen; time.Sleep(10 * time.Millisecond) {
		if m.locked(func() { seen = m.unmodified > 0 }); time.Since(began) > time.Minute {
			t.Fatal("no request had the table's ETag")
		}
	}
}
