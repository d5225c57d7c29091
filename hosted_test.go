package tarn_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/internal/testing/s3test"
	"github.com/tarn-db/tarn/server"
)

func TestACopyOfTheFolderLeavesAHostedTableAlone(t *testing.T) {
	t.Parallel()
	m, catalog := newHostingCatalog(t)
	sure(0, m.with(catalog, m.create))
	sure(0, m.with(catalog, m.writeAndTier(1)))
	original := m.dir
	m.dir = t.TempDir()
	sure(0, os.CopyFS(m.dir, os.DirFS(original)))
	m.wantError(m.with(catalog, func(db *tarn.DB) error {
		_, err := sure(db.Table(t.Context(), "t")).Tier(t.Context())
		return err
	}), tarn.ErrCorrupt, "is a copy", "tarn.own-files")
	sure(0, m.with(catalog, m.dropTable))
	m.dir = original
	sure(0, m.with(catalog, m.writeAndTier(2)))
	sure(0, m.with(catalog, m.compactAndCollect))
	m.wantCommitted(1, 2)

	m.dir = t.TempDir() + "/moved"
	sure(0, os.Rename(original, m.dir))
	m.requests++
	m.apply(table.NewSetPropertiesUpdate(map[string]string{"tarn.own-files": m.dir + "/lake/_tarn/default/t/lake"}))
	sure(0, m.with(catalog, m.writeAndTier(3)))
	m.wantCommitted(2, 3)
}

// A catalog puts the tables of a namespace named as a table under that table's folder.
func TestADropSparesATableWithinItsLocation(t *testing.T) {
	t.Parallel()
	m, catalog := newHostingCatalog(t)
	sure(0, m.with(catalog, m.create))
	theirs := filepath.Join(store.WithoutScheme(m.place), "inner", "data", "theirs.parquet")
	sure(0, os.MkdirAll(filepath.Dir(theirs), 0o700))
	sure(0, os.WriteFile(theirs, nil, 0o600))
	sure(0, m.with(catalog, m.dropTable))
	if left := filesUnder(m.place); m.metadata != nil || !slices.Equal(left, []string{theirs}) {
		t.Fatalf("the folder has %q", left)
	}
}

func TestR9AndR12HoldWithoutTags(t *testing.T) {
	t.Parallel()
	for name, unwelcome := range map[string]bool{"refused": false, "unwelcome": true} {
		t.Run(name, func(t *testing.T) {
			m, catalog := newHostingCatalog(t)
			if catalog.NoTags = unwelcome; !unwelcome {
				m.refuse(http.StatusConflict, "ref must be main", `"ref":"tarn`)
			}
			sure(0, m.with(catalog, m.create))
			sure(0, m.with(tarn.Catalog{}, m.writeAndTier(1)))

			// The commit happens, and its answer is lost.
			strict := m.intercept
			m.intercept = func(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) bool {
				if r.Method == http.MethodPost {
					serve(httptest.NewRecorder())
					w.WriteHeader(http.StatusBadGateway)
				}
				return r.Method == http.MethodPost
			}
			m.wantClass(m.with(tarn.Catalog{}, m.writeAndTier(2)), tarn.ErrRetry)
			m.intercept = strict
			sure(0, m.with(tarn.Catalog{}, func(db *tarn.DB) error {
				table := sure(db.Table(t.Context(), "t"))
				sure(table.Tier(t.Context()))
				m.wantCommitted(2, 2)

				held := sure(table.Plan(t.Context(), tarn.Query{}))
				sure(0, m.writeAndTier(3)(db))
				sure(0, m.compactAndCollect(db))
				m.wantCommitted(2, 3)
				held.Close()
				sure(0, m.compactAndCollect(db))
				m.wantRows(table, tarn.Query{}, `{"id":1}`, `{"id":2}`, `{"id":3}`)
				return nil
			}))
			m.wantCommitted(1, 3)
			for name := range m.metadata.Refs() {
				if name != "main" {
					t.Errorf("the table has the tag %s", name)
				}
			}
			if m.metadata.Properties()["gc.enabled"] != "false" {
				t.Error("nothing keeps other engines from expiring snapshots")
			}
		})
	}
}

// Nessie asserts only main, and shows one snapshot.
func TestACatalogWithoutHistoryIsRefused(t *testing.T) {
	t.Parallel()
	m, url := newMockCatalog(t)
	m.refuse(http.StatusConflict, "ref must be main", `"ref":"tarn`)
	strict := m.intercept
	m.intercept = func(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) bool {
		if strict(w, r, serve) {
			return true
		} else if mentions(r, "add-snapshot") {
			serve(httptest.NewRecorder())
			m.apply(table.NewSetSnapshotRefUpdate("main", m.metadata.Snapshots()[0].SnapshotID, table.BranchRef, 0, 0, 0))
			r.Method = http.MethodGet
		}
		return false
	}
	m.wantError(m.with(tarn.Catalog{URL: url}, m.create), tarn.ErrInvalid, "no snapshot other than the current", "ref must be main")
	m.wantNothingLeft()
}

func TestGCKeepsTheCatalogsCurrentMetadata(t *testing.T) {
	t.Parallel()
	m, url := newMockCatalog(t)
	sure(0, m.with(tarn.Catalog{URL: url}, m.create))
	sure(0, m.with(tarn.Catalog{}, m.writeAndTier(1)))
	orphan, longAgo := m.dir+"/lake/default/t/data/orphan.parquet", time.Now().AddDate(0, -1, 0)
	sure(0, os.WriteFile(orphan, nil, 0o600))
	sure(0, os.Chtimes(orphan, longAgo, longAgo))
	sure(0, m.with(tarn.Catalog{}, func(db *tarn.DB) error {
		_, err := sure(db.Table(t.Context(), "t")).GC(t.Context(), tarn.GCOptions{OlderThan: new(time.Duration)})
		return err
	}))
	if files := filesUnder(m.dir); slices.Contains(files, orphan) || !slices.Contains(files, m.location) {
		t.Fatalf("the catalog names %s, and the lake has %q", m.location, files)
	}
}

