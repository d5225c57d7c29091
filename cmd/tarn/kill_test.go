package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/base/stream"
)

var (
	kills    = flag.Int("kills", 5, "how many times TestKilledServer kills the server")
	killSeed = flag.Uint64("kill-seed", 1, "the seed of its writes, and of the moments of its kills")
)

// Each table has several writers, and each writer keys of its own.
const (
	sumTable, lastTable = "sums", "latest"
	writersPerTable     = 2
	keysPerWriter       = 400
)

// pairs is rows of (id, n).
type pairs map[int64]int64

func (p pairs) batch(columns int) arrow.RecordBatch {
	fields := []arrow.Field{{Name: "id", Type: arrow.PrimitiveTypes.Int64}, {Name: "n", Type: arrow.PrimitiveTypes.Int64}}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(fields[:columns], nil))
	for _, id := range slices.Sorted(maps.Keys(p)) {
		for i, value := range []int64{id, p[id]}[:columns] {
			builder.Field(i).(*array.Int64Builder).Append(value)
		}
	}
	return builder.NewRecordBatch()
}

var errDoubled = errors.New("a row is doubled")

func (p pairs) add(batch arrow.RecordBatch) error {
	for i, id := range batch.Column(0).(*array.Int64).Int64Values() {
		if _, seen := p[id]; seen {
			return fmt.Errorf("%w: that of id %d", errDoubled, id)
		}
		p[id] = batch.Column(1).(*array.Int64).Value(i)
	}
	return nil
}

func scanPairs(ctx context.Context, table *tarn.Table, query tarn.Query) (pairs, error) {
	found := pairs{}
	rows, err := table.Scan(ctx, query)
	if err != nil {
		return nil, err
	}
	return found, stream.Each(rows, found.add)
}

// killedWriter remembers what it was told. No value is 0, so 0 stands for no row.
type killedWriter struct {
	table        string
	firstID      int64
	random       *rand.Rand
	sequence     uint64
	acknowledged pairs
	// unanswered is the batch in flight, or nil.
	unanswered pairs
	deletes    bool
}

// after returns what a key will hold once the batch in flight is applied.
func (w *killedWriter) after(id int64) int64 {
	switch n, sent := w.unanswered[id]; {
	case !sent:
		return w.acknowledged[id]
	case w.deletes:
		return 0
	case w.table == sumTable:
		return w.acknowledged[id] + n
	default:
		return n
	}
}

// write sends the unanswered batch again, or else a new one.
func (w *killedWriter) write(ctx context.Context, table *tarn.Table) (err error) {
	if w.unanswered == nil {
		w.sequence, w.unanswered, w.deletes = w.sequence+1, pairs{}, w.random.IntN(10) == 0
		for range 1 + w.random.IntN(40) {
			w.unanswered[w.firstID+w.random.Int64N(keysPerWriter)] = 1 + w.random.Int64N(1000)
		}
	}
	if identity := tarn.WithSequence(fmt.Sprint("writer-", w.firstID), w.sequence); w.deletes {
		_, err = table.Delete(ctx, w.unanswered.batch(1), identity)
	} else {
		_, err = table.Upsert(ctx, w.unanswered.batch(2), identity)
	}
	if err != nil {
		return err
	}
	for id := range w.unanswered {
		w.acknowledged[id] = w.after(id)
	}
	w.unanswered = nil
	return nil
}

// siege is a server that is killed again and again, and its clients.
type siege struct {
	*testing.T
	dir, log string
	server   *exec.Cmd
	address  string
	db       *tarn.DB
	tables   map[string]*tarn.Table
	writers  []*killedWriter
}

func (s *siege) check(err error) {
	s.Helper()
	if err != nil {
		log, _ := os.ReadFile(s.log)
		s.Fatalf("%v\nThe server logged:\n%s", err, log)
	}
}

func (s *siege) launch() {
	log, err := os.Create(s.log)
	s.check(err)
	s.server = exec.CommandContext(s.Context(), "tarn", "serve", "--dir", s.dir, "--listen", "127.0.0.1:0", "--http", "", "--memory", "256MB", "--lease-term", "5s")
	s.server.Stderr = log
	s.check(errors.Join(s.server.Start(), log.Close()))
}

func (s *siege) connect() {
	listening := regexp.MustCompile(`listen=(\S+) `)
	for deadline := time.Now().Add(time.Minute); s.db == nil; time.Sleep(5 * time.Millisecond) {
		log, err := os.ReadFile(s.log)
		if address := listening.FindSubmatch(log); address != nil {
			s.address = string(address[1])
			s.db, err = tarn.Connect(s.Context(), s.address)
		} else if time.Now().After(deadline) {
			err = errors.New("the server does not start")
		}
		s.check(err)
	}
}

func (s *siege) openTables() {
	for _, name := range []string{sumTable, lastTable} {
		var err error
		s.tables[name], err = s.db.Table(s.Context(), name)
		s.check(err)
	}
}

func (s *siege) kill() {
	s.check(s.server.Process.Kill())
	if _ = s.server.Wait(); s.server.ProcessState.ExitCode() > 1 {
		s.check(fmt.Errorf("the server had ended by itself: %v", s.server.ProcessState))
	}
	if log, _ := os.ReadFile(s.log); regexp.MustCompile(`level=(WARN|ERROR)`).Match(log) {
		s.check(errors.New("the server has complained"))
	}
}

