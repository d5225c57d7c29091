package restcatalog_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tarn-db/tarn"
)

func TestR18CatalogAtAPin(t *testing.T) {
	r := newRig(t, 0)
	r.create("gone")
	r.create("sales.other")
	must(r.db.CreateTable(r.Context(), "paimon", tarn.TableSpec{Schema: must(tarn.ParseSchema("id long")), Key: []string{"id"}, Format: "paimon"}))
	r.write(2)
	pin := must(r.db.Pin(r.Context(), "", tarn.PinOptions{}))
	root, atServer := strings.CutPrefix(pin.CatalogURL+"/v1", r.url)
	if !atServer {
		t.Fatalf("the pin's catalog is %q", pin.CatalogURL)
	}
	r.write(3)
	must(r.table.Tier(r.Context()))
	must(0, r.db.DropTable(r.Context(), "gone"))
	r.create("gone")
	r.create("later")

	tables := root + "/namespaces/default/tables"
	if rows := r.load(tables + "/t").CurrentSnapshot().Summary.Properties["total-records"]; rows != "2" {
		t.Errorf("the table has %s rows at the pin, not 2", rows)
	}
	r.want(r.ask("GET "+root+"/config", ""), http.StatusOK, "endpoints")
	r.want(r.ask("GET "+root+"/namespaces", ""), http.StatusOK, `"namespaces":[["default"]]`)
	r.want(r.ask("GET "+root+"/namespaces/sales", ""), http.StatusNotFound)
	r.want(r.ask("GET "+tables, ""), http.StatusOK, `"identifiers":[{"namespace":["default"],"name":"t"}]`)
	r.want(r.ask("HEAD "+tables+"/t", ""), http.StatusNoContent)
	for path, reason := range map[string]string{tables + "/later": "made after pin", tables + "/gone": "made after pin", root + "/namespaces/sales/tables/other": "namespace default"} {
		r.want(r.ask("HEAD "+path, ""), http.StatusNotFound)
		r.want(r.ask("GET "+path, ""), http.StatusNotFound, "NoSuchTableException", reason)
	}
	r.want(r.ask("POST "+tables+"/t", `{"requirements":[],"updates":[]}`), http.StatusForbidden, "read-only")
	r.want(r.ask("GET "+tables+"/t", "", "Authorization", "Bearer "+reader), http.StatusOK)
	r.want(r.ask("GET "+tables+"/t", "", "Authorization", ""), http.StatusUnauthorized)
	r.want(r.ask("GET /pins/v1/config", ""), http.StatusNotFound, "/pins/ID")
	if metrics := r.ask("GET /metrics", "").text; !strings.Contains(metrics, "/pins/LoadTable") || strings.Contains(metrics, pin.ID) {
		t.Error("the metrics lack the pins' operations, or have a series for each pin")
	}

	brief := must(r.db.Pin(r.Context(), "", tarn.PinOptions{Term: time.Millisecond}))
	time.Sleep(time.Until(brief.Expires))
	must(0, r.db.Unpin(r.Context(), pin.ID))
	for id, reason := range map[string]string{pin.ID: "released", brief.ID: "expired", "nonsense": "not the id of a pin"} {
		for _, path := range []string{"/config", "/namespaces", "/namespaces/default/tables", "/namespaces/default/tables/t"} {
			r.want(r.ask("GET /pins/"+id+"/v1"+path, ""), http.StatusBadRequest, reason)
		}
	}
}

func TestR18CatalogAtAPinOfAnyNamespace(t *testing.T) {
	r := newRig(t, 0)
	r.create("größe.t")
	pin := must(r.db.Pin(r.Context(), "größe", tarn.PinOptions{}))
	r.load(strings.TrimPrefix(pin.CatalogURL, r.url) + "/v1/namespaces/gr%C3%B6%C3%9Fe/tables/t")
}
