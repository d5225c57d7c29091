package runs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/cache"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/testing/fuzzing"
	"github.com/tarn-db/tarn/internal/testing/simdisk"
)

const dir = "/state/tree"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// modelled is a tree, and a map that it must agree with.
type modelled struct {
	*testing.T
	tree *Tree
	want map[string]string
}

func open(t *testing.T, fsys vfs.FS, want map[string]string) *modelled {
	return &modelled{t, must(Open(Config{FS: fsys, Cache: NewCache(20 << 10), BlockCache: cache.New(50 << 10), MemoryBytes: 1 << 30}, dir)), want}
}

func runOf(pairs map[string]string) *Run {
	var b Builder
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		b.Add([]byte(key), []byte(pairs[key]))
	}
	return b.Run()
}

func (m *modelled) commit(pairs map[string]string) {
	m.tree.Commit(Change{Runs: []*Run{runOf(pairs)}})
	maps.Copy(m.want, pairs)
	maps.DeleteFunc(m.want, func(_, value string) bool { return value == "" })
}

func readPrefix(v View, prefix string) (map[string]string, error) {
	got, c, last := map[string]string{}, v.Prefix([]byte(prefix)), ""
	for c.Next() {
		if string(c.Key) <= last {
			return nil, fmt.Errorf("%q follows %q", c.Key, last)
		}
		last = string(c.Key)
		got[last] = string(c.Value)
	}
	return got, c.Err()
}

func (m *modelled) check(v View, want map[string]string, asked []string) {
	m.Helper()
	defer v.Release()
	asked = slices.Compact(slices.Sorted(slices.Values(asked)))
	keys, found := make([][]byte, len(asked)), make([]string, len(asked))
	for i, key := range asked {
		keys[i] = []byte(key)
	}
	must(0, v.Find(keys, func(i int, value []byte) error {
		found[i] += string(value)
		return nil
	}))
	for i, key := range asked {
		if found[i] != want[key] || i%16 == 0 && string(must(v.Get(keys[i]))) != want[key] {
			m.Fatalf("key %.40q has %.40q, want %.40q", key, found[i], want[key])
		}
	}
	prefix := append(asked, "")[len(asked)/2]
	prefix = prefix[:max(len(prefix)-len(asked)%4*len(asked)%9, 0)]
	want = maps.Clone(want)
	maps.DeleteFunc(want, func(key, _ string) bool { return !strings.HasPrefix(key, prefix) })
	if got := must(readPrefix(v, prefix)); !maps.Equal(got, want) {
		m.Fatalf("under %.40q there are %d pairs, want %d, or they differ", prefix, len(got), len(want))
	}
}

func number(n int) string { return string(binary.BigEndian.AppendUint64(nil, uint64(n))) }

func TestTreeAgreesWithAMap(t *testing.T) {
	spellings := []func(int) string{
		number,
		func(n int) string { return fmt.Sprint(n) },
		func(n int) string { return strings.Repeat("shared prefix ", 12) + fmt.Sprint(n) },
	}
	for seed := range 3 {
		random, spell, fsys := rand.New(rand.NewPCG(uint64(seed), 0)), spellings[seed%3], vfs.NewMem()
		m := open(t, fsys, map[string]string{})
		someKeys := func(most int) (keys []string) {
			first, width := random.IntN(20000), 1+random.IntN(20000)
			for range 1 + random.IntN(most) {
				keys = append(keys, spell(first+random.IntN(width)))
			}
			return keys
		}
		for step := range 50 {
			held, then := m.tree.View(), maps.Clone(m.want)
			switch op := random.IntN(40); {
			case op == 0:
				m.tree.Commit(Change{Clear: true})
				clear(m.want)
			case op < 3:
				m.tree.Close()
				held.Release()
				m = open(t, fsys, m.want)
				held = m.tree.View()
			case op < 10:
				must(0, m.tree.Flush())
			default:
				pairs := map[string]string{spell(step): strings.Repeat("large", random.IntN(2000))}
				for _, key := range someKeys([]int{2, 50, 4000}[op%3]) {
					pairs[key] = []string{"", "x", fmt.Sprint("step ", step)}[random.IntN(3)]
				}
				m.commit(pairs)
			}
			m.check(held, then, someKeys(3))
			m.check(m.tree.View(), m.want, someKeys(3000))
		}
		m.tree.Close()
	}
}

