package restcatalog_test

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/server"
	"github.com/tarn-db/tarn/server/auth"
)

const reader, writer, admin = "reader-0123456789", "writer-0123456789", "admin-0123456789"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// rig is a server with tokens, and its table t, which has one round and tiers only when asked.
type rig struct {
	*testing.T
	dir, url string
	db       *tarn.DB
	table    *tarn.Table
}

func newRig(t *testing.T, liveTerm time.Duration) *rig {
	r := &rig{T: t, dir: must(filepath.EvalSymlinks(t.TempDir()))}
	s := must(server.Start(server.Config{
		Dir: r.dir, Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler), LiveTerm: liveTerm,
		Adjust: func(c *engine.Config) { c.KeepPinsUntil = time.Time{} },
		Tokens: must(auth.Parse("tokens", "read "+reader+"\nwrite "+writer+"\nadmin "+admin)),
	}))
	r.url, r.db = "http://"+s.HTTPAddr(), must(tarn.Connect(t.Context(), s.Addr(), tarn.WithToken(admin)))
	t.Cleanup(func() {
		must(0, r.db.Close())
		must(0, s.Shutdown(t.Context()))
	})
	r.table = r.create("t")
	must(0, r.table.PauseTiering(t.Context()))
	r.write(1)
	must(r.table.Tier(t.Context()))
	return r
}

func (r *rig) create(name string) *tarn.Table {
	return must(r.db.CreateTable(r.Context(), name, tarn.TableSpec{Schema: must(tarn.ParseSchema("id long")), Key: []string{"id"}}))
}

func (r *rig) write(id int) {
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, must(tarn.ParseSchema("id long")), strings.NewReader(fmt.Sprintf(`[{"id":%d}]`, id)))
	must(r.table.Upsert(r.Context(), must(batch, err)))
}

type answer struct {
	status int
	header http.Header
	text   string
}

// ask sends "METHOD path" as the admin. headers are names and values.
func (r *rig) ask(line, body string, headers ...string) answer {
	method, path, _ := strings.Cut(line, " ")
	request := must(http.NewRequestWithContext(r.Context(), method, r.url+path, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+admin)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Close = true
	response := must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	return answer{response.StatusCode, response.Header, strings.TrimSpace(string(must(io.ReadAll(response.Body))))}
}

func (r *rig) want(got answer, status int, phrases ...string) {
	r.Helper()
	if status >= 400 && got.text != "" {
		phrases = append(phrases, `{"error":{"message":"`, fmt.Sprintf(`"code":%d}}`, status))
	}
	if got.status != status || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(got.text, p) }) {
		r.Errorf("got %d %.600s\nwant %d with %q", got.status, got.text, status, phrases)
	}
}

const liveTable, lakeTable = "/live/v1/namespaces/default/tables/t", "/lake/v1/namespaces/default/tables/t"

func (r *rig) load(path string) table.Metadata {
	r.Helper()
	var result struct{ Metadata json.RawMessage }
	got := r.ask("GET "+path, "")
	r.want(got, http.StatusOK, `"metadata-location":"file://`+r.dir)
	must(0, json.Unmarshal([]byte(got.text), &result))
	return must(table.ParseMetadataBytes(result.Metadata))
}

func (r *rig) commit(requirements, updates string) answer {
	return r.ask("POST "+lakeTable, `{"requirements":[`+requirements+`],"updates":[`+updates+`]}`)
}

