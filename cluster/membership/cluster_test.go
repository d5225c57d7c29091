package membership

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func unevenness(nodes []string, owners []string) int {
	var counts []int
	for _, node := range nodes {
		counts = append(counts, shares(&Table{Owners: owners})[node])
	}
	return slices.Max(counts) - slices.Min(counts)
}

func TestBalanceIsEvenAndSettles(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		nodes, tables := map[string]Node{"0": {}}, map[string]Table{}
		for range 30 {
			switch id := fmt.Sprint(1 + random.IntN(5)); random.IntN(4) {
			case 0:
				tables[fmt.Sprint("space", random.IntN(3), ".t", id)] = Table{Owners: make([]string, 1+random.IntN(9))}
			case 1:
				delete(nodes, id)
			default:
				nodes[id] = Node{Draining: random.IntN(4) == 0}
			}
			maps.Copy(tables, balance(nodes, tables))
			willing := slices.DeleteFunc(slices.Collect(maps.Keys(nodes)), func(id string) bool { return nodes[id].Draining })
			var all []string
			state, owners := &State{Tables: tables}, map[string][]string{}
			for name, table := range tables {
				namespace := namespaceOf(name)
				all, owners[namespace] = append(all, table.Owners...), append(owners[namespace], table.Owners...)
				if unevenness(willing, table.Owners) > 1 || table.Coordinator != state.Coordinator(namespace) {
					t.Fatalf("seed %d: %s of %+v on %v", seed, name, tables, willing)
				}
			}
			for namespace, nodes := range owners {
				if !slices.Contains(nodes, state.Coordinator(namespace)) {
					t.Fatalf("seed %d: the coordinator of %s owns none of its tablets: %+v", seed, namespace, tables)
				}
			}
			if unevenness(willing, all) > 1 || slices.ContainsFunc(all, func(id string) bool { return !slices.Contains(willing, id) }) {
				t.Fatalf("seed %d: %v on %v", seed, all, willing)
			} else if again := balance(nodes, tables); len(again) > 0 {
				t.Fatalf("seed %d: a second balance moves %v", seed, again)
			}
		}
	}
}

func TestBalanceMovesLittle(t *testing.T) {
	table := map[string]Table{"t": {Coordinator: "b", Owners: []string{"a", "b", "c", "a", "b", "c"}}}
	for want, nodes := range map[string]map[string]Node{
		"b [a b a a b b]": {"a": {}, "b": {}},
		"a [a a c a c c]": {"a": {}, "b": {Draining: true}, "c": {}},
		"b [d b c a b c]": {"a": {}, "b": {}, "c": {}, "d": {}},
		"c [c c c c c c]": {"c": {Draining: true}},
	} {
		moved := balance(nodes, table)["t"]
		if got := fmt.Sprint(moved.Coordinator, " ", moved.Owners); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestANamespaceHasOneCoordinatorAndNamespacesAreSpread(t *testing.T) {
	ctx, registry := t.Context(), NewMemory()
	var m *Member
	for _, id := range []string{"a", "b", "c"} {
		m = NewMember(registry, Node{ID: id, Token: id}, time.Second)
		check(m.Beat(ctx))
	}
	// Each table comes before the earlier ones by name, and must not take the namespace from their coordinator.
	seats := map[string]string{}
	for _, name := range []string{"z", "x.z", "y.z", "m", "x.m", "y.m", "a", "x.a", "y.a"} {
		placed, namespace := must(m.Place(ctx, name, name, 3, "")), namespaceOf(name)
		if seats[namespace] == "" {
			seats[namespace] = placed.Coordinator
		}
		if got := must(m.Balance(ctx)).Coordinator(namespace); placed.Coordinator != seats[namespace] || got != seats[namespace] {
			t.Fatalf("%s goes to %s, and its namespace from %s to %s", name, placed.Coordinator, seats[namespace], got)
		}
	}
	if got := fmt.Sprint(slices.Sorted(maps.Values(seats))); got != "[a b c]" {
		t.Errorf("three namespaces have the coordinators %s", got)
	}
	if got := m.Known().Coordinator("empty"); got != "" {
		t.Errorf("a namespace with no table has the coordinator %s", got)
	}
}

func TestBalanceFinishesTheMoveOfANamespace(t *testing.T) {
	owners := []string{"a", "b"}
	tables := map[string]Table{"t": {Coordinator: "b", Owners: owners}, "u": {Coordinator: "a", Owners: owners}}
	moved := balance(map[string]Node{"a": {}, "b": {}}, tables)
	if len(moved) != 1 || moved["u"].Coordinator != "b" {
		t.Errorf("it moves %+v", moved)
	}
}

func TestANodesIDIsItsOwnWhileItsLeaseLasts(t *testing.T) {
	ctx, registry := t.Context(), NewMemory()
	start := func(address, token string) *Member {
		return NewMember(registry, Node{ID: "a", Address: address, Token: token}, time.Second)
	}
	first, twin := start("here:1", "1"), start("there:1", "2")
	check(first.Beat(ctx))
	if err := twin.Beat(ctx); !errors.Is(err, errs.ErrExists) {
		t.Fatalf("a second node with the id: %v", err)
	}
	restarted := start("here:1", "3")
	check(restarted.Beat(ctx))
	check(restarted.Drain(ctx, "a", true))
	check(restarted.Beat(ctx))
	check(restarted.Leave(ctx))
	check(restarted.Beat(ctx))
	if node := must(restarted.Read(ctx)).Nodes["a"]; node.Token != "3" || !node.Draining {
		t.Fatalf("after its lease ended, the node came back as %+v", node)
	}
	check(restarted.Leave(ctx))
	check(twin.Beat(ctx))
}

func TestOnlyAStaleTableIsReplaced(t *testing.T) {
	ctx, m := t.Context(), NewMember(NewMemory(), Node{ID: "a", Token: "1"}, time.Second)
	check(m.Beat(ctx))
	for _, step := range [][3]string{{"old", "", "old"}, {"new", "", "old"}, {"new", "old", "new"}, {"old", "", "new"}} {
		if placed := must(m.Place(ctx, "t", step[0], 2, step[1])); placed.UUID != step[2] || !placed.Involves("a") {
			t.Fatalf("%q gave %+v", step, placed)
		}
	}
	check(m.Remove(ctx, "t", "old"))
	if err := m.Update(ctx, "t", "old", func(*Table) {}); err == nil || must(m.Table(ctx, "t")).UUID != "new" {
		t.Fatal("the old table's calls reached the new one")
	}
	check(m.Remove(ctx, "t", "new"))
	if state := must(m.Read(ctx)); len(state.Tables) > 0 {
		t.Fatalf("left: %v", state.Tables)
	}
}
