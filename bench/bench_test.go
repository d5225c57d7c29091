package main

import (
	"encoding/xml"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
)

// TestMain lets the test binary serve as the benchmark's child process.
func TestMain(m *testing.M) {
	if os.Getenv(taskVariable) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

var tarnProgram = flag.String("tarn-program", "", "`path` of the tarn program, with which the tests run every group")

// measureTiny runs some groups on the smallest table, and returns the report.
func measureTiny(t *testing.T, plot string, groups ...string) string {
	var out strings.Builder
	c := config{
		rows: minRows, runs: 1, batches: 2, peerBatches: 1,
		dir: t.TempDir(), only: strings.Join(groups, ","), plot: plot, binary: *tarnProgram,
	}
	if err := run(t.Context(), c, &out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func wantFigure(t *testing.T, report, work string) {
	t.Helper()
	_, rest, found := strings.Cut(report, "\n| "+work)
	if !found || strings.Contains(strings.Split(rest, "|")[1], "n/a") {
		t.Errorf("no figure for %q in:\n%s", work, report)
	}
}

func TestTheMainGroupsMeasureTarn(t *testing.T) {
	if testing.Short() {
		t.Skip("each of its processes takes seconds under the race detector")
	}
	report := measureTiny(t, "", "load", "scan", "read", "upsert")
	for _, work := range []string{"First load", "Lake scan", "Union read", "Upsert of 20 "} {
		wantFigure(t, report, work)
	}
}

func TestEveryGroupMeasuresTarn(t *testing.T) {
	if *tarnProgram == "" {
		t.Skip("it takes a minute, and needs -tarn-program: run .ci/run bench")
	}
	plot := filepath.Join(t.TempDir(), "plot.svg")
	// The cluster needs other servers, and most of a minute.
	report := measureTiny(t, plot, slices.DeleteFunc(groupNames(), func(name string) bool { return name == "cluster" })...)
	if svg, err := os.ReadFile(plot); err != nil || xml.Unmarshal(svg, new(struct{})) != nil || strings.Count(string(svg), "<polyline") != 3 {
		t.Errorf("the plot should be XML with three lines: %v\n%s", err, svg)
	}
	for _, work := range []string{
		"A transaction of one row in each", "A count during a load", "`tarn get`", "Upsert of 50% ", "UUID keys: lookup", "100 columns: union read", "Lake scan, all columns, a row, at 10000 rows",
		"First load", "Lake scan", "Point lookup", "RowPos SSTs", "Union read", "First union read", "Union read of a Paimon table", "Upsert of 20 ",
		"Point lookup, served, p99", "Write to visible, by a subscription, p50", "Write to visible, by a lookup, p99", "Single-row writes, 64",
		"Load from `/live`", "Load from CSV", "Delete by a CSV", "A round of the lifecycle", "Reopening after a crash", "Rebuilding all", "Restoring it",
	} {
		wantFigure(t, report, work)
	}
}

func TestUntieredBatchesChangeDistinctKeysInRandomOrder(t *testing.T) {
	const rows = 5000
	data := newDataset(t.TempDir(), randomOrders, rows)
	if err := data.write(t.Context(), data.untiered()...); err != nil {
		t.Fatal(err)
	}
	var keys []int64
	for _, path := range paths(data.untiered()...) {
		batchKeys := readBatch(t.Context(), path).Column(0).(*array.Int64).Int64Values()
		if slices.IsSorted(batchKeys) {
			t.Errorf("%s is in key order", path)
		}
		keys = append(keys, batchKeys...)
	}
	slices.Sort(keys)
	if distinct := len(slices.Compact(keys)); distinct != rows/10 {
		t.Errorf("%d distinct keys are changed, want %d", distinct, rows/10)
	}
}

func TestAFailureKeepsItsErrorThroughACleanUp(t *testing.T) {
	first, second := errors.New("first"), errors.New("second")
	err := attempt(func() {
		defer cleanUp(func() error { return nil })
		defer cleanUp(func() error { return second })
		check(first)
		t.Error("the work went on after a failure")
	})
	if !errors.Is(err, first) || !errors.Is(err, second) {
		t.Errorf("got %v, want both errors", err)
	}
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		row  row
		want string
	}{
		{row{tarn: 1, other: 5, target: faster(5)}, "5× as fast: met"},
		{row{tarn: 1, other: 4.9, target: faster(5)}, "5× as fast: **missed**"},
		{row{unit: rateUnit, tarn: 2000, other: 200, target: faster(10)}, "10× as fast: met"},
		{row{unit: rateUnit, tarn: 20, other: 200, target: faster(10)}, "10× as fast: **missed**"},
		{row{tarn: 1.2, other: 1, target: atMost(1.3)}, "at most 1.3× as long: met"},
		{row{tarn: 1.4, other: 1, target: atMost(1.3)}, "at most 1.3× as long: **missed**"},
		{row{unit: sizeUnit, tarn: 2e9, target: under(1.5e9)}, "under 1.50 GB: **missed**"},
		{row{unit: sizeUnit, tarn: 16, other: 100, target: shareOf(0.15)}, "at most 15%: **missed**"},
		{row{unit: sizeUnit, target: under(1.5e9)}, "under 1.50 GB: not measured"},
	} {
		if got := c.row.verdict(); got != c.want {
			t.Errorf("%v against %v: got %q, want %q", c.row.tarn, c.row.other, got, c.want)
		}
	}
}

func TestDifferentOrMissingDigestsDisagree(t *testing.T) {
	if agree("Tarn", "a", "peer", "b") == nil || agree("Tarn", "", "peer", "") == nil {
		t.Error("a different or missing digest was accepted")
	}
}

func TestChecksumSeesValuesButNotOrder(t *testing.T) {
	data := newDataset("", randomOrders, minRows)
	sum := func(indexes []int, versions map[int]int) checksum {
		sum, err := data.checksumAt(indexes, versions)
		if err != nil {
			t.Fatal(err)
		}
		return sum
	}
	rows := sum([]int{1, 2, 3}, nil)
	if rows != sum([]int{3, 1, 2}, nil) || rows == sum([]int{1, 2, 2}, nil) || rows == sum([]int{1, 2, 3}, map[int]int{2: 1}) {
		t.Error("only another order should leave the checksum as it is")
	}
}

func TestPercentilesAreByNearestRank(t *testing.T) {
	var values []float64
	for _, index := range sample(300, 300, 0) {
		values = append(values, float64(index+1))
	}
	if p50, p99 := percentile(values, 50), percentile(values, 99); p50 != 150 || p99 != 297 {
		t.Errorf("p50 and p99 of 1 to 300 are %v and %v", p50, p99)
	}
}