func (s *siege) create() {
	columns, err := tarn.ParseSchema("id long, n long")
	s.check(err)
	spec := tarn.TableSpec{Schema: columns, Key: []string{"id"}, Buckets: 2, Options: map[string]string{
		"tier.interval": "10ms", "tier.min-rows": "1", "snapshot.retention": "0s", "changelog.retention": "0s", "gc.grace": "0s",
	}}
	_, err = s.db.CreateTable(s.Context(), lastTable, spec)
	s.check(err)
	spec.Merge, spec.Aggregates = "aggregate", map[string]string{"n": "sum"}
	_, err = s.db.CreateTable(s.Context(), sumTable, spec)
	s.check(err)
}

// expect allows each key its acknowledged value, or that of the batch in flight.
func (s *siege) expect(name, what string, found pairs) {
	for _, w := range s.writers {
		for id := w.firstID; w.table == name && id < w.firstID+keysPerWriter; id++ {
			if found[id] != w.acknowledged[id] && found[id] != w.after(id) {
				s.check(fmt.Errorf("%s of %s gives id %d the value %d, not %d or %d", what, name, id, found[id], w.acknowledged[id], w.after(id)))
			}
		}
	}
}

func (s *siege) audit() {
	everyKey := pairs{}
	for id := range int64(writersPerTable * keysPerWriter) {
		everyKey[id] = 0
	}
	for name, table := range s.tables {
		scanned, err := scanPairs(s.Context(), table, tarn.Query{})
		s.check(err)
		s.expect(name, "the union read", scanned)
		batch, err := table.Lookup(s.Context(), everyKey.batch(1))
		s.check(err)
		looked := pairs{}
		s.check(looked.add(batch))
		_, err = table.Tier(s.Context())
		s.check(err)
		tiered, err := scanPairs(s.Context(), table, tarn.Query{LakeOnly: true})
		s.check(err)
		if !maps.Equal(looked, scanned) || !maps.Equal(tiered, scanned) {
			s.check(fmt.Errorf("the union read, lookups and the lake of %s differ:\n%v\n%v\n%v", name, scanned, looked, tiered))
		}
	}
}

// loadAndKill kills a moment after some number of writes, however slow the machine.
// It requires that no call fail before the kill, and that no read double a row.
func (s *siege) loadAndKill(moments *rand.Rand) {
	ctx, cancel := context.WithCancel(s.Context())
	var clients sync.WaitGroup
	failures := make(chan error, 16)
	repeat := func(call func() error) {
		clients.Go(func() {
			var err error
			for err == nil {
				err = call()
			}
			failures <- err
		})
	}
	var writesLeft atomic.Int64
	writesLeft.Store(1 + moments.Int64N(80))
	due, pause := make(chan struct{}), time.Duration(moments.Int64N(int64(50*time.Millisecond)))
	for _, w := range s.writers {
		repeat(func() error {
			if writesLeft.Add(-1) == 0 {
				time.AfterFunc(pause, func() { close(due) })
			}
			return w.write(ctx, s.tables[w.table])
		})
	}
	for _, name := range []string{sumTable, lastTable} {
		table := s.tables[name]
		repeat(func() error {
			_, err := scanPairs(ctx, table, tarn.Query{})
			time.Sleep(20 * time.Millisecond)
			return err
		})
		turn := moments.IntN(4)
		repeat(func() error {
			turn++
			return maintain(ctx, table, turn)
		})
	}
	var early error
	select {
	case early = <-failures:
	case <-due:
	}
	s.kill()
	cancel()
	clients.Wait()
	s.check(early)
	for len(failures) > 0 {
		if err := <-failures; errors.Is(err, errDoubled) {
			s.check(err)
		}
	}
	_ = s.db.Close() // Its server is gone.
	s.db = nil
}

// maintain does by hand what the server does too seldom for most kills to fall on it.
func maintain(ctx context.Context, table *tarn.Table, turn int) (err error) {
	switch turn % 4 {
	case 0:
		_, err = table.Tier(ctx)
	case 1:
		_, err = table.Compact(ctx, tarn.CompactOptions{Full: true})
	case 2:
		_, err = table.GC(ctx, tarn.GCOptions{})
	case 3:
		_, err = table.Checkpoint(ctx)
	}
	return err
}

func TestKilledServerLosesNoWriteAndDoublesNoRow(t *testing.T) {
	t.Parallel()
	s := &siege{T: t, dir: t.TempDir(), log: filepath.Join(t.TempDir(), "log"), tables: map[string]*tarn.Table{}}
	for i := range 2 * writersPerTable {
		s.writers = append(s.writers, &killedWriter{
			table: []string{sumTable, lastTable}[i%2], firstID: int64(i / 2 * keysPerWriter),
			random: rand.New(rand.NewPCG(*killSeed, uint64(i+1))), acknowledged: pairs{},
		})
	}
	s.launch()
	s.connect()
	s.create()
	s.openTables()
	moments := rand.New(rand.NewPCG(*killSeed, 0))
	for kill := range *kills {
		s.loadAndKill(moments)
		s.launch()
		s.connect()
		// Without an audit, the next kill may fall on recovery itself.
		if s.openTables(); moments.IntN(4) > 0 || kill == *kills-1 {
			s.audit()
		}
	}
	var batches uint64
	for _, w := range s.writers {
		s.check(w.write(t.Context(), s.tables[w.table]))
		batches += w.sequence
	}
	s.audit()
	s.check(s.db.Close())
	s.kill()
	t.Logf("%d kills, %d acknowledged batches", *kills, batches)
}