func TestRoutes(t *testing.T) {
	r := newRig(t, 0)
	r.create("sales.größe")
	for _, root := range []string{"/live", "/lake"} {
		for _, c := range []struct {
			line   string
			status int
			says   string
		}{
			{"GET /config?warehouse=any", 200, `"GET /v1/{prefix}/namespaces/{namespace}/tables/{table}"`},
			{"GET /namespaces", 200, `{"namespaces":[["default"],["sales"]],"next-page-token":null}`},
			{"GET /namespaces?parent=sales", 200, `"namespaces":[]`},
			{"GET /namespaces?parent=absent", 404, "NoSuchNamespaceException"},
			{"GET /namespaces?pageSize=0", 400, "pageSize"},
			{"GET /namespaces?pageToken=%21", 400, "pageToken"},
			{"GET /namespaces/sales", 200, `{"namespace":["sales"],"properties":{}}`},
			{"HEAD /namespaces/sales", 204, ""},
			{"HEAD /namespaces/_tarn", 404, ""},
			{"GET /namespaces/sales/tables", 200, `[{"namespace":["sales"],"name":"größe"}]`},
			{"GET /namespaces/absent/tables", 404, "NoSuchNamespaceException"},
			{"GET /namespaces/sales/tables/gr%C3%B6%C3%9Fe", 200, `"format-version":3`},
			{"HEAD /namespaces/default/tables/t", 204, ""},
			{"HEAD /namespaces/default/tables/u", 404, ""},
			{"GET /namespaces/default/tables/u", 404, "NoSuchTableException"},
			{"GET /namespaces/default%1Ft/tables/files", 404, "NoSuchTableException"},
			{"GET /namespaces/default/tables/..%2Fdefault%2Ft", 404, "NoSuchTableException"},
			{"GET /namespaces/default/tables/t?snapshots=some", 400, "all or refs"},
			{"POST /namespaces/default/tables/t/metrics", 204, ""},
			{"GET /namespaces/default/views", 404, "NotFoundException"},
			{"DELETE /namespaces/default/tables/t?purgeRequested=true", 403, "tarn drop"},
			{"POST /namespaces/default/tables", 403, "tarn create"},
			{"POST /namespaces/default/register", 403, "tarn create"},
			{"POST /tables/rename", 403, "renamed"},
			{"DELETE /namespaces/sales", 403, "ForbiddenException"},
		} {
			r.want(r.ask(strings.Replace(c.line, " ", " "+root+"/v1", 1), ""), c.status, c.says)
		}
	}
	r.want(r.ask("POST "+liveTable, `{"requirements":[],"updates":[]}`), 403, "read-only", "/lake")
	r.want(r.ask("GET /metrics", ""), 200, `tarn_calls_total{code="NotFound",method="/live/LoadTable"} 3`)
}

func TestPagingListsEachTableOnce(t *testing.T) {
	r := newRig(t, 0)
	for _, name := range []string{"b", "c", "d", "e"} {
		r.create(name)
	}
	r.want(r.ask("GET /live/v1/namespaces/default/tables?pageSize=1", ""), 200, `"name":"t"`, `"next-page-token":null`)
	var pages []string
	for token := new(""); token != nil; {
		var page struct {
			Identifiers []struct{ Name string }
			Next        *string `json:"next-page-token"`
		}
		must(0, json.Unmarshal([]byte(r.ask("GET /live/v1/namespaces/default/tables?pageSize=2&pageToken="+*token, "").text), &page))
		pages, token = append(pages, fmt.Sprint(page.Identifiers)), page.Next
		must(0, r.db.DropTable(t.Context(), page.Identifiers[0].Name))
	}
	if got := fmt.Sprint(pages); got != "[[{b} {c}] [{d} {e}] [{t}]]" {
		t.Fatalf("the pages are %s", got)
	}
}

func TestETagsAndSnapshots(t *testing.T) {
	r := newRig(t, 0)
	tags := map[string]string{}
	for _, path := range []string{liveTable, lakeTable} {
		tags[path] = r.ask("GET "+path, "").header.Get("ETag")
		r.want(r.ask("GET "+path, "", "If-None-Match", `"other", W/`+tags[path]), 304)
	}
	r.write(2)
	r.want(r.ask("GET "+liveTable, "", "If-None-Match", tags[liveTable]), 200, `"total-records":"2"`)
	r.want(r.ask("GET "+lakeTable, "", "If-None-Match", tags[lakeTable]), 304)
	for id := range 2 {
		r.write(3 + id)
		must(r.table.Tier(t.Context()))
	}
	r.want(r.ask("GET "+lakeTable, "", "If-None-Match", tags[lakeTable]), 200)
	r.write(5)
	must(r.table.Tier(t.Context()))
	// The refs are main and the pins of the previous snapshot and of the one under the staged view.
	if all, named := len(r.load(lakeTable).Snapshots()), len(r.load(lakeTable+"?snapshots=refs").Snapshots()); all != 4 || named != 3 {
		t.Fatalf("there are %d snapshots, and %d with a name", all, named)
	}
}

