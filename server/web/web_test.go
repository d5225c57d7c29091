package web

import (
	"context"
	"errors"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/server/auth"
)

// markup is text that would make an element, in or out of an attribute, if it were not escaped.
func markup(place string) string { return `"><img src=` + place + `>` }

// fakeTables has "orders", and two tables whose status cannot be read.
type fakeTables struct {
	name    string
	files   int
	listErr error
	// surveys, if set, counts the calls of Storage.
	surveys *int
}

func (f fakeTables) open(_ context.Context, name string) (Table, error) {
	f.name = name
	return f, nil
}

func (f fakeTables) List(context.Context) (names []catalog.Name, _ error) {
	for _, table := range []string{"damaged", "orders", "panics"} {
		names = append(names, catalog.Name{Namespace: catalog.DefaultNamespace, Table: table})
	}
	return names, f.listErr
}

func (f fakeTables) Status(context.Context) (api.Status, error) {
	switch f.name {
	case "damaged":
		return api.Status{}, errors.New(markup("damage"))
	case "panics":
		panic("a bug")
	}
	return api.Status{Rows: 1234, Tiering: "stopped", TieringReason: markup("reason"),
		Compaction: "failing", CompactionReason: markup("compaction"), GCFailure: markup("gc"), Tablets: []api.TabletStatus{
			{Acknowledged: 100, Visible: 99, Tiered: 70, Indexed: 60, UntieredBytes: 2048, UntieredSeconds: 90},
			{Bucket: 1, Acknowledged: 10, Visible: 10, Tiered: 5, Indexed: 5, UntieredBytes: 1024, UntieredSeconds: 2},
		}}, nil
}

func (fakeTables) Describe(_ context.Context, name string) (api.Description, error) {
	if name == "missing" {
		return api.Description{}, errs.ErrNotFound
	}
	return api.Description{
		Columns: []api.Column{{Name: "id"}, {Name: markup("column"), Default: new(markup("default"))}},
		Options: map[string]string{"listagg.delimiter": markup("option")},
	}, nil
}

func (f fakeTables) Files(context.Context) (files []api.File, _ error) {
	if f.name == "damaged" {
		return nil, errors.New("no manifest")
	}
	for i := range int64(f.files) {
		files = append(files, api.File{Path: fmt.Sprint(markup("path"), i), Rows: 4, Deleted: i % 5, Bytes: 1000 * (i + 1)})
	}
	return files, nil
}

func (fakeTables) Snapshots(context.Context) (snapshots []api.Snapshot, _ error) {
	for i := range int64(30) {
		snapshots = append(snapshots, api.Snapshot{ID: 77700 + i, Operation: markup("operation")})
	}
	return snapshots, nil
}

func (f fakeTables) Storage(context.Context) ([]api.Usage, error) {
	if f.surveys != nil {
		*f.surveys++
	}
	if f.name == "damaged" {
		return nil, errors.New("no listing")
	}
	return []api.Usage{{Reason: "live", Bytes: 1 << 20}, {Reason: "masked", Bytes: 3 << 20, FreedBy: "a compaction"}}, nil
}

func configOf(tables fakeTables) Config {
	registry := prometheus.NewRegistry()
	promauto.With(registry).NewCounter(prometheus.CounterOpts{Name: "process_total"}).Inc()
	return Config{Tables: tables, Table: tables.open, Metrics: registry, Loopback: true}
}

// call takes headers as "Name: value", and opens no connection.
func call(config Config, method, path string, headers ...string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(method, "http://localhost:7421"+path, nil)
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			request.Host = value
		} else {
			request.Header.Set(name, value)
		}
	}
	response := httptest.NewRecorder()
	Handler(config).ServeHTTP(response, request)
	return response
}

