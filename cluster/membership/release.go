package membership

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// Release is what a node runs. The zero value is a release from before nodes said so.
type Release struct {
	// Version is empty in a build that does not record one.
	Version string `json:"version"`
	// Protocol is a checksum of the messages that nodes send one another.
	Protocol string `json:"protocol"`
}

func (r Release) String() string {
	if r == (Release{}) {
		return "an older release"
	}
	return fmt.Sprintf("release %.80s (protocol %.16s)", cmp.Or(r.Version, "(devel)"), r.Protocol)
}

// Release returns what this node runs.
func (m *Member) Release() Release { return m.release }

// CheckRelease refuses a node of another release, by name.
func (m *Member) CheckRelease(node string, other Release) error {
	own := m.release
	if other.Protocol == own.Protocol && (other.Version == own.Version || other.Version == "" || own.Version == "") {
		return nil
	}
	return fmt.Errorf("node %.80s runs %s, and node %s runs %s. Stop every node, and then start them all on one release", cmp.Or(node, "?"), other, m.id, own)
}

// peersIn returns the nodes that may be given work. A release from before Join registers unasked.
func (m *Member) peersIn(state *State) map[string]Node {
	nodes := maps.Clone(state.Nodes)
	maps.DeleteFunc(nodes, func(id string, node Node) bool { return m.CheckRelease(id, node.Release) != nil })
	return nodes
}

// Join is a node's first Beat. It fails with ErrExists while a node of another release is alive.
func (m *Member) Join(ctx context.Context) error {
	state, err := m.Read(ctx)
	if err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(state.Nodes)) {
		if err := m.CheckRelease(id, state.Nodes[id].Release); err != nil && id != m.id {
			return errs.Newf(errs.ErrExists, "%w", err)
		}
	}
	return m.Beat(ctx)
}
