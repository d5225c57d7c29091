package parquetio

import (
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go/format"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake/parquetio/chunk"
)

// maxTreeDepth is above the depth of any table, and keeps levels below 128.
const maxTreeDepth = 100

// node is an element of a file's schema.
type node struct {
	*format.SchemaElement
	path     []string
	children []*node
	byID     map[int]*node
	// leaf is the place in a row group of the node's chunk, or of the first below it.
	leaf int
	// def is the lowest definition level at which the node is there, and not null.
	def uint8
	// The node's Arrow array has a slot for each entry whose definition level is
	// at least slotDef and whose repetition level is at most rep.
	slotDef, rep uint8
}

// tree is a file's schema.
type tree struct {
	root   *node
	leaves []*node
}

func parseTree(elements []format.SchemaElement) (tree, error) {
	if len(elements) == 0 {
		return tree{}, errs.Corruptf("the Parquet schema is empty")
	}
	t := tree{root: &node{SchemaElement: &elements[0]}}
	if rest, ok := t.parseChildren(t.root, elements[1:]); !ok || len(rest) > 0 {
		return tree{}, errs.Corruptf("the Parquet schema is malformed")
	}
	return t, nil
}

func (t *tree) parseChildren(parent *node, elements []format.SchemaElement) (rest []format.SchemaElement, ok bool) {
	parent.byID = map[int]*node{}
	for range parent.NumChildren.V {
		if len(elements) == 0 || len(parent.path) == maxTreeDepth {
			return nil, false
		}
		n := &node{SchemaElement: &elements[0], leaf: len(t.leaves), def: parent.def, slotDef: parent.slotDef, rep: parent.rep}
		n.path = append(slices.Clip(parent.path), n.Name)
		if n.RepetitionType.V != format.Required {
			n.def++
		}
		if n.repeated() {
			n.slotDef, n.rep = n.def, n.rep+1
		}
		parent.children = append(parent.children, n)
		if n.FieldID != 0 {
			parent.byID[int(n.FieldID)] = n
		}
		elements = elements[1:]
		if n.NumChildren.V > 0 {
			n.Type.Reset()
			elements, ok = t.parseChildren(n, elements)
		} else {
			t.leaves = append(t.leaves, n)
			ok = n.Type.Valid && n.Type.V >= format.Boolean && n.Type.V <= format.FixedLenByteArray &&
				(n.Type.V != format.FixedLenByteArray || n.TypeLength.V > 0)
		}
		if !ok {
			return nil, false
		}
	}
	return elements, true
}

// giveIDs matches the members of structs by name, at any depth.
func (n *node) giveIDs(t schema.Type) {
	for i, f := range t.Fields {
		if t.Kind != schema.Struct {
			if n.fits(t) {
				n.part(t, i).giveIDs(f.Type)
			}
		} else if at := slices.IndexFunc(n.children, func(child *node) bool { return child.Name == f.Name }); at >= 0 {
			n.byID[f.ID] = n.children[at]
			n.children[at].giveIDs(f.Type)
		}
	}
}

func (n *node) name() string   { return strings.Join(n.path, ".") }
func (n *node) repeated() bool { return n.RepetitionType.V == format.Repeated }
func (n *node) optional() bool { return n.RepetitionType.V == format.Optional }

// column describes a leaf whose values have type t in memory.
func (n *node) column(t schema.Type) chunk.Column {
	c := chunk.Column{Physical: n.Type.V, MaxDef: n.def, MaxRep: n.rep, Type: t}
	if c.Physical == format.FixedLenByteArray {
		c.Length = int(n.TypeLength.V)
	}
	return c
}

// fits reports whether the node can be read as t, leaving its parts aside.
func (n *node) fits(t schema.Type) bool {
	switch {
	case n.repeated():
		return false
	case !t.Nested():
		return holds(n.SchemaElement, t)
	case t.Kind == schema.Struct:
		return len(n.children) > 0 && !n.children[0].repeated()
	default:
		return len(n.children) == 1 && n.children[0].repeated() && len(n.children[0].children) == len(t.Fields)
	}
}

// part returns the node of part i of a nested type that fits, or nil if the file
// lacks it. The parts of lists and maps cannot change, so they go by place.
func (n *node) part(t schema.Type, i int) *node {
	if t.Kind == schema.Struct {
		return n.byID[t.Fields[i].ID]
	}
	return n.children[0].children[i]
}
