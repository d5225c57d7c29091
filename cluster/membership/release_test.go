package membership

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

func TestANodeOfAnOlderReleaseGetsNoWorkAndCannotMoveAny(t *testing.T) {
	ctx, registry := t.Context(), NewMemory()
	member := NewMember(registry, Node{ID: "new", Token: "1", Release: Release{Protocol: "aa"}}, time.Minute)
	olderFormat := checksummed.Format{Kind: "node", Version: 1}
	joined := member.Join(ctx)
	_, registered := registry.Swap(ctx, nodeKeys+"old", Entry{Value: olderFormat.Encode([]byte(`{"id":"old","token":"2"}`))})
	_, placed := member.Place(ctx, "t", "uuid", 4, "")
	state, err := member.Balance(ctx)
	if err := errors.Join(joined, registered, placed, err); err != nil {
		t.Fatal(err)
	}
	if table := state.Tables["t"]; len(state.Nodes) != 2 || table.Involves("old") || !table.Involves("new") {
		t.Errorf("among the nodes %v, the table is placed as %+v", state.Nodes, table)
	}
	if _, err := parse[Node](olderFormat, "new", state.entries[nodeKeys+"new"]); !strings.Contains(fmt.Sprint(err), "Use a newer Tarn") {
		t.Errorf("the older release reads the registry with the error %v", err)
	}
}
