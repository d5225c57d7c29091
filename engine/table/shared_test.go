package table

import (
	"testing"

	"github.com/tarn-db/tarn/internal/api"
)

func TestCatalogKeepsTheSettingsThatAreNotGivenAgain(t *testing.T) {
	remembered := api.Catalog{URL: "http://127.0.0.1/a", Warehouse: "w", TokenURL: "http://127.0.0.1/token", Scope: "s"}
	rescoped, another := remembered, api.Catalog{URL: "http://127.0.0.1/b"}
	rescoped.Scope = "other"
	for given, want := range map[api.Catalog]api.Catalog{{URL: remembered.URL, Scope: "other"}: rescoped, another: another} {
		if got := Overlaid(remembered, given); got != want {
			t.Errorf("given %+v: got %+v, want %+v", given, got, want)
		}
	}
}
