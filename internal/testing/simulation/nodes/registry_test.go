package nodes

import (
	"testing"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
)

func addColumn(name string) request {
	field := schema.Field{Name: name, Type: schema.Type{Kind: schema.Long}}
	return func(t *engine.Table) error {
		return t.Redefine(ctx, catalog.AddColumns(catalog.NewColumn{Field: field}))
	}
}

func TestR16TheRegistryIsRebuiltFromTheStore(t *testing.T) {
	for _, loss := range []string{"emptied", "restored from an old copy"} {
		onEachFormat(t, loss, 3, func(s *transcript) {
			s.ok(converge(s.a, s.b))
			s.ok(s.b.do(add(anonymous, 1, 0, 1, 2, 3)))
			s.ok(s.b.forward(tier))
			replacement := membership.NewMemory()
			if loss != "emptied" {
				replacement = s.copyRegistry()
			}
			// 1. Tablets move, the table is altered, and the snapshot that was readable is collected.
			s.evict("A")
			s.ok(converge(s.b, s.c))
			s.ok(s.c.forward(addColumn("more")))
			s.ok(s.c.do(add(anonymous, 2, 0, 1)))
			s.eraseHistory(s.node(must(s.c.member.Table(ctx, tableName)).Coordinator))
			s.ok(s.c.do(add(anonymous, 3, 1, 2)))
			const want = "0=1,2 1=1,2,3 2=1,3 3=1"
			// 2. The registry forgets all that. Until the nodes have noticed, a read is right or refused.
			s.registry.Store(replacement)
			for _, n := range s.alive() {
				var found rows
				if err := n.do(reader(lookUp).into(&found)); err != nil {
					s.refused("a lookup", err)
				} else if found.String() != want {
					s.Fatalf("node %s finds %q, want %q", n.id, found, want)
				}
			}
			// 3. They register again, and a coordinator tells the registry what the store has.
			s.ok(converge(s.a, s.b, s.c))
			s.expect(s.a, want)
			if got := len(must(s.a.Table(ctx, tableName)).Definition().Schema().Fields); got != len(columns)+1 {
				s.Fatalf("node A knows of %d columns", got)
			}
		})
	}
}

func TestR16ACoordinatorCorrectsARegistryThatIsOnlyRoundsBehind(t *testing.T) {
	onEachFormat(t, "an old copy", 1, func(s *transcript) {
		s.withBacklog()
		old := s.copyRegistry()
		s.eraseHistory(s.a)
		// The definition and the coordinator are the same, so no new term begins.
		s.registry.Store(old)
		s.ok(converge(s.a))
		s.place(s.a, s.b)
		s.expect(s.b, backlog)
	})
}

func TestR16AnOwnerWhoseRegistryIsARoundBehindReportsNoDamageToAGC(t *testing.T) {
	onEachFormat(t, "a gc", 1, func(s *transcript) {
		s.place(s.a, s.c)
		s.withBacklog()
		// 1. A gc begins. A round then replaces the readable snapshot, and C's registry does not hear of it.
		finish := s.stall(s.a, collect, calls("C", "advance", ""), answersLate)
		s.c.freezeView()
		s.refused("the round", s.a.do(tier))
		// 2. The gc removes the old snapshot, and has C build its KV anew.
		s.refused("the gc", finish())
		s.heal()
		s.collectGarbage(s.a)
		s.expect(s.a, backlog)
	})
}

func TestR16TheRegistryDoesNotGrowWithRounds(t *testing.T) {
	s := newTranscript(t, "iceberg", 3)
	s.ok(converge(s.a, s.b, s.c))
	afterRounds := func(rounds int) (keys, bytes int) {
		for number := range rounds {
			s.ok(s.b.do(add(anonymous, number, everyKey...)))
			s.ok(s.c.forward(tier))
		}
		for key, entry := range s.registryKeys() {
			keys, bytes = keys+1, bytes+len(key)+len(entry.Value)
		}
		return keys, bytes
	}
	const oneForEachNodeAndTable, digits = 4, 8
	_, before := afterRounds(1)
	if keys, bytes := afterRounds(12); keys != oneForEachNodeAndTable || bytes > before+digits {
		t.Fatalf("the registry has %d keys and %d bytes, and had %d bytes", keys, bytes, before)
	}
}
