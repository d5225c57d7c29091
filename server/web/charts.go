package web

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/api"
)

const (
	mostFilesDrawn = 50
	bandPercent    = 10
)

// fileBar is one file, or the sum of several.
type fileBar struct {
	Label, Path                 string
	Files, Rows, Deleted, Bytes int64
}

func (b *fileBar) add(f api.File) {
	b.Files++
	b.Rows += f.Rows
	b.Deleted += f.Deleted
	b.Bytes += f.Bytes
}

// DeletedBytes is the deleted rows' share of the size.
func (b fileBar) DeletedBytes() int64 { return int64(float64(b.Bytes) * share(b.Deleted, b.Rows)) }

// barChart has bars to one scale, on which FullBytes is a full bar.
type barChart struct {
	Bars      []fileBar
	FullBytes int64
}

func (c *barChart) add(b fileBar) {
	c.Bars, c.FullBytes = append(c.Bars, b), max(c.FullBytes, b.Bytes)
}

// fileCharts has a bounded size. If Largest leaves files out, Bands has them all, grouped by deleted share.
type fileCharts struct {
	Total          fileBar
	Largest, Bands barChart
}

// chartFiles reorders files.
func chartFiles(files []api.File, lakeLocation string) (charts fileCharts) {
	slices.SortFunc(files, func(a, b api.File) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), strings.Compare(a.Path, b.Path))
	})
	var bands [100 / bandPercent]fileBar
	for i, f := range files {
		charts.Total.add(f)
		bands[min(int(share(f.Deleted, f.Rows)*float64(len(bands))), len(bands)-1)].add(f)
		if i < mostFilesDrawn {
			bar := fileBar{Label: strings.TrimPrefix(f.Path, lakeLocation+"/data/"), Path: f.Path}
			bar.add(f)
			charts.Largest.add(bar)
		}
	}
	for i, band := range bands {
		if len(files) > mostFilesDrawn && band.Files > 0 {
			band.Label = fmt.Sprintf("%d–%d%% deleted: %s", i*bandPercent, (i+1)*bandPercent, counted(band.Files, "file"))
			charts.Bands.add(band)
		}
	}
	return charts
}

// share is between 0 and 1.
func share(part, whole int64) float64 {
	if whole <= 0 {
		return 0
	}
	return min(max(float64(part)/float64(whole), 0), 1)
}

// milestone is how far writes have got through one stage. Lag counts the acknowledged records that have not.
type milestone struct {
	Name, Meaning string
	Offset, Lag   int64
}

func milestonesOf(t api.TabletStatus) []milestone {
	at := func(name, meaning string, offset uint64) milestone {
		return milestone{name, meaning, int64(offset), max(int64(t.Acknowledged)-int64(offset), 0)}
	}
	return []milestone{
		at("acknowledged", "durable in the changelog", t.Acknowledged),
		at("visible", "in lookups and scans", t.Visible),
		at("tiered", "in the lake", t.Tiered),
		at("indexed", "in the index of row positions", t.Indexed),
	}
}

// progress is a table's tablets, and Total their sum, with the age of the oldest.
type progress struct {
	Tablets []api.TabletStatus
	Total   api.TabletStatus
	// MostBytes is the largest tablet's untiered bytes, which is a full bar.
	MostBytes int64
}

func progressOf(status api.Status) progress {
	p := progress{Tablets: status.Tablets}
	for _, t := range p.Tablets {
		p.Total.Acknowledged += t.Acknowledged
		p.Total.Visible += t.Visible
		p.Total.Tiered += t.Tiered
		p.Total.Indexed += t.Indexed
		p.Total.UntieredBytes += t.UntieredBytes
		p.Total.UntieredSeconds = max(p.Total.UntieredSeconds, t.UntieredSeconds)
		p.MostBytes = max(p.MostBytes, t.UntieredBytes)
	}
	return p
}
