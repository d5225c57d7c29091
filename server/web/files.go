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
