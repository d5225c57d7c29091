package server

import (
	"slices"
	"testing"
	"time"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/catalog"
)

func TestADroppedTableLeavesNoSeries(t *testing.T) {
	t.Parallel()
	s, trust := authStart(t)
	db := authMust(tarn.Connect(t.Context(), s.Addr(), tarn.WithTLS(trust), tarn.WithToken(authAdmin)))
	defer func() { _ = db.Close() }()
	for _, name := range []string{"dropped", "kept"} {
		authMust(db.CreateTable(t.Context(), name, tarn.TableSpec{Schema: authMust(tarn.ParseSchema("id long")), Key: []string{"id"}}))
		s.metrics.observeWrite(name, api.WriteResult{Inserted: 1})
		s.observeRound(authMust(catalog.ParseName(name)), api.TierResult{Committed: true}, time.Second, nil)
	}
	if err := db.DropTable(t.Context(), "default.dropped"); err != nil {
		t.Fatal(err)
	}
	var tables []string
	for _, family := range authMust(s.metrics.registry.Gather()) {
		for _, series := range family.GetMetric() {
			for _, label := range series.GetLabel() {
				if label.GetName() == "table" {
					tables = append(tables, label.GetValue())
				}
			}
		}
	}
	if !slices.Equal(slices.Compact(tables), []string{"kept"}) {
		t.Errorf("there are series of %v", tables)
	}
}
