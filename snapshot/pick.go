package snapshot

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/lake"
)

// Effort says how much a compaction takes on.
type Effort int

// The efforts.
const (
	// Brief is what a write waits for: it merges no large files, so never those of a large load.
	Brief Effort = iota
	// Due also merges those, once there are many.
	Due
	// Asked also merges any two small files.
	Asked
	// Full leaves no masked row and no dropped column, and no two files of a partition that overlap.
	Full
	// Repair rewrites only the files that cannot be read, from the KV.
	Repair
)

// CompactionPolicy is a table's options for compaction.
type CompactionPolicy struct {
	TargetBytes  int64
	DeletedShare float64
	MinFiles     int
	Parallelism  int
}

const (
	// mostFileRows bounds the memory that one file's RowIds take.
	mostFileRows = 4 << 20
	// fewestMaskedRows are worth a rewrite that nobody asked for.
	fewestMaskedRows = 1000
	// A file is tiny, or else medium, below both of its limits. Of files that are not tiny it takes
	// manyTimes as many to be worth merging: a scan reads them as fast as it reads large ones.
	tinyRows, tinyBytes     = 32 << 10, 2 << 20
	mediumRows, mediumBytes = 256 << 10, 12 << 20
	manyTimes               = 4
	// mostTargetsAtOnce bounds a compaction that nobody asked for, in files of the target size.
	mostTargetsAtOnce = 16
)

// candidate is a data file, and what Tarn knows of how it was written.
type candidate struct {
	lake.DataFile
	// current is set if Tarn wrote it under today's schema. Files of one run do not overlap.
	current bool
	run     ids.FileID
}

func (f candidate) liveRows() int64 { return f.Rows - f.Deletes.Rows }

func (f candidate) liveBytes() int64 {
	return int64(float64(f.Bytes) * float64(f.liveRows()) / float64(max(f.Rows, 1)))
}

const (
	tiny = iota
	medium
	large
)

func (f candidate) size() int {
	switch {
	case f.liveRows() < tinyRows && f.liveBytes() < tinyBytes:
		return tiny
	case f.liveRows() < mediumRows && f.liveBytes() < mediumBytes:
		return medium
	}
	return large
}

// partitionsOf groups files by bucket and partition.
func partitionsOf(files []candidate) (groups [][]candidate) {
	byName := map[string][]candidate{}
	for _, f := range files {
		name := fmt.Sprintf("%04d %#v", f.Bucket, f.Partition)
		byName[name] = append(byName[name], f)
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		groups = append(groups, byName[name])
	}
	return groups
}

// pick returns the groups of files to rewrite together. It does no I/O.
func pick(files []candidate, policy CompactionPolicy, effort Effort) (groups [][]candidate) {
	budget := mostTargetsAtOnce * min(policy.TargetBytes, 1<<50)
	for _, partition := range partitionsOf(files) {
		picked := partition
		if effort != Full {
			picked = pickWithin(partition, policy, effort)
		} else if !slices.ContainsFunc(partition, func(f candidate) bool {
			return f.Deletes.Rows > 0 || !f.current || f.Outdated || f.run != partition[0].run
		}) {
			continue
		}
		n := 0
		for ; n < len(picked) && (budget > 0 || effort > Due); n++ {
			budget -= picked[n].liveBytes()
		}
		if n > 1 || n == 1 && (effort == Full || picked[0].Deletes.Rows > 0) {
			groups = append(groups, picked[:n])
		}
	}
	return groups
}

// pickWithin merges a file with smaller ones only once they are half its size
// together, so a row is rewritten a few times on its way into a large file.
func pickWithin(partition []candidate, policy CompactionPolicy, effort Effort) []candidate {
	var masked, small []candidate
	var maskedBytes int64
	for _, f := range partition {
		switch {
		case f.Deletes.Rows > 0 && float64(f.Deletes.Rows) >= policy.DeletedShare*float64(f.Rows) && (effort == Asked || f.Deletes.Rows >= fewestMaskedRows):
			masked, maskedBytes = append(masked, f), maskedBytes+f.liveBytes()
		case f.liveBytes() < policy.TargetBytes/2 && f.liveRows() < mostFileRows/2:
			small = append(small, f)
		}
	}
	slices.SortFunc(small, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.liveBytes(), b.liveBytes()), cmp.Compare(a.Path, b.Path))
	})
	n, together := 0, maskedBytes
	var alike [large + 1]int
	for i, f := range small {
		size := f.size()
		alike[size]++
		enough := alike[size]/manyTimes >= policy.MinFiles && (size == medium || effort == Due)
		if size == tiny {
			enough = len(masked) > 0 || i+1 >= policy.MinFiles
		}
		if effort == Asked || enough && f.liveBytes() <= 2*together {
			n = i + 1
		}
		together += f.liveBytes()
	}
	return slices.Concat(small[:n], masked)
}

// rowsPerFile shares a group's rows evenly between files of at most about the target size.
func rowsPerFile(group []candidate, policy CompactionPolicy) int {
	var rows, bytes int64
	for _, f := range group {
		rows, bytes = rows+f.liveRows(), bytes+f.liveBytes()
	}
	files := max((bytes+policy.TargetBytes-1)/policy.TargetBytes, (rows+mostFileRows-1)/mostFileRows, 1)
	return int(max((rows+files-1)/files, 1))
}
