package ingest

import (
	"testing"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

func TestR19FilesAreKnownAgainAfterAnAlter(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, db *tarn.DB) {
		table := create(db, "id long, n int, note string", tarn.TableSpec{Key: []string{"id"}})
		const monday = "id,n,note\n1,2,007\n"
		named := tarn.LoadOptions{ID: "monday", NoTier: true}
		must(load(table, monday, FileOptions{}, named))
		ctx := t.Context()
		for _, alter := range []func() error{
			func() error { return table.AddColumn(ctx, tarn.Column{Name: "x", Type: "long"}) },
			func() error { return table.RenameColumn(ctx, "n", "m") },
			func() error { return table.WidenColumn(ctx, "m", "long") },
			func() error { return table.RenameColumn(ctx, "id", "key") },
			func() error { return table.DropColumn(ctx, "note") },
		} {
			check(alter())
			result := must(load(table, monday, FileOptions{}, named))
			expect.Equal(t, "a repeat", result.AlreadyCommitted, true)
			expect.Equal(t, "its count", result.Inserted, 1)
			_, err := load(table, "id,n,note\n1,2,7\n", FileOptions{}, named)
			expect.Error(t, err, tarn.ErrInvalid)
			_, err = load(table, monday, FileOptions{}, tarn.LoadOptions{ID: "tuesday"})
			expect.Error(t, err, tarn.ErrInvalid, "column")
		}
		expect.Equal(t, "the rows", must(table.Count(ctx, tarn.Query{})), 1)
	})
}