// expect returns the body of a GET, which must have the status and the texts.
func expect(t *testing.T, config Config, path string, status int, texts ...string) string {
	t.Helper()
	response := call(config, http.MethodGet, path)
	body := response.Body.String()
	if response.Code != status {
		t.Fatalf("%s: status %d, want %d: %s", path, response.Code, status, body)
	}
	for _, text := range texts {
		if !strings.Contains(body, text) {
			t.Errorf("%s lacks %s", path, text)
		}
	}
	return body
}

func TestEveryRouteNeedsAToken(t *testing.T) {
	config := configOf(fakeTables{})
	var err error
	if config.Tokens, err = auth.Parse("tokens", "read 0123456789abcdef"); err != nil {
		t.Fatal(err)
	}
	basic := func(user, password string) string {
		r := http.Request{Header: http.Header{}}
		r.SetBasicAuth(user, password)
		return r.Header.Get("Authorization")
	}
	for path, allowed := range map[string]int{"/": 200, "/tables/orders": 200, "/metrics": 200, "/healthz": 200, "/style.css": 200, "/other": 404} {
		for credentials, want := range map[string]int{
			"": 401, "Bearer wrong": 401, basic("0123456789abcdef", ""): 401,
			"Bearer 0123456789abcdef": allowed, basic("anyone", "0123456789abcdef"): allowed,
		} {
			// With tokens, any host name will do.
			got := call(config, http.MethodGet, path, "Authorization: "+credentials, "Host: tarn.example")
			if prompts := strings.HasPrefix(got.Header().Get("WWW-Authenticate"), "Basic"); got.Code != want || prompts != (want == 401) {
				t.Errorf("%s with %q: status %d, want %d; prompts: %v", path, credentials, got.Code, want, prompts)
			}
			if h := got.Header(); !strings.HasPrefix(h.Get("Content-Security-Policy"), "default-src 'none'") ||
				h.Get("X-Content-Type-Options") != "nosniff" || h.Get("X-Frame-Options") != "DENY" {
				t.Errorf("%s: headers %v", path, h)
			}
		}
	}
}

func TestOtherOriginsAreRefused(t *testing.T) {
	config := configOf(fakeTables{})
	for headers, want := range map[string]int{
		"Host: 127.0.0.1:1": 200, "Host: [::1]:7421": 200, "Host: LOCALHOST": 200,
		"Host: site.example:7421": 403, "Host: localhost.example": 403, "Host: 127.0.0.1.example": 403, "Host: ": 403,
		"Origin: http://localhost:7421": 200, "Origin: http://localhost:8000": 403, "Origin: null": 403,
		"Sec-Fetch-Site: same-origin": 200, "Sec-Fetch-Site: none": 200, "Sec-Fetch-Site: same-site": 403,
		"Sec-Fetch-Site: cross-site|Sec-Fetch-Mode: no-cors|Sec-Fetch-Dest: image":     403,
		"Sec-Fetch-Site: cross-site|Sec-Fetch-Mode: navigate|Sec-Fetch-Dest: iframe":   403,
		"Sec-Fetch-Site: cross-site|Sec-Fetch-Mode: navigate|Sec-Fetch-Dest: document": 200,
	} {
		if got := call(config, http.MethodGet, "/healthz", strings.Split(headers, "|")...).Code; got != want {
			t.Errorf("%s: status %d, want %d", headers, got, want)
		}
	}
	config.Loopback = false
	if got := call(config, http.MethodGet, "/healthz", "Host: tarn.example").Code; got != 200 {
		t.Errorf("a name beyond loopback: status %d", got)
	}
}

func TestOnlyGetAndHead(t *testing.T) {
	for method, want := range map[string]int{"HEAD": 200, "POST": 405, "PUT": 405, "DELETE": 405, "OPTIONS": 405} {
		if got := call(configOf(fakeTables{}), method, "/").Code; got != want {
			t.Errorf("%s: status %d, want %d", method, got, want)
		}
	}
}

func TestDrainingIsNotReady(t *testing.T) {
	config, draining := configOf(fakeTables{}), make(chan struct{})
	config.Draining = draining
	expect(t, config, "/healthz", 200, "ready")
	close(draining)
	expect(t, config, "/healthz", 503, "draining")
}