func TestTokensAndOrigins(t *testing.T) {
	r := newRig(t, 0)
	for _, path := range []string{"/live/v1/config", lakeTable, "/lake/unknown"} {
		r.want(r.ask("GET "+path, "", "Authorization", ""), 401, "NotAuthorizedException")
		r.want(r.ask("GET "+path, "", "Authorization", "Bearer "+admin+"x"), 401)
		r.want(r.ask("GET "+path, "", "Origin", "http://localhost:1"), 403)
	}
	r.want(r.ask("GET "+liveTable, "", "Authorization", "Bearer "+reader), 200)
	r.want(r.ask("POST "+lakeTable, `{"requirements":[],"updates":[]}`, "Authorization", "Bearer "+writer), 403, "role admin")
	if got, want := must(r.db.Endpoints(t.Context())), (tarn.Endpoints{Live: r.url + "/live", Lake: r.url + "/lake", Pins: r.url + "/pins", NeedsToken: true}); got != want {
		t.Fatalf("the endpoints are %+v, want %+v", got, want)
	}
}

// snapshotUpdates makes a snapshot of a manifest list current on top of m, and returns the requirement for that.
func snapshotUpdates(m table.Metadata, id int64, manifestList string) (requirement, updates string) {
	parent := m.CurrentSnapshot().SnapshotID
	return fmt.Sprintf(`{"type":"assert-ref-snapshot-id","ref":"main","snapshot-id":%d}`, parent),
		fmt.Sprintf(`{"action":"add-snapshot","snapshot":{"snapshot-id":%d,"parent-snapshot-id":%d,"sequence-number":%d,"timestamp-ms":%d,
		"first-row-id":%d,"added-rows":0,"manifest-list":%q,"summary":{"operation":"replace"}}},
		{"action":"set-snapshot-ref","ref-name":"main","type":"branch","snapshot-id":%[1]d}`,
			id, parent, m.LastSequenceNumber()+1, m.LastUpdatedMillis(), m.NextRowID(), manifestList)
}

func TestCommitsThatWouldEndTheTableAreRefused(t *testing.T) {
	r := newRig(t, 0)
	older := r.load(lakeTable).CurrentSnapshot().SnapshotID
	r.write(2)
	must(r.table.Tier(t.Context()))
	r.write(3)
	before, staged := r.load(lakeTable), r.load(liveTable).CurrentSnapshot().ManifestList
	// This list lies in the table, and its manifest does not.
	smuggled := before.Location() + "/metadata/copy.avro"
	must(0, os.WriteFile(store.WithoutScheme(smuggled), must(os.ReadFile(store.WithoutScheme(staged))), 0o600))
	withList := func(location string) string {
		_, updates := snapshotUpdates(before, 7, location)
		return updates
	}
	for updates, says := range map[string]string{
		`{"action":"set-location","location":"` + r.dir + `/elsewhere"}`:                "cannot move",
		`{"action":"assign-uuid","uuid":"9c12d441-03fe-4693-9a96-a0705ddf69c1"}`:        "UUID",
		`{"action":"upgrade-format-version","format-version":4}`:                        "version",
		`{"action":"remove-properties","removals":["tarn.schema-id"]}`:                  "Tarn's own",
		`{"action":"set-properties","updates":{"write.data.path":"` + r.dir + `"}}`:     "outside the table's folder",
		`{"action":"remove-snapshot-ref","ref-name":"tarn"}`:                            "Tarn's own",
		fmt.Sprintf(`{"action":"remove-snapshot-ref","ref-name":"tarn-pin-%d"}`, older): "Tarn's own",
		`{"action":"add-schema","schema":{"type":"struct","schema-id":1,"fields":[]}}`:  "tarn alter",
		`{"action":"add-snapshot","snapshot":null}`:                                     "cannot be read",
		`{"action":"explode"}`: "unknown update",
		withList(staged):       "outside the table's folder",
		withList(before.Location() + "/../u/metadata/list.avro"): "outside the table's folder",
		withList(smuggled): "outside the table's folder",
		withList(before.Location() + "/metadata/absent.avro"):       "missing",
		withList(before.Location() + "/metadata/version-hint.text"): "damaged",
		`{"action":"add-spec","spec":{"spec-id":1,"fields":[{"source-id":1,"name":"p","transform":"bucket[2]"}]}},` +
			`{"action":"set-default-spec","spec-id":-1}`: "partitions",
		fmt.Sprintf(`{"action":"set-statistics","statistics":{"snapshot-id":%d,"statistics-path":%q,"file-size-in-bytes":1,
			"file-footer-size-in-bytes":1,"blob-metadata":[]}}`, older, staged): "outside the table's folder",
	} {
		r.want(r.commit("", updates), 400, says)
	}
	r.want(r.commit("", fmt.Sprintf(`{"action":"remove-snapshots","snapshot-ids":[%d]}`, older)), 409, "tarn-pin-")
	r.want(r.commit(`{"type":"assert-create"}`, ""), 409, "CommitFailedException")
	for _, body := range []string{"", "null", "{}", `{"requirements":[null],"updates":[]}`, `{"identifier":{"name":"u"},"requirements":[],"updates":[]}`} {
		r.want(r.ask("POST "+lakeTable, body), 400, "BadRequestException")
	}
	if !r.load(lakeTable).Equals(before) {
		t.Fatal("a refused commit changed the table")
	}
}

