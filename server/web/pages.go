package web

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strings"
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
