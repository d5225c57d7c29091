package membership

import (
	"cmp"
	"maps"
	"slices"
)

// balance returns the tables whose parts are to move. Afterwards no node has two tablets more than
// another, of any one table or in all, and a namespace's tables have one coordinator, which owns one of their tablets.
// Since a move costs a rebuild, nothing else moves. Every node works out the same from the same state.
func balance(nodes map[string]Node, tables map[string]Table) map[string]Table {
	b := balancer{tablets: map[string]int{}, tables: map[string]*Table{}, names: slices.Sorted(maps.Keys(tables))}
	b.willing = slices.DeleteFunc(slices.Sorted(maps.Keys(nodes)), func(id string) bool { return nodes[id].Draining })
	if len(b.willing) == 0 {
		b.willing = slices.Sorted(maps.Keys(nodes))
	}
	if len(b.willing) == 0 {
		return nil
	}
	for name, t := range tables {
		t.Owners = slices.Clone(t.Owners)
		b.tables[name] = &t
		for _, owner := range t.Owners {
			b.tablets[owner]++
		}
	}
	for _, name := range b.names {
		b.spread(b.tables[name])
	}
	for b.level() {
	}
	b.seat()
	moved := map[string]Table{}
	for name, t := range b.tables {
		if t.Coordinator != tables[name].Coordinator || !slices.Equal(t.Owners, tables[name].Owners) {
			moved[name] = *t
		}
	}
	return moved
}

type balancer struct {
	willing, names []string
	tables         map[string]*Table
	// tablets counts each node's.
	tablets map[string]int
}

func shares(t *Table) map[string]int {
	counts := map[string]int{}
	for _, owner := range t.Owners {
		counts[owner]++
	}
	return counts
}

func (b *balancer) move(t *Table, from, to string) {
	t.Owners[slices.Index(t.Owners, from)] = to
	b.tablets[from]--
	b.tablets[to]++
}

// spread evens out one table.
func (b *balancer) spread(t *Table) {
	for share := shares(t); ; {
		busier := func(x, y string) int {
			return cmp.Or(cmp.Compare(share[x], share[y]), cmp.Compare(b.tablets[x], b.tablets[y]))
		}
		from, to := slices.MaxFunc(b.willing, busier), slices.MinFunc(b.willing, busier)
		if orphan := slices.IndexFunc(t.Owners, func(id string) bool { return !slices.Contains(b.willing, id) }); orphan >= 0 {
			from = t.Owners[orphan]
		} else if share[from]-share[to] < 2 {
			return
		}
		b.move(t, from, to)
		share[from]--
		share[to]++
	}
}

// level moves one tablet from the busiest node to the idlest, keeping its table even. It reports whether it did.
func (b *balancer) level() bool {
	busier := func(x, y string) int { return cmp.Compare(b.tablets[x], b.tablets[y]) }
	from, to := slices.MaxFunc(b.willing, busier), slices.MinFunc(b.willing, busier)
	if b.tablets[from]-b.tablets[to] < 2 {
		return false
	}
	for _, name := range b.names {
		if share := shares(b.tables[name]); share[from] > share[to] {
			b.move(b.tables[name], from, to)
			return true
		}
	}
	return false
}

// seat gives each namespace its coordinator. It stays unless another owner coordinates two namespaces fewer.
func (b *balancer) seat() {
	var namespaces []string
	seated, owners, coordinated := map[string]string{}, map[string][]string{}, map[string]int{}
	for _, name := range b.names {
		namespace, t := namespaceOf(name), b.tables[name]
		if owners[namespace] == nil {
			namespaces = append(namespaces, namespace)
		}
		seated[namespace], owners[namespace] = cmp.Or(seated[namespace], t.Coordinator), append(owners[namespace], t.Owners...)
	}
	for _, node := range seated {
		coordinated[node]++
	}
	for changed := true; changed; {
		changed = false
		for _, namespace := range namespaces {
			node := seated[namespace]
			idlest := slices.MinFunc(owners[namespace], func(x, y string) int { return cmp.Compare(coordinated[x], coordinated[y]) })
			if !slices.Contains(owners[namespace], node) || coordinated[node]-coordinated[idlest] >= 2 {
				coordinated[node]--
				coordinated[idlest]++
				seated[namespace], changed = idlest, true
			}
		}
	}
	for name, t := range b.tables {
		t.Coordinator = seated[namespaceOf(name)]
	}
}
