package control

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
	"github.com/tarn-db/tarn/snapshot/retention"
)

func TestAHugeGCFitsAStockClient(t *testing.T) {
	const files, stockLimit = 100_000, 4 << 20
	rules, longPath := []retention.Rule{"", retention.Grace, retention.Readable}, strings.Repeat("p", 1024)
	verdicts := make([]retention.Decision, files)
	for i := range verdicts {
		verdicts[i] = retention.Decision{Kind: "data", Name: longPath, Keep: rules[i%len(rules)]}
	}
	var order []string
	items := 0
	err := sendVerdicts(verdicts, func(r *tarnv1.CollectGarbageResponse) error {
		if items += len(r.GetItems()); len(order) == 0 || order[len(order)-1] != r.GetRule() {
			order = append(order, r.GetRule())
		}
		if size := proto.Size(r); size > stockLimit {
			return fmt.Errorf("a message has %d bytes", size)
		}
		return nil
	})
	if got := strings.Join(order, ","); err != nil || items != files || got != "readable,gc.grace," {
		t.Errorf("sent %d items, under the rules %q: %v", items, got, err)
	}
}
