package engine

import (
	"fmt"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/snapshot"
)

func TestFirstBadRowOfABatchInPartsIsNamed(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	rows := numbered(1, 40_000, "%d a")
	rows[17_000], rows[39_000] = "0.5 a", "1.5 a"
	parts := f.typedAll([]arrow.RecordBatch{textBatch(f.columns(), "1 a", "2 a"), textBatch(f.columns(), rows...)})
	_, err := f.WriteParts(ctx, parts[0].Schema(), parts, api.Upsert, api.Identity{})
	wantError(t, err, errs.ErrInvalid, "row 17003,", "0.5")
	f.expect()
}

func TestWriterIDMustSurviveARoundManifest(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	_, err := f.Write(ctx, textBatch(f.columns(), "1 a"), api.Upsert, api.Identity{Writer: "w\xff", Sequence: 1})
	wantError(t, err, errs.ErrInvalid, "UTF-8")
}

func TestTheKVForgetsWritersWithTheSnapshot(t *testing.T) {
	t.Parallel()
	f := newPairs(t, api.TableSpec{})
	write := func(writer string, sequence uint64) {
		must(f.Write(ctx, textBatch(f.columns(), fmt.Sprint("1 ", writer, sequence)), api.Upsert, api.Identity{Writer: writer, Sequence: sequence}))
	}
	for _, writer := range []string{"~gone", "~back", "named"} {
		write(writer, 1)
	}
	f.elapsed.Add(int64(48 * time.Hour))
	check(f.during(snapshot.Commit, func() error {
		write("~back", 2)
		return nil
	}))
	f.reopen()
	for writer, want := range map[string]uint64{"~gone": 0, "~back": 2, "named": 1} {
		expect.Equal(t, writer, must(f.Anyone().At(0).LastWrite(ctx, writer)).Sequence, want)
	}
}
