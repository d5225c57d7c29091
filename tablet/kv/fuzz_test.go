package kv

import (
	"reflect"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/fuzzing"
	"github.com/tarn-db/tarn/tablet/changelog"
)

func FuzzEntry(f *testing.F) {
	samples := [][]byte{
		Entry{RowID: 300, Ref: changelog.Ref{Segment: 1, At: 5000, Bytes: 20, Checksum: 7}}.appendTo(nil),
		Entry{Tombstone: &Tombstone{Row: []byte("row"), Time: time.UnixMicro(9)}}.appendTo(nil),
	}
	fuzzing.Target{Samples: samples, Mutations: 2000, Class: errs.ErrCorrupt, Parse: func(t *testing.T, data []byte) error {
		entry, err := parseEntry(data)
		if again, _ := parseEntry(entry.appendTo(nil)); !reflect.DeepEqual(again, entry) {
			t.Fatalf("%+v is stored as %+v", entry, again)
		}
		return err
	}}.Run(f)
}
