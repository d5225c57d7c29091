package web

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
)

const mostSnapshotsShown = 10

var pages = template.Must(template.New("").Funcs(template.FuncMap{
	"count":   humanize.Comma,
	"counted": counted,
	"long":    func(n int) int64 { return int64(n) },
	"size":    func(bytes int64) string { return humanize.IBytes(uint64(bytes)) },
	"age": func(seconds float64) time.Duration {
		return time.Duration(seconds * float64(time.Second)).Round(time.Second / 10)
	},
	"percent":    func(part, whole int64) string { return fmt.Sprintf("%.1f%%", 100*share(part, whole)) },
	"join":       strings.Join,
	"has":        slices.Contains[[]string],
	"milestones": milestonesOf,
	"progress":   progressOf,
}).ParseFS(assets, "assets/*.html"))

func counted(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}

func (s site) serveIndex(w http.ResponseWriter, r *http.Request) {
	states, err := s.states(r.Context())
	if err != nil {
		fail(w, err)
		return
	}
	render(w, "index.html", states)
}

// tablePage shows what could be read of a table, and an error in place of each other part.
type tablePage struct {
	tableState
	Spec    api.Description
	Files   fileCharts
	Storage *survey
	// Snapshots has the latest, newest first.
	Snapshots                       []api.Snapshot
	SpecErr, FilesErr, SnapshotsErr error
}

func (s site) serveTable(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), 4*tableTimeout)
	defer cancel()
	name := r.PathValue("table")
	described, err := s.Tables.Describe(ctx, name)
	if errors.Is(err, errs.ErrNotFound) || errors.Is(err, errs.ErrInvalid) {
		http.Error(w, err.Error(), http.StatusNotFound)
		return
	}
	page := tablePage{tableState: s.state(ctx, name), Spec: described, SpecErr: err}
	files, err := read(ctx, s, name, Table.Files)
	page.Files, page.FilesErr = chartFiles(files, page.Status.LakeLocation), err
	snapshots, err := read(ctx, s, name, Table.Snapshots)
	slices.Reverse(snapshots)
	page.Snapshots, page.SnapshotsErr = snapshots[:min(len(snapshots), mostSnapshotsShown)], err
	page.Storage = s.storage.get(ctx, s, name)
	render(w, "table.html", page)
}

// render sends a whole page or none.
func render(w http.ResponseWriter, name string, data any) {
	var page bytes.Buffer
	if err := pages.ExecuteTemplate(&page, name, data); err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_, _ = page.WriteTo(w) // Only the client's leaving fails it.
}

func fail(w http.ResponseWriter, err error) {
	http.Error(w, err.Error(), http.StatusInternalServerError)
}

// surveyLife is how long a survey is shown. It lists all of a table's files, and a page reloads by itself.
const surveyLife = time.Minute

// survey says where a table's bytes were at one time, or why that is unknown.
type survey struct {
	once  sync.Once
	At    time.Time
	Usage []api.Usage
	Total int64
	Err   error
}

type storageCache struct {
	mu      sync.Mutex
	surveys map[string]*survey
}

func (c *storageCache) get(ctx context.Context, from site, name string) *survey {
	c.mu.Lock()
	maps.DeleteFunc(c.surveys, func(_ string, s *survey) bool { return time.Since(s.At) >= surveyLife })
	s := c.surveys[name]
	if s == nil {
		s = &survey{At: time.Now()}
		c.surveys[name] = s
	}
	c.mu.Unlock()
	s.once.Do(func() {
		// Others will see the result, so this visitor's leaving must not spoil it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*tableTimeout)
		defer cancel()
		s.Usage, s.Err = read(ctx, from, name, Table.Storage)
		for _, u := range s.Usage {
			s.Total += u.Bytes
		}
	})
	return s
}