func TestVendedCredentialsAreRenewedAndNeverStored(t *testing.T) {
	m, catalog := newHostingCatalog(t)
	bucket := s3test.Start(t)
	bucket.Setenv(t)
	const secret = "vended-secret-"
	var issued, oldestValid atomic.Int64
	m.place, m.storage = "s3://"+s3test.Bucket+"/theirs", func() map[string]string {
		return map[string]string{
			"s3.access-key-id": s3test.AccessKey, "s3.secret-access-key": secret, "s3.session-token": fmt.Sprint(secret, issued.Add(1)), "s3.endpoint": bucket.URL,
		}
	}
	bucket.Hook(func(r s3test.Request) s3test.Fault {
		switch number, err := strconv.ParseInt(strings.TrimPrefix(r.Header.Get("X-Amz-Security-Token"), secret), 10, 64); {
		case r.Method == http.MethodPut && strings.HasSuffix(r.Key, "-x.metadata.json"): // That is the catalog.
		case err != nil || r.Query.Has("uploads"):
			return s3test.Fault{Status: http.StatusForbidden, Code: "AccessDenied"}
		case number < oldestValid.Load():
			return s3test.Fault{Status: http.StatusBadRequest, Code: "ExpiredToken"}
		}
		return s3test.Fault{}
	})
	sure(0, m.with(catalog, m.create))
	sure(0, m.with(catalog, func(db *tarn.DB) error {
		for _, step := range []func(*tarn.DB) error{m.writeAndTier(1), m.writeAndTier(2), m.compactAndCollect} {
			sure(0, step(db))
			oldestValid.Store(issued.Load() + 1)
		}
		m.locked(func() { m.refuse(http.StatusForbidden, "the grant was revoked", "GET") })
		err := m.writeAndTier(3)(db)
		if m.wantError(err, tarn.ErrDenied, "the grant was revoked"); strings.Contains(err.Error(), secret) {
			t.Error(err)
		}
		return nil
	}))
	m.intercept = nil
	stop := m.serveFolder(server.Config{})
	sure(0, m.with(tarn.Catalog{}, func(db *tarn.DB) error {
		m.wantRows(sure(db.Table(t.Context(), "t")), tarn.Query{}, `{"id":1}`, `{"id":2}`, `{"id":3}`)
		return nil
	}))
	stop()
	for _, file := range filesUnder(m.dir) {
		if bytes.Contains(sure(os.ReadFile(file)), []byte(secret)) {
			t.Errorf("%s holds a secret", file)
		}
	}

	// As S3 Tables does.
	m.refuse(http.StatusBadRequest, "a drop must purge", "DELETE", "purgeRequested=false")
	sure(0, m.with(catalog, m.dropTable))
	bucket.Hook(nil)
	if m.wantNothingLeft(); !sure(store.IsEmpty(t.Context(), sure(store.NewS3(bucket.Config(), m.place)), "")) {
		t.Error("the drop has left files")
	}
}

func TestR16APausedCoordinatorsCommitDoesNotPassACatalog(t *testing.T) {
	for name, keepsSpecs := range map[string]bool{"specs can be removed": false, "specs stay": true} {
		t.Run(name, func(t *testing.T) {
			m, url := newMockCatalog(t)
			m.place = "file:" + t.TempDir()
			s3test.Start(t).Setenv(t)
			config := server.Config{Lake: "s3://" + s3test.Bucket + "/lake", Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)}
			config.Catalog.URL, config.Cluster.Changelog = url, store.NewMemory(env.System())
			start := func() *tarn.DB {
				config.Dir = t.TempDir()
				s := sure(server.Start(config))
				db := sure(tarn.Connect(t.Context(), s.Addr(), tarn.WithRetryFor(0)))
				t.Cleanup(func() { _, _ = db.Close(), s.Shutdown(context.Background()) })
				return db
			}
			if keepsSpecs {
				m.refuse(http.StatusBadRequest, "unknown action", "remove-partition-specs")
			}
			first := start()
			sure(0, m.create(first))
			old := sure(first.Table(t.Context(), "t"))
			sure(0, old.PauseTiering(t.Context()))
			m.write(old, 1)

			// The first commit waits on its way, while another server takes over and commits no round.
			waiting, resume, ended := make(chan struct{}), make(chan struct{}), make(chan error)
			var once sync.Once
			m.locked(func() {
				strict := m.intercept
				m.intercept = func(w http.ResponseWriter, r *http.Request, serve func(http.ResponseWriter)) bool {
					if mentions(r, "add-snapshot") {
						once.Do(func() {
							m.mu.Unlock()
							close(waiting)
							<-resume
							m.mu.Lock()
						})
					}
					return strict != nil && strict(w, r, serve)
				}
			})
			go func() {
				_, err := old.Tier(t.Context())
				ended <- err
			}()
			<-waiting
			successor := sure(start().Table(t.Context(), "t"))
			sure(successor.Status(t.Context()))
			close(resume)
			m.wantClass(<-ended, tarn.ErrRetry)
			m.locked(func() {
				if n := len(m.metadata.Snapshots()); n > 0 {
					t.Errorf("the old coordinator has committed %d snapshots", n)
				}
			})
			sure(successor.Tier(t.Context()))
			m.wantCommitted(1, 1)
		})
	}
}
