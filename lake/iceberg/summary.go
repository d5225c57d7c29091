package iceberg

import (
	"maps"
	"strconv"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

const totalDataFiles = "total-data-files"

// tally counts data files and their rows, or delete files and the rows that they mask. dvs counts the files that are deletion vectors.
type tally struct{ files, dvs, rows, bytes int64 }

func count(entries []*entry) (t tally) {
	for _, e := range entries {
		t.files++
		t.rows += e.file.Rows + e.file.Deletes.Rows
		t.bytes += e.file.Bytes + e.file.Deletes.Bytes
		if e.isVector() {
			t.dvs++
		}
	}
	return t
}

// plus returns t with other added n times.
func (t tally) plus(n int64, other tally) tally {
	return tally{t.files + n*other.files, t.dvs + n*other.dvs, t.rows + n*other.rows, t.bytes + n*other.bytes}
}

func total(manifests []*manifest) (t tally) {
	for _, m := range manifests {
		t = t.plus(1, m.total)
	}
	return t
}

// tallies returns what a change adds and removes, and what manifests hold after it.
func (ch change) tallies(manifests []*manifest) (in, out, after tally) {
	in, out = count(ch.added), count(ch.leaving())
	return in, out, total(manifests).plus(1, in).plus(-1, out)
}

// summarize takes its totals from the manifests, so another engine's wrong summary is not carried on.
func summarize(held contents, data, vectors change, properties map[string]string) *table.Summary {
	dataIn, dataOut, dataAfter := data.tallies(held.data)
	vectorsIn, vectorsOut, vectorsAfter := vectors.tallies(held.vectors)
	summary := &table.Summary{Operation: table.OpOverwrite, Properties: ice.Properties{}}
	switch {
	case dataOut.files+vectorsIn.files+vectorsOut.files == 0:
		summary.Operation = table.OpAppend
	case dataIn.files == 0:
		summary.Operation = table.OpDelete
	}
	maps.Copy(summary.Properties, properties)
	delete(summary.Properties, "operation")
	for name, n := range map[string]int64{
		"added-data-files": dataIn.files, "deleted-data-files": dataOut.files,
		"added-records": dataIn.rows, "deleted-records": dataOut.rows,
		"added-delete-files": vectorsIn.files, "removed-delete-files": vectorsOut.files,
		"added-dvs": vectorsIn.dvs, "removed-dvs": vectorsOut.dvs,
		"added-position-delete-files": vectorsIn.files - vectorsIn.dvs, "removed-position-delete-files": vectorsOut.files - vectorsOut.dvs,
		"added-position-deletes": vectorsIn.rows, "removed-position-deletes": vectorsOut.rows,
		"added-files-size": dataIn.bytes + vectorsIn.bytes, "removed-files-size": dataOut.bytes + vectorsOut.bytes,
	} {
		if n > 0 {
			summary.Properties[name] = strconv.FormatInt(n, 10)
		}
	}
	for name, n := range map[string]int64{
		totalDataFiles: dataAfter.files, "total-records": dataAfter.rows, "total-files-size": dataAfter.bytes + vectorsAfter.bytes,
		"total-delete-files": vectorsAfter.files, "total-position-deletes": vectorsAfter.rows, "total-equality-deletes": 0,
	} {
		summary.Properties[name] = strconv.FormatInt(n, 10)
	}
	return summary
}