func TestBrokenTablesSpoilNoPage(t *testing.T) {
	config := configOf(fakeTables{})
	expect(t, config, "/", 200, `href="/tables/orders"`, "1,234", "damaged cannot be read", "panics cannot be read")
	expect(t, config, "/tables/damaged", 200, "cannot be read", "no manifest", "no listing", "listagg.delimiter")
	expect(t, config, "/tables/missing", 404)
	expect(t, configOf(fakeTables{listErr: errors.New("no folder")}), "/", 500, "no folder")
}

func TestTextStaysText(t *testing.T) {
	for path, places := range map[string][]string{
		"/":              {"reason", "damage", "compaction", "gc"},
		"/tables/orders": {"reason", "column", "default", "option", "path", "operation"},
	} {
		for _, place := range places {
			if body := expect(t, configOf(fakeTables{files: 1}), path, 200, html.EscapeString(markup(place))); strings.Contains(body, "<img") {
				t.Fatalf("%s has an injected element", path)
			}
		}
	}
}

func TestLagsAndBars(t *testing.T) {
	body := expect(t, configOf(fakeTables{files: 2}), "/tables/orders", 200,
		"1 record behind", "35 records behind", "45 records behind", "−30", "2.0 KiB", "1m30s", "12.5% of rows deleted", "77729",
		`class="waiting" height="100%" width="50.0%"`,
		`width="100.0%"/><rect class="deleted" height="100%" width="25.0%"`, `width="50.0%"/><rect class="deleted" height="100%" width="0.0%"`)
	if strings.Contains(body, "77719") {
		t.Error("more than ten snapshots are shown")
	}
}

func TestStorageIsSurveyedOnceForManyLoads(t *testing.T) {
	var surveys int
	config := configOf(fakeTables{surveys: &surveys})
	expect(t, config, "/tables/orders", 200, "4.0 MiB, as of", "75.0%", "a compaction", "Compaction is failing")
	handler := Handler(config)
	for _, path := range []string{"/", "/metrics", "/tables/orders", "/tables/orders", "/tables/orders"} {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil))
	}
	if surveys != 2 {
		t.Errorf("two sites made %d surveys", surveys)
	}
}

func TestManyFilesMakeASmallPage(t *testing.T) {
	body := expect(t, configOf(fakeTables{files: 100_000}), "/tables/orders", 200, "100,000 files", "&gt;99999<", "90–100% deleted: 20,000 files")
	if len(body) > 64<<10 {
		t.Errorf("the page has %d bytes", len(body))
	}
}

func TestMetrics(t *testing.T) {
	expect(t, configOf(fakeTables{}), "/metrics", 200, "process_total 1", "tarn_catalog_up 1",
		`tarn_table_up{table="damaged"} 0`, `tarn_table_up{table="orders"} 1`, `tarn_table_rows{table="orders"} 1234`,
		`tarn_table_tiering{state="stopped",table="orders"} 1`, `tarn_table_tiering{state="running",table="orders"} 0`,
		`tarn_table_compaction{state="failing",table="orders"} 1`, `tarn_table_compaction{state="idle",table="orders"} 0`, `tarn_table_gc_failing{table="orders"} 1`,
		`tarn_tablet_offset{bucket="0",milestone="acknowledged",table="orders"} 100`,
		`tarn_tablet_offset{bucket="0",milestone="visible",table="orders"} 99`,
		`tarn_tablet_offset{bucket="0",milestone="tiered",table="orders"} 70`,
		`tarn_tablet_offset{bucket="0",milestone="indexed",table="orders"} 60`,
		`tarn_tablet_untiered_bytes{bucket="1",table="orders"} 1024`, `tarn_tablet_untiered_seconds{bucket="0",table="orders"} 90`)
	expect(t, configOf(fakeTables{listErr: errors.New("no folder")}), "/metrics", 200, "process_total 1", "tarn_catalog_up 0")
}
