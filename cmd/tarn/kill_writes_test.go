package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/flight"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/rpc"
)

var writeKills = flag.Int("write-kills", len(folderVictims)+len(serverVictims), "how many writes TestR17Killed interrupts")

// victim is a kind of write to interrupt. With a server that is what gets killed, unless the victim is the client.
type victim struct {
	verb   string
	client bool
}

var (
	folderVictims = []victim{{verb: "upsert"}, {verb: "update"}, {verb: "truncate"}}
	serverVictims = []victim{{verb: "upsert"}, {verb: "put"}, {verb: "update"}, {verb: "truncate"}, {verb: "upsert", client: true}}
)

// A load of most of these keys is too large for its rows to ride in its commit record.
const killedKeys = 60_000

// killedWrite is one write, which can be sent any number of times.
type killedWrite struct {
	id string
	// args is nil for a put, which sends rows.
	args  []string
	rows  pairs
	apply func(pairs)
}

// tally is what became of one victim's writes.
type tally struct {
	// Of the kills that left nothing, staged came after rows had reached the changelog. late ones came after the write had ended.
	nothing, staged, all, late int
	// lead is how long the last write took to reach the changelog. Most kills come within window of that.
	lead, window time.Duration
}

// ambush kills writes to one table, in a folder or on a server.
type ambush struct {
	siege
	random *rand.Rand
	served bool
	input  string
	writes int
	want   pairs
}

// place returns the flags by which a command finds the table.
func (a *ambush) place() []string {
	if a.served {
		return []string{"--server", a.address}
	}
	return []string{"--dir", a.dir}
}

func (a *ambush) withDB(use func(*tarn.DB) error) {
	a.Helper()
	if a.served {
		a.check(use(a.db))
		return
	}
	db, err := tarn.Open(a.dir)
	a.check(err)
	a.check(errors.Join(use(db), db.Close()))
}

func (a *ambush) withTable(use func(*tarn.Table) error) {
	a.Helper()
	a.withDB(func(db *tarn.DB) error {
		table, err := db.Table(a.Context(), sumTable)
		if err != nil {
			return err
		}
		return use(table)
	})
}

func (a *ambush) increments(n int64) pairs {
	rows, first := pairs{}, a.random.Int64N(killedKeys-n+1)
	for id := range n {
		rows[first+id] = 1 + a.random.Int64N(1000)
	}
	return rows
}

func (p pairs) addTo(table pairs) {
	for id, n := range p {
		table[id] += n
	}
}

func (a *ambush) newWrite(verb string) *killedWrite {
	a.writes++
	w := &killedWrite{id: fmt.Sprint("write-", a.writes)}
	switch verb {
	case "truncate":
		w.args, w.apply = []string{verb, sumTable, "--yes"}, func(p pairs) { clear(p) }
	case "update":
		n, below := 1+a.random.Int64N(1000), killedKeys/2+a.random.Int64N(killedKeys/2)
		w.args = []string{verb, sumTable, "--set", fmt.Sprint("n=", n), "--where", fmt.Sprint("id < ", below)}
		w.apply = func(p pairs) {
			for id := range p {
				if id < below {
					p[id] = n
				}
			}
		}
	default:
		w.rows = a.increments([]int64{killedKeys / 20, killedKeys, killedKeys}[a.random.IntN(3)])
		w.apply = w.rows.addTo
	}
	if verb == "upsert" {
		text := []byte("id,n\n")
		for id, n := range w.rows {
			text = fmt.Appendf(text, "%d,%d\n", id, n)
		}
		a.check(os.WriteFile(a.input, text, 0o600))
		w.args = []string{verb, sumTable, a.input}
	}
	return w
}

func (a *ambush) argsOf(w *killedWrite) []string {
	return slices.Concat(w.args, []string{"--id", w.id, "--json"}, a.place())
}

