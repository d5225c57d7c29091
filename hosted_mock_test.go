package tarn_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/server"
)

var idPattern = regexp.MustCompile(`"(id|element-id|key-id|value-id|source-id|field-id)":\d+|"identifier-field-ids":\[[\d,]*\]`)

// createTable numbers all fields backwards, from ids that Tarn would never choose.
func (m *mockCatalog) createTable(request []byte) {
	request = idPattern.ReplaceAllFunc(request, func(field []byte) []byte {
		return regexp.MustCompile(`\d+`).ReplaceAllFunc(field, func(digits []byte) []byte {
			id := sure(strconv.Atoi(string(digits)))
			if id >= 1000 {
				return strconv.AppendInt(nil, int64(2010-id), 10)
			}
			return strconv.AppendInt(nil, int64(50-id), 10)
		})
	})
	var asked struct {
		Location   string
		Schema     object
		Spec       object `json:"partition-spec"`
		Order      object `json:"write-order"`
		Properties map[string]string
	}
	sure(0, json.Unmarshal(request, &asked))
	version := sure(strconv.Atoi(asked.Properties["format-version"]))
	delete(asked.Properties, "format-version")
	asked.Schema["schema-id"], asked.Spec["spec-id"] = 4, 2
	metadata := object{
		"format-version": version, "table-uuid": uuid.NewString(), "location": cmp.Or(asked.Location, m.place), "last-updated-ms": time.Now().UnixMilli(),
		"last-sequence-number": 0, "next-row-id": 0, "last-column-id": 49, "last-partition-id": 1010, "properties": asked.Properties,
		"schemas": []object{asked.Schema}, "current-schema-id": 4, "partition-specs": []object{asked.Spec}, "default-spec-id": 2,
		"sort-orders": []object{asked.Order}, "default-sort-order-id": asked.Order["order-id"],
	}
	if version == 2 {
		delete(metadata, "next-row-id")
	}
	m.store(sure(table.ParseMetadataBytes(sure(json.Marshal(metadata)))))
}

func newHostingCatalog(t *testing.T) (*mockCatalog, tarn.Catalog) {
	m, url := newMockCatalog(t)
	m.place = "file:" + t.TempDir() + "/theirs"
	return m, tarn.Catalog{URL: url}
}

// refuse answers the requests that hold all the words, in their method, URL or body, with an error.
func (m *mockCatalog) refuse(status int, message string, words ...string) {
	m.intercept = func(w http.ResponseWriter, r *http.Request, _ func(http.ResponseWriter)) bool {
		if !mentions(r, words...) {
			return false
		}
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(object{"error": object{"message": message}})
		return true
	}
}

func mentions(r *http.Request, words ...string) bool {
	body := sure(io.ReadAll(r.Body))
	r.Body = io.NopCloser(bytes.NewReader(body))
	text := fmt.Sprint(r.Method, " ", r.URL, " ", string(body))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

func (m *mockCatalog) wantError(err, class error, phrases ...string) {
	m.Helper()
	m.wantClass(err, class)
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			m.Fatalf("the error %q does not say %q", err, phrase)
		}
	}
}

func filesUnder(location string) (files []string) {
	_ = filepath.WalkDir(store.WithoutScheme(location), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, path)
		}
		return nil
	})
	return files
}

func (m *mockCatalog) wantNothingLeft() {
	m.Helper()
	if left := append(filesUnder(m.place), filesUnder(m.dir+"/lake")...); m.metadata != nil || left != nil {
		m.Fatalf("the catalog has a table: %t, and these files are left: %q", m.metadata != nil, left)
	}
}

func (m *mockCatalog) dropTable(db *tarn.DB) error { return db.DropTable(m.Context(), "t") }

func (m *mockCatalog) wantRows(t *tarn.Table, query tarn.Query, want ...string) {
	m.Helper()
	rows := sure(t.Scan(m.Context(), query))
	defer rows.Release()
	var lines bytes.Buffer
	for rows.Next() {
		sure(0, array.RecordToJSON(rows.RecordBatch(), &lines))
	}
	if got := slices.Sorted(slices.Values(strings.Fields(lines.String()))); rows.Err() != nil || !slices.Equal(got, want) {
		m.Fatalf("got %q and %v, want %q", got, rows.Err(), want)
	}
}

// compactAndCollect leaves one snapshot, and checks the table.
func (m *mockCatalog) compactAndCollect(db *tarn.DB) error {
	t := sure(db.Table(m.Context(), "t"))
	sure(t.Compact(m.Context(), tarn.CompactOptions{Full: true}))
	sure(t.GC(m.Context(), tarn.GCOptions{OlderThan: new(time.Duration)}))
	if findings := sure(db.Verify(m.Context(), "t", tarn.VerifyOptions{})); len(findings) > 0 {
		m.Fatal(findings)
	}
	return nil
}

func (m *mockCatalog) serveFolder(config server.Config) (stop func()) {
	config.Dir, config.Listen, config.Logger = m.dir, "127.0.0.1:0", slog.New(slog.DiscardHandler)
	s := sure(server.Start(config))
	return func() { sure(0, s.Shutdown(m.Context())) }
}