func files(fsys vfs.FS) []string {
	return slices.DeleteFunc(slices.Sorted(slices.Values(must(fsys.List(dir)))), func(name string) bool { return name == ListName })
}

func TestAMergeKeepsFilesThatOverlapNoOther(t *testing.T) {
	fsys := vfs.NewMem()
	m := open(t, fsys, map[string]string{})
	add := func(first, step int) {
		pairs := map[string]string{}
		for n := range 1100 {
			pairs[number(first+n*step)] = strings.Repeat("v", 4000)
		}
		m.commit(pairs)
		must(0, m.tree.Flush())
	}
	add(10000, 1)
	add(0, 20) // Its keys lie on both sides of the first file's, but are none of them.
	add(30000, 1)
	add(40000, 1)
	if got := fmt.Sprint(files(fsys), len(m.tree.stored.levels)); got != "[000002.run 000003.run 000004.run] 1" {
		t.Errorf("the files and levels are %s", got)
	}
	m.check(m.tree.View(), m.want, []string{number(0), number(10001), number(29999), number(31000), number(41099)})
}

func TestDeletesLeaveNoFile(t *testing.T) {
	fsys := vfs.NewMem()
	m := open(t, fsys, map[string]string{})
	for _, value := range []string{"v", ""} {
		m.commit(map[string]string{"a": value, "b": value})
		must(0, m.tree.Flush())
	}
	if left := files(fsys); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

func TestFaultAtEachStepOfAFlush(t *testing.T) {
	for _, fault := range []simdisk.Fault{simdisk.Fail, simdisk.LoseReply} {
		for failing := int64(1); ; failing++ {
			d := simdisk.New(time.Now)
			m := open(t, d, map[string]string{})
			m.commit(map[string]string{"a": "old", "b": "old"})
			must(0, m.tree.Flush())
			old := maps.Clone(m.want)
			m.commit(map[string]string{"a": "new", "b": "", "c": "new"})
			var steps atomic.Int64
			d.Watch(func(simdisk.Op) simdisk.Fault {
				if steps.Add(1) == failing {
					return fault
				}
				return simdisk.None
			})
			failed := m.tree.Flush() != nil
			d.Watch(func(simdisk.Op) simdisk.Fault { return simdisk.None })
			for seed := range uint64(8) {
				got := must(readPrefix(open(t, d.After(simdisk.TornPowerLoss, seed), nil).tree.View(), ""))
				if !maps.Equal(got, m.want) && (!failed || !maps.Equal(got, old)) {
					t.Fatalf("after fault %d and a crash the tree has %v", failing, got)
				}
			}
			must(0, m.tree.Flush())
			if left := files(d); failed && len(left) != 1 {
				t.Fatalf("after fault %d and another flush there are the files %v", failing, left)
			}
			if m.check(open(t, d.After(simdisk.PowerLoss, 0), nil).tree.View(), m.want, nil); steps.Load() < failing {
				break
			}
		}
	}
}

func TestFullDiskRefusesCommitsOnlyOnceMemoryIsFull(t *testing.T) {
	d := simdisk.New(time.Now)
	m := open(t, d, map[string]string{})
	m.tree.MemoryBytes = 1000
	d.SetRoom(0)
	n := 0
	for ; m.tree.Ready() == nil; n++ {
		m.commit(map[string]string{number(n): strings.Repeat("v", 100)})
	}
	if err := m.tree.Ready(); n < 10 || n > 20 || !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("after %d commits: %v", n, err)
	}
	m.check(m.tree.View(), m.want, nil)
	d.SetRoom(-1)
	must(0, m.tree.Ready())
	m.tree.Close()
	m.check(open(t, d.After(simdisk.PowerLoss, 0), nil).tree.View(), m.want, nil)
}

