package nodes

import (
	"errors"
	"fmt"
	"testing"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

func addDefault(name string) request {
	column := catalog.NewColumn{Field: schema.Field{Name: name, Type: schema.Type{Kind: schema.Long}}, DefaultText: new("7")}
	return func(t *engine.Table) error { return t.Redefine(ctx, catalog.AddColumns(column)) }
}

// checkFilled fails unless the lake table has the newest column, in its schema and in each file.
func (w *world) checkFilled(t *engine.Table) (err error) {
	table, columns := w.lakeTable(t), t.Definition().Schema()
	head := must(table.Head(ctx))
	if head.SchemaID != columns.ID {
		return fmt.Errorf("the lake has schema %d, want %d", head.SchemaID, columns.ID)
	}
	for _, file := range must(table.Files(ctx, head.Current.ID, columns)) {
		reader := must(lake.OpenFile(ctx, w.lake, file))
		if !reader.Has(columns.Fields[len(columns.Fields)-1].ID) {
			err = fmt.Errorf("%s lacks the column", file.Path)
		}
		err = errors.Join(err, reader.Close())
	}
	return err
}

func TestTheNextCoordinatorFinishesABackfill(t *testing.T) {
	onEachFormat(t, "a paused coordinator", 3, func(s *transcript) {
		s.ok(s.a.do(add(anonymous, 1, 0, 1, 2, 3)))
		s.ok(s.a.do(tier))
		s.ok(s.a.do(addDefault("more")))
		finish := s.stall(s.a, tier, commits, pausesBefore)
		s.failOver(s.a, s.b)
		s.ok(converge(s.b, s.c))
		s.ok(s.c.do(add(anonymous, 2, 0, 1)))
		s.ok(s.c.forward(tier))
		if finish() == nil {
			s.Fatal("the replaced coordinator's backfill was committed")
		}
		s.ok(s.c.do(s.checkFilled))
		s.expectAfresh("0=1,2 1=1,2 2=1 3=1")
	})
}