func TestCommitsExcludeEachOther(t *testing.T) {
	r := newRig(t, 0)
	stale := r.load(lakeTable)
	var committing sync.WaitGroup
	for i := range 4 {
		committing.Go(func() {
			r.want(r.commit("", fmt.Sprintf(`{"action":"set-properties","updates":{"p%d":"set"}}`, i)), 200)
		})
	}
	r.write(2)
	round := must(r.table.Tier(t.Context()))
	committing.Wait()
	current := r.load(lakeTable)
	if p := current.Properties(); current.CurrentSnapshot().SnapshotID != round.SnapshotID || p["p0"]+p["p1"]+p["p2"]+p["p3"] != "setsetsetset" {
		t.Fatalf("a commit was lost: the snapshot is %d, and the properties are %v", current.CurrentSnapshot().SnapshotID, p)
	}

	requirement, updates := snapshotUpdates(stale, 7, stale.CurrentSnapshot().ManifestList)
	r.want(r.commit(requirement, updates), 409, "CommitFailedException")
	r.want(r.commit("", updates), 409, "sequence number")
	statuses := make([]int, 4)
	for i := range statuses {
		committing.Go(func() {
			statuses[i] = r.commit(snapshotUpdates(current, int64(i+1), current.CurrentSnapshot().ManifestList)).status
		})
	}
	committing.Wait()
	if slices.Sort(statuses); fmt.Sprint(statuses) != "[200 409 409 409]" {
		t.Fatalf("racing commits got %v", statuses)
	}
}

func TestATransactionOfOneTableIsACommit(t *testing.T) {
	r := newRig(t, 0)
	change := func(name, requirement string) string {
		return `{"identifier":{"namespace":["default"],"name":"` + name + `"},"requirements":[` + requirement + `],
			"updates":[{"action":"set-properties","updates":{"p":"set"}}]}`
	}
	send := func(root string, changes ...string) answer {
		return r.ask("POST "+root+"/v1/transactions/commit", `{"table-changes":[`+strings.Join(changes, ",")+`]}`)
	}
	r.create("u")
	r.want(send("/live", change("t", "")), 403, "read-only")
	r.want(send("/lake", change("t", ""), change("u", "")), 403, "one Tarn table")
	r.want(send("/lake"), 400, "table-changes")
	r.want(send("/lake", `{"requirements":[],"updates":[]}`), 400, "identifier")
	r.want(send("/lake", change("absent", "")), 404, "NoSuchTableException")
	r.want(send("/lake", change("t", `{"type":"assert-create"}`)), 409, "CommitFailedException")
	r.want(r.ask("POST /lake/v1/transactions/commit", `{"table-changes":[`+change("t", "")+`]}`, "Authorization", "Bearer "+writer), 403, "role admin")
	if p := r.load(lakeTable).Properties()["p"]; p != "" {
		t.Fatal("a refused transaction changed the table")
	}
	r.want(send("/lake", change("t", "")), 204)
	if p := r.load(lakeTable).Properties()["p"]; p != "set" {
		t.Fatalf("the property is %q", p)
	}
}

func TestTheServerCollectsStagedFiles(t *testing.T) {
	r := newRig(t, 100*time.Millisecond)
	r.write(2)
	folder := store.WithoutScheme(r.load(liveTable).Location())
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(folder); os.IsNotExist(err) {
			break
		} else if time.Since(began) > time.Minute {
			t.Fatalf("%s outlives its lease", folder)
		}
	}
	r.want(r.ask("GET "+liveTable, ""), 200, `"total-records":"2"`)
}
