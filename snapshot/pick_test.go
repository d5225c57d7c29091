package snapshot

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

var testPolicy = CompactionPolicy{TargetBytes: 1_000_000, DeletedShare: 0.3, MinFiles: 4}

// file has a byte for each row. Its partition is the first letter of its name.
func file(name string, rows, deleted int64) candidate {
	described := lake.DataFile{Path: name, Partition: []schema.Value{name[:1]}, Rows: rows, Bytes: rows}
	described.Deletes.Rows = deleted
	return candidate{DataFile: described, current: true, run: ids.FileID(name[1])}
}

func TestPick(t *testing.T) {
	stale := file("a1", 10, 0)
	stale.current = false
	for name, c := range map[string]struct {
		files            []candidate
		due, asked, full string
	}{
		"a clean file":       {[]candidate{file("a1", 10, 0)}, "", "", ""},
		"an older schema":    {[]candidate{stale}, "", "", "a1"},
		"a few masked rows":  {[]candidate{file("a1", 10, 5)}, "", "a1", "a1"},
		"a small share":      {[]candidate{file("a1", 900_000, 5000)}, "", "", "a1"},
		"a large share":      {[]candidate{file("a1", 900_000, 300_000), file("a2", 10, 0)}, "a2 a1", "a2 a1", "a1 a2"},
		"two partitions":     {[]candidate{file("a1", 10, 0), file("a2", 10, 0), file("b1", 10, 0)}, "", "a1 a2", "a1 a2"},
		"one run, in two":    {[]candidate{file("a1x", 900_000, 0), file("a1y", 900_000, 0)}, "", "", ""},
		"enough small files": {[]candidate{file("a1", 10, 0), file("a2", 10, 0), file("a3", 10, 0), file("a4", 10, 0), file("a5", 9000, 0)}, "a1 a2 a3 a4", "a1 a2 a3 a4 a5", "a1 a2 a3 a4 a5"},
	} {
		for effort, want := range []string{c.due, c.asked, c.full} {
			var got []string
			for _, f := range slices.Concat(pick(c.files, testPolicy, Due+Effort(effort))...) {
				got = append(got, f.Path)
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%s, at effort %d: got %q, want %q", name, effort, got, want)
			}
		}
	}
}

func TestFilesOfALargeLoadAreMergedOnlyWhenManyAndNeverBriefly(t *testing.T) {
	var files []candidate
	for n := 1; n <= 16; n++ {
		files = append(files, file(fmt.Sprint("a", n), 400_000, 0))
		if brief, due := pick(files, testPolicy, Brief), pick(files, testPolicy, Due); len(brief) > 0 || len(due) != n/16 {
			t.Errorf("of %d files, %d groups are merged briefly, and %d in the background", n, len(brief), len(due))
		}
	}
}

func TestSteadyInsertsLeaveFewFilesAndRewriteEachRowFewTimes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var files []candidate
	var inserted, rewritten int64
	most := 0
	for round := range 3000 {
		files = append(files, file(fmt.Sprint("a", round), 1+random.Int64N(600), 0))
		inserted += files[len(files)-1].Rows
		for _, group := range pick(files, testPolicy, Due) {
			var rows int64
			for _, f := range group {
				rows, files = rows+f.Rows, slices.DeleteFunc(files, func(other candidate) bool { return other.Path == f.Path })
			}
			files, rewritten = append(files, file(fmt.Sprint("a+", round), rows, 0)), rewritten+rows
		}
		most = max(most, len(files))
	}
	if most > 25 || rewritten > 10*inserted {
		t.Errorf("there were up to %d files, and %d rows were rewritten for %d", most, rewritten, inserted)
	}
}

func TestFilesOfARowGroupAreMergedOnlyWhenManyAndWithoutLargerOnes(t *testing.T) {
	files := []candidate{file("a0", 400_000, 0)}
	for n := 1; n <= 16; n++ {
		files = append(files, file(fmt.Sprint("a", n), 100_000, 0))
		for _, effort := range []Effort{Brief, Due} {
			if picked := slices.Concat(pick(files, testPolicy, effort)...); len(picked) != n/16*16 {
				t.Errorf("of %d files, %d are merged at effort %d", n, len(picked), effort)
			}
		}
	}
}

func TestOnlySortedFilesThatFitInMemoryAreMergedAsTheyLie(t *testing.T) {
	spanning := func(name string, first, last int64) candidate {
		f := file(name, 1000, 0)
		f.Stats = map[int]schema.Stats{1: {Min: first, Max: last}}
		return f
	}
	sequences := sequencesOf([]candidate{spanning("ad", 11, 30), spanning("aa", 1, 10), spanning("ab", 10, 40), spanning("ae", 31, 31)}, 1)
	var got []string
	for _, sequence := range sequences {
		for _, f := range sequence {
			got = append(got, f.Path)
		}
		got = append(got, "|")
	}
	if fmt.Sprint(got) != "[aa ad ae | ab |]" {
		t.Errorf("the sequences are %v", got)
	}
	codec := row.NewCodec([]*schema.Schema{{Fields: []schema.Field{{ID: 1, Type: schema.Type{Kind: schema.Long}}}}}, []int{1})
	fits := func(working int64) bool {
		fit, err := mergeable(sequences, Settings{Codec: codec, SortBytes: 1 << 20}, func(lake.DataFile) (int64, error) { return working, nil })
		return fit && err == nil
	}
	if !fits(1000) || fits(1<<20) {
		t.Error("memory does not decide")
	}
	if sequences[1][0].run = 0; fits(1000) {
		t.Error("another engine's file is taken to be sorted")
	}
}