func sampleRun() *Run {
	pairs := map[string]string{}
	for n := range 150 {
		pairs[number(n)] = strings.Repeat("v", n%30)
	}
	return runOf(pairs)
}

func TestEveryFlippedByteIsNoticed(t *testing.T) {
	fsys, whole := vfs.NewMem(), sampleRun().data
	for at := range whole {
		damaged := bytes.Clone(whole)
		damaged[at] ^= 1 << (at % 8)
		must(0, disk.WriteFile(fsys, "/run", damaged))
		if err := ReadFile(fsys, "/run", func(_, _ []byte) error { return nil }); !errors.Is(err, errs.ErrCorrupt) {
			t.Fatalf("with byte %d flipped: %v", at, err)
		}
	}
}

// FuzzRun reads a run as one in memory is read, with no checksum to stop the damage early.
func FuzzRun(f *testing.F) {
	fuzzing.Target{Samples: [][]byte{sampleRun().data}, Mutations: 3000, Class: errs.ErrCorrupt, Parse: func(_ *testing.T, data []byte) error {
		r := &Run{data: data, size: int64(len(data))}
		if err := r.load(); err != nil {
			return err
		}
		v := View{tree: &Tree{}, memory: []level{{r}}, stored: &version{}}
		c := v.Prefix([]byte(number(20))[:7])
		for c.Next() {
			continue
		}
		keys := [][]byte{[]byte(number(1)), []byte(number(100)), []byte(number(149))}
		_, err := v.Get(keys[1])
		return errors.Join(err, c.Err(), v.Find(keys, func(int, []byte) error { return nil }))
	}}.Run(f)
}

// Only a real file can be mapped.
func TestManyKeysAreFoundInARealFile(t *testing.T) {
	folder := t.TempDir()
	m := &modelled{t, must(Open(Config{FS: vfs.Default, MemoryBytes: 1 << 30}, folder)), map[string]string{}}
	defer m.tree.Close()
	pairs, asked := map[string]string{}, []string{}
	for n := range 30_000 {
		pairs[number(2*n)], asked = fmt.Sprint(n), append(asked, number(3*n))
	}
	m.commit(pairs)
	must(0, m.tree.Flush())
	m.check(m.tree.View(), m.want, asked)

	must(0, os.Truncate(filepath.Join(folder, "000001.run"), 8192))
	v, keys := m.tree.View(), make([][]byte, len(asked))
	defer v.Release()
	for i, key := range asked {
		keys[i] = []byte(key)
	}
	if err := v.Find(keys, func(int, []byte) error { return nil }); !errors.Is(err, errs.ErrCorrupt) {
		t.Errorf("in a file that was cut short: %v", err)
	}
}

func TestFailedFlushesLeaveNoFiles(t *testing.T) {
	d := simdisk.New(time.Now)
	m := open(t, d, map[string]string{})
	m.commit(map[string]string{"a": "v"})
	d.Watch(func(op simdisk.Op) simdisk.Fault {
		if strings.HasSuffix(op.Path, ListName+".new") {
			return simdisk.Fail
		}
		return simdisk.None
	})
	for range 3 {
		if err := m.tree.Flush(); err == nil || len(files(d)) > 0 {
			t.Fatalf("the flush ends with %v, and leaves %v", err, files(d))
		}
	}
}

func TestShrinkingFlushesLeaveFewLevels(t *testing.T) {
	m := open(t, vfs.NewMem(), map[string]string{})
	for size := 100; size > 0; size-- {
		pairs := map[string]string{}
		for n := range size {
			pairs[number(n*101+size)] = "v"
		}
		m.commit(pairs)
		if must(0, m.tree.Flush()); len(m.tree.stored.levels) > 20 {
			t.Fatalf("there are %d levels", len(m.tree.stored.levels))
		}
	}
}
