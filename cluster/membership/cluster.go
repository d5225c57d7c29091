// Package membership says which nodes are alive, and which of them is to own each tablet and
// coordinate each table. It only advises: what keeps two nodes from both acting lies in the
// object store, so the registry can be lost, and filled again from there.
package membership

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

// The registry has one key for each node, under its lease, and one for each table.
const (
	nodeKeys  = "nodes/"
	tableKeys = "tables/"
)

var (
	// Version 2 adds the release. A node that knows only version 1 cannot read the registry, and so moves no work.
	nodeFormat  = checksummed.Format{Kind: "node", Version: 2}
	tableFormat = checksummed.Format{Kind: "placement", Version: 1}
)

// Node is a running server.
type Node struct {
	ID      string `json:"id"`
	Address string `json:"address"`
	// Token is what the node asks of other nodes. It is new with each process.
	Token string `json:"token"`
	// Draining means that the node is to hold nothing.
	Draining bool    `json:"draining,omitempty"`
	Release  Release `json:"release,omitzero"`
}

// Table is where a table's parts are to run, and what every node must know of it.
type Table struct {
	UUID        string   `json:"uuid"`
	Coordinator string   `json:"coordinator"`
	Owners      []string `json:"owners"`
	// Version is that of the newest definition whose change has been acknowledged.
	Version int `json:"version"`
	// Readable is nil until a coordinator has said.
	Readable *Readable `json:"readable,omitempty"`
}

// Readable names the snapshot that reads start from, and its round manifest.
type Readable struct {
	Snapshot ids.SnapshotID `json:"snapshot"`
	Manifest string         `json:"manifest"`
}

// Involves reports whether a node has any part of the table.
func (t Table) Involves(node string) bool {
	return t.Coordinator == node || slices.Contains(t.Owners, node)
}

// State is the whole registry at one moment. It is never changed.
type State struct {
	Nodes  map[string]Node
	Tables map[string]Table

	entries map[string]Entry
	version int64
}

// Coordinator returns that of a namespace, or nothing. While its tables move to another, the first by name counts.
func (s *State) Coordinator(namespace string) string {
	var first string
	for name := range s.Tables {
		if namespaceOf(name) == namespace && (first == "" || name < first) {
			first = name
		}
	}
	return s.Tables[first].Coordinator
}

func namespaceOf(table string) string {
	name, _ := catalog.ParseName(table) // The registry has only names that the engine has accepted.
	return name.Namespace
}

func parseState(entries map[string]Entry, version int64) (*State, error) {
	s := &State{Nodes: map[string]Node{}, Tables: map[string]Table{}, entries: entries, version: version}
	for key, entry := range entries {
		var err error
		if id, isNode := strings.CutPrefix(key, nodeKeys); isNode {
			s.Nodes[id], err = parse[Node](nodeFormat, key, entry)
		} else if name, isTable := strings.CutPrefix(key, tableKeys); isTable {
			s.Tables[name], err = parse[Table](tableFormat, key, entry)
		}
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// parse returns the zero value for an absent key.
func parse[T any](format checksummed.Format, key string, entry Entry) (value T, _ error) {
	if entry.Revision == 0 {
		return value, nil
	}
	err := format.DecodeJSON("the etcd key "+key, entry.Value, &value)
	return value, err
}

// update lets change alter a key's value, which is the zero value if it is absent, until that is
// stored with no other change between. A value that is left zero deletes the key.
func update[T any](ctx context.Context, r Registry, format checksummed.Format, key string, change func(*T) error) (T, error) {
	const mostTries = 20
	var zero T
	absent, _ := format.EncodeJSON(zero) // Neither type can fail.
	for range mostTries {
		entry, err := r.Get(ctx, key)
		if err != nil {
			return zero, err
		}
		value, err := parse[T](format, key, entry)
		if err == nil {
			err = change(&value)
		}
		if err != nil {
			return zero, err
		}
		was := entry.Value
		entry.Value, _ = format.EncodeJSON(value)
		if bytes.Equal(entry.Value, absent) {
			entry.Value = nil
		}
		if bytes.Equal(was, entry.Value) {
			return value, nil
		} else if swapped, err := r.Swap(ctx, key, entry); swapped || err != nil {
			return value, err
		}
	}
	return zero, errs.Newf(errs.ErrRetry, "the etcd key %s keeps changing", key)
}
