package nodes

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// secret is a number that nothing but a row holds.
const secret = 918273645546372819

// holders returns the files that have the secret, as it is or in the base64 of a commit record.
func holders(name string, s store.Store) (files []string) {
	text := []byte(strconv.Itoa(secret))
	spellings := [][]byte{text}
	for skip := range 3 {
		spellings = append(spellings, base64.StdEncoding.AppendEncode(nil, text[skip:skip+15]))
	}
	for key := range objectsIn(s) {
		data := must(s.Get(ctx, key))
		if slices.ContainsFunc(spellings, func(spelling []byte) bool { return bytes.Contains(data, spelling) }) {
			files = append(files, name+": "+key)
		}
	}
	return files
}

// holdersOfSecret searches the changelogs' store, and the nodes' copies of it.
func (s *transcript) holdersOfSecret() []string {
	settle()
	files := holders(theChangelog, s.changelog)
	for _, n := range s.alive() {
		files = append(files, holders(n.id, store.NewFolder(n.Shared.FS, n.Shared.Dir, s.env))...)
	}
	return files
}

func TestR17ADropOrAnErasingGCLeavesNoRowInTheCommitLog(t *testing.T) {
	for what, erase := range map[string]func(*transcript, *node){
		"a drop": func(s *transcript, n *node) {
			s.ok(n.Drop(ctx, tableName))
			for _, other := range s.alive() {
				_, _ = other.Table(ctx, tableName) // It finds the table gone.
			}
		},
		"a gc": func(s *transcript, n *node) {
			// The delete's own record has the row that it retracts.
			s.ok(n.do(load(keyBatch([]int{0}), api.LoadRequest{LoadOptions: api.LoadOptions{Delete: true, NoTier: true}})))
			s.eraseHistory(n)
		},
	} {
		for _, moves := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, after the coordinator has moved %t", what, moves), func(t *testing.T) {
				s, coordinator := twoTables(t), "A"
				move := &transfer{id: "move", legs: []leg{{account{tableName, 0}, secret}, {account{otherTable, 0}, 5}}}
				s.ok(s.a.do(move.by(s.a)))
				if files := holders(theChangelog, s.changelog); len(files) != 1 || !strings.Contains(files[0], commitLogDir) {
					s.Fatalf("the row is not in the commit log alone, but in %q", files)
				}
				if moves {
					coordinator = "C"
					s.placeBoth(s.c, s.b, s.c)
					must(s.a.member.Read(ctx))
					s.ok(s.a.Reconcile(ctx, tableName))
					s.ok(s.c.do(takeLead))
				}
				erase(s, s.node(coordinator))
				if files := s.holdersOfSecret(); len(files) > 0 {
					s.Fatalf("the row is still in %q", files)
				}
				// The other table keeps its share of the transaction, and the id is still known.
				s.c.crash()
				s.placeBoth(s.a, s.a, s.a)
				s.wantOutcome(s.a, move.id, true)
				s.expectIn(otherTable, s.a, "0=5")
			})
		}
	}
}
