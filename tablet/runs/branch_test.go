package runs

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/base/cache"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

// contents is a tree's pairs, and its one note.
type contents struct {
	pairs map[string]string
	note  string
}

func (c contents) after(change Change, pairs map[string]string) contents {
	next := contents{map[string]string{}, string(change.Notes["n"])}
	if !change.Clear {
		maps.Copy(next.pairs, c.pairs)
	}
	maps.Copy(next.pairs, pairs)
	maps.DeleteFunc(next.pairs, func(_, value string) bool { return value == "" })
	return next
}

func (c contents) check(t *testing.T, what string, v View, note []byte) {
	t.Helper()
	defer v.Release()
	if got := must(readPrefix(v, "")); !maps.Equal(got, c.pairs) || string(note) != c.note {
		t.Fatalf("%s has %d pairs and note %q. Want %d and %q, or the pairs differ", what, len(got), note, len(c.pairs), c.note)
	}
}

func openSmall(disk *simdisk.Disk) *Tree {
	return must(Open(Config{FS: disk, Cache: NewCache(20 << 10), BlockCache: cache.New(50 << 10), MemoryBytes: 3 << 10}, dir))
}

// wantNoStrayFile compares the folder with the tree's list.
func wantNoStrayFile(t *testing.T, tree *Tree) {
	t.Helper()
	var listed []string
	for _, r := range slices.Concat(must(tree.readList()).Levels...) {
		listed = append(listed, r.Name)
	}
	found := slices.DeleteFunc(files(tree.FS), func(name string) bool { return !strings.HasSuffix(name, runSuffix) })
	if slices.Sort(listed); !slices.Equal(found, listed) || len(tree.files) != len(listed) {
		t.Fatalf("the folder has %v, the list %v, and %d files are open", found, listed, len(tree.files))
	}
}

func TestR17BranchesAgreeWithTheModel(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { runBranches(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

func runBranches(t *testing.T, random *rand.Rand) {
	disk := simdisk.New(time.Now)
	tree := openSmall(disk)
	defer tree.Close()
	var failsIn atomic.Int64
	disk.Watch(func(op simdisk.Op) simdisk.Fault {
		if n := failsIn.Load(); !op.Changes || n <= 0 || failsIn.Add(-1) > 0 {
			return simdisk.None
		}
		return []simdisk.Fault{simdisk.Fail, simdisk.LoseReply}[len(op.Path)%2]
	})
	serial, spills := 0, 0
	newChange := func(to contents) (Change, contents) {
		serial++
		pairs := map[string]string{}
		for range 1 + random.IntN(150) {
			pairs[number(random.IntN(600))] = []string{"", fmt.Sprint("value ", serial)}[min(random.IntN(4), 1)]
		}
		change := Change{Clear: random.IntN(25) == 0, Runs: []*Run{runOf(pairs)}, Notes: map[string][]byte{"n": fmt.Append(nil, serial)}}
		return change, to.after(change, pairs)
	}
	// A crash may leave any contents that the tree has had, and no others.
	var want contents
	had := map[string]contents{"": want}
	crash := func() {
		after := openSmall(disk.After(simdisk.Crash(random.IntN(3)), random.Uint64()))
		defer after.Close()
		had[string(after.Note("n"))].check(t, "the tree after a crash", after.View(), after.Note("n"))
	}
	for range 25 {
		failsIn.Store(int64(random.IntN(60) - 30))
		change, next := newChange(want)
		tree.Commit(change)
		want, had[next.note] = next, next

		b, staged, held := tree.Branch(), want, tree.View()
		for range random.IntN(8) {
			_ = b.Ready() // A spill that fails must lose nothing.
			change, staged = newChange(staged)
			b.Commit(change)
			if random.IntN(6) == 0 {
				_ = tree.Flush()
			}
			staged.check(t, "the branch", b.View(), b.Note("n"))
			want.check(t, "the tree", tree.View(), tree.Note("n"))
		}
		crash()
		before := want
		if b.Settle() == nil && random.IntN(3) > 0 {
			if b.stored != nil {
				spills++
			}
			b.Merge()
			want, had[staged.note] = staged, staged
		} else {
			b.Discard()
		}
		before.check(t, "a view from before the branch", held, []byte(before.note))
		want.check(t, "the tree", tree.View(), tree.Note("n"))
		crash()
	}
	failsIn.Store(0)
	tree.background.Wait()
	change, want := newChange(want)
	tree.Commit(change)
	tree.background.Wait()
	must(0, tree.Flush())
	wantNoStrayFile(t, tree)
	had = map[string]contents{want.note: want}
	crash()
	if spills == 0 {
		t.Error("no branch that had spilled was merged")
	}
}

func TestADiscardedBranchLeavesNoFile(t *testing.T) {
	tree := openSmall(simdisk.New(time.Now))
	defer tree.Close()
	tree.Commit(Change{Runs: []*Run{runOf(map[string]string{"kept": "x"})}})
	b := tree.Branch()
	for n := range 40 {
		must(0, b.Ready())
		b.Commit(Change{Runs: []*Run{runOf(map[string]string{number(n): strings.Repeat("v", 2000)})}})
		if _, size := totals(slices.Concat(b.active, b.frozen)...); size > 4*tree.MemoryBytes {
			t.Fatalf("the branch has %d bytes in memory", size)
		}
	}
	b.Discard()
	wantNoStrayFile(t, tree)
	contents{pairs: map[string]string{"kept": "x"}}.check(t, "the tree", tree.View(), nil)
}