// put sends rows as a stock Flight client does, and returns the answer.
func put(ctx context.Context, address string, w *killedWrite) ([]byte, error) {
	conn, err := rpc.Dial(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	stream, err := flight.NewClientFromConn(conn, nil).DoPut(ctx)
	if err != nil {
		return nil, err
	}
	const batchRows = 4096
	rows := w.rows.batch(2)
	writer := flight.NewRecordWriter(stream, ipc.WithSchema(rows.Schema()))
	writer.SetFlightDescriptor(&flight.FlightDescriptor{Type: flight.DescriptorCMD, Cmd: fmt.Appendf(nil, `{"table": %q, "id": %q}`, sumTable, w.id)})
	for from := int64(0); from < rows.NumRows() && err == nil; from += batchRows {
		err = writer.Write(rows.NewSlice(from, min(from+batchRows, rows.NumRows())))
	}
	if err != nil {
		return nil, err
	} else if err := errors.Join(writer.Close(), stream.CloseSend()); err != nil {
		return nil, err
	}
	result, err := stream.Recv()
	return result.GetAppMetadata(), err
}

// logBytes is the size of the table's changelogs.
func (a *ambush) logBytes() (size int64) {
	paths, _ := filepath.Glob(filepath.Join(a.dir, "changelog", "default", sumTable+".*", "*", "*.log"))
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	return size
}

// interrupt starts a write, and kills a process. It reports whether the write had said that it committed, and whether it had ended.
func (a *ambush) interrupt(v victim, w *killedWrite, t *tally) (acknowledged, late, staged bool) {
	ctx, killClient := context.WithCancel(a.Context())
	defer killClient()
	const fewestBytes = 1000
	before, began, ended := a.logBytes(), time.Now(), make(chan struct{})
	var answer []byte
	var failure error
	go func() {
		defer close(ended)
		if w.args == nil {
			answer, failure = put(ctx, a.address, w)
		} else {
			answer, failure = exec.CommandContext(ctx, "tarn", a.argsOf(w)...).Output()
		}
	}()
	hasEnded := func(within time.Duration) bool {
		select {
		case <-ended:
			return true
		case <-time.After(within):
			return false
		}
	}
	// Starting a process takes far longer than a commit, so most kills are timed from the first rows to reach the changelog.
	pause := time.Duration(a.random.Float64() * float64(t.window))
	if t.lead > 0 && a.random.IntN(5) == 0 {
		pause = time.Duration((1 - a.random.Float64()/4) * float64(t.lead))
	} else {
		for a.logBytes() < before+fewestBytes && !hasEnded(time.Millisecond) {
			t.lead = time.Since(began)
		}
	}
	if late = hasEnded(pause); late && failure != nil {
		if exit, exited := errors.AsType[*exec.ExitError](failure); exited {
			failure = errors.New(string(exit.Stderr))
		}
		a.check(fmt.Errorf("%s failed before the kill: %w", v.verb, failure))
	}
	if a.served && !v.client {
		a.kill()
		_ = a.db.Close() // Its server is gone.
		a.db = nil
	}
	killClient()
	<-ended
	staged = a.logBytes() >= before+fewestBytes
	if a.served && !v.client {
		a.launch()
		a.connect()
	}
	return len(answer) > 0, late || failure == nil, staged
}

// resend makes a write to its end, and reports whether it had committed already.
func (a *ambush) resend(w *killedWrite) bool {
	var answer, messages bytes.Buffer
	if w.args == nil {
		metadata, err := put(a.Context(), a.address, w)
		a.check(err)
		answer.Write(metadata)
	} else if status := run(a.Context(), a.argsOf(w), strings.NewReader(""), &answer, &messages); status != 0 {
		a.check(fmt.Errorf("tarn %q ends with %d: %s", w.args, status, &messages))
	}
	var result tarn.LoadResult
	a.check(json.Unmarshal(answer.Bytes(), &result))
	return result.AlreadyCommitted
}

// read returns the index of the state that the table is in. The lake may lag behind, at the first, until a round.
func (a *ambush) read(states ...pairs) (found int) {
	a.withTable(func(table *tarn.Table) error {
		which := func(what string, query tarn.Query, among ...pairs) int {
			rows, err := scanPairs(a.Context(), table, query)
			a.check(err)
			i := slices.IndexFunc(among, func(state pairs) bool { return maps.Equal(rows, state) })
			if i < 0 {
				a.check(fmt.Errorf("after write %d, %s has %d rows, and is in none of %d states that it may be in", a.writes, what, len(rows), len(among)))
			}
			return i
		}
		found = which("the table", tarn.Query{}, states...)
		if len(states) > 1 {
			which("the lake", tarn.Query{LakeOnly: true}, states[0], states[found])
		}
		_, err := table.Tier(a.Context())
		which("the lake after a round", tarn.Query{LakeOnly: true}, states[found])
		return err
	})
	return found
}

func (a *ambush) add(rows pairs) {
	a.withTable(func(table *tarn.Table) error {
		_, err := table.Upsert(a.Context(), rows.batch(2))
		return err
	})
	rows.addTo(a.want)
}

// strike interrupts one write, and reports whether the kill came in time.
func (a *ambush) strike(v victim, t *tally) bool {
	if len(a.want) < killedKeys {
		a.add(a.increments(killedKeys))
		a.read(a.want)
	}
	w, whole := a.newWrite(v.verb), maps.Clone(a.want)
	w.apply(whole)
	acknowledged, late, staged := a.interrupt(v, w, t)
	var settled tarn.TransactionResult
	if v.client { // The server may still be at it.
		a.withDB(func(db *tarn.DB) (err error) {
			settled, err = db.Settle(a.Context(), "", w.id)
			return err
		})
	}
	committed := a.read(a.want, whole) == 1
	if acknowledged && !committed || v.client && settled.Committed != committed {
		a.Fatalf("%s was acknowledged: %t, settled as committed: %t, and applied: %t", w.id, acknowledged, settled.Committed, committed)
	}
	a.withDB(func(db *tarn.DB) error {
		findings, err := db.Verify(a.Context(), sumTable, tarn.VerifyOptions{})
		if len(findings) > 0 {
			return fmt.Errorf("verify finds fault after %s: %+v", w.id, findings)
		}
		return err
	})
	if committed {
		a.want = whole
	}
	// A write in between shows an update or a truncate that is applied twice.
	a.add(a.increments(killedKeys/2 + 1))
	if a.resend(w) != committed {
		a.Fatalf("%s was applied: %t, and its rerun says otherwise", w.id, committed)
	} else if !committed {
		w.apply(a.want)
	}
	a.read(a.want)
	t.note(committed, late, staged)
	return !late
}

// note also moves the window, so that about as many kills come before the commit as after it, on any machine.
func (t *tally) note(committed, late, staged bool) {
	switch {
	case late:
		t.late, t.window = t.late+1, t.window/2
	case committed:
		t.all, t.window = t.all+1, t.window*2/3
	case staged:
		t.nothing, t.staged, t.window = t.nothing+1, t.staged+1, t.window*3/2
	default:
		t.nothing++
	}
}

func TestR17KilledWritesLeaveAllOrNothing(t *testing.T) {
	t.Parallel()
	kinds := len(folderVictims) + len(serverVictims)
	for place, victims := range map[string][]victim{"folder": folderVictims, "server": serverVictims} {
		t.Run(place, func(t *testing.T) {
			t.Parallel()
			a := &ambush{
				siege: siege{T: t, dir: t.TempDir(), log: filepath.Join(t.TempDir(), "log")}, served: place == "server",
				random: rand.New(rand.NewPCG(*killSeed, 0)), input: filepath.Join(t.TempDir(), "rows.csv"), want: pairs{},
			}
			if a.served {
				a.launch()
				a.connect()
				defer func() {
					a.check(a.db.Close())
					a.kill()
				}()
			}
			a.withDB(func(db *tarn.DB) error {
				_, err := db.CreateTable(t.Context(), sumTable, tarn.TableSpec{
					Schema: pairs{}.batch(2).Schema(), Key: []string{"id"}, Buckets: 4, Merge: "aggregate", Aggregates: map[string]string{"n": "sum"},
				})
				return err
			})
			for _, v := range victims {
				got := &tally{window: 40 * time.Millisecond}
				for left := (*writeKills + kinds - 1) / kinds; left > 0; {
					if a.strike(v, got) {
						left--
					} else if got.late > 20+got.all+got.nothing {
						t.Fatalf("%+v always ends before it is killed", v)
					}
				}
				t.Logf("%+v: %d kills left nothing (%d of them with rows in the changelog), %d left all, and %d more came too late",
					v, got.nothing, got.staged, got.all, got.late)
			}
		})
	}
}
