package changelog

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/testing/fuzzing"
)

// reseal gives a segment's header and frames the checksums of what they now hold.
func reseal(file []byte) {
	if len(file) < segmentHeaderBytes {
		return
	}
	le := binary.LittleEndian
	le.PutUint32(file[segmentHeaderBytes-4:], checksummed.Checksum(file[:segmentHeaderBytes-4]))
	for at := segmentHeaderBytes; at+frameHeaderBytes <= len(file); {
		header, end := file[at:], at+frameHeaderBytes
		for section := range sections {
			start := min(end, len(file))
			end += int(le.Uint32(header[20+8*section:]))
			le.PutUint32(header[24+8*section:], checksummed.Checksum(file[start:min(end, len(file))]))
		}
		le.PutUint32(header[4:], checksummed.Checksum(header[8:frameHeaderBytes])^uint32(at))
		at = end
	}
}

func FuzzSegment(f *testing.F) {
	fsys := vfs.NewMem()
	l := must(Open(fsys, "log", DefaultSegmentBytes))
	update(l, "a")
	check(l.Sync())
	update(l, "bb")
	check(l.Close())
	sample := must(io.ReadAll(must(fsys.Open(firstSegment))))
	fuzzing.Target{Samples: [][]byte{sample}, Mutations: 5000, Parse: func(t *testing.T, data []byte) error {
		reseal(data)
		fsys := vfs.NewMem()
		check(fsys.MkdirAll("log", 0o755))
		must(must(disk.Create(fsys, firstSegment)).Write(data))
		l, err := Open(fsys, "log", DefaultSegmentBytes)
		if err != nil {
			return err
		}
		for _, parts := range []Parts{IndexOnly, WithImages} {
			err = errors.Join(err, l.Scan(t.Context(), l.End()/2, math.MaxUint64, parts, func(b *Batch) error {
				if parts == WithImages && len(b.Refs())+len(b.Images) != len(b.Ops) {
					t.Fatalf("a batch lacks rows: %+v", b)
				}
				return nil
			}))
		}
		return errors.Join(err, l.Close())
	}}.Run(f)
}
