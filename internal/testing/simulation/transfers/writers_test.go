package transfers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
)

// client makes one call at a time.
type client struct {
	*process
	writer   string
	sequence uint64
	// batch is the writer's last.
	batch *transfer
}

// entry adds an amount to an account.
type entry struct {
	table, key int
	amount     int64
}

// overflowing is too much for any account.
const overflowing = math.MaxInt64

// transfer is a transaction. Its entries add up to nothing, unless it resets tables.
type transfer struct {
	// number is its own. id, unless it is 0, is the number of the first transfer to use the id, or the writer's sequence number.
	number, id uint8
	sender     *process
	entries    []entry
	// resets has the tables that it truncates first.
	resets []int
	// mark, unless it is 0, is the bit of a column that it gives the first entry's table, and fills in.
	mark uint8
	// skips leaves out the entries that overflow. Otherwise one of them aborts it.
	skips bool
	// moves stores its number as the source's position, if that is expected.
	moves    bool
	expected *uint8
	// loads sends it as a load of one table.
	loads bool
}

func (t *transfer) marks(table int) uint8 {
	if table == t.entries[0].table {
		return t.mark
	}
	return 0
}

func (t *transfer) overflows() bool {
	return !t.skips && slices.ContainsFunc(t.entries, func(e entry) bool { return e.amount == overflowing })
}

func (t *transfer) String() string {
	return fmt.Sprintf("transfer %d (id %d, resets %v, mark %d, skips %t, moves %t) %v", t.number, t.id, t.resets, t.mark, t.skips, t.moves, t.entries)
}

// newTransfer draws one among some tables. No two sets of amounts are likely to have one sum, so a balance shows which have been applied.
func (c *client) newTransfer(among ...int) *transfer {
	h := c.history
	h.mu.Lock()
	h.transfers++
	t := &transfer{number: uint8(h.transfers), sender: c.process}
	h.mu.Unlock()
	for range pick(h, 1, 1, 1, 2, 3, 10) {
		from, to, book, amount := pick(h, among...), pick(h, among...), 1, 1+h.Int64N(1_000_000)
		if from == to {
			book = h.IntN(books)
		}
		t.entries = append(t.entries, entry{from, book*accounts + h.IntN(accounts), -amount}, entry{to, book*accounts + h.IntN(accounts), amount})
	}
	return t
}

func (c *client) someTable() int { return pick(c.history, c.held...) }

// name gives most transfers an id.
func (c *client) name(t *transfer) *transfer {
	if !c.oneIn(4) {
		t.id = t.number
		c.mu.Lock()
		defer c.mu.Unlock()
		c.named = append(c.named, t)
	}
	return t
}

// recent returns one of the last transfers to have an id, which may still be on its way, or nil.
func (c *client) recent(fits func(*transfer) bool) *transfer {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := slices.DeleteFunc(slices.Clone(c.named), func(t *transfer) bool { return !fits(t) })
	if len(found) == 0 {
		return nil
	}
	return found[max(0, len(found)-pick(c.history, 1, 1, 2, 3, 8))]
}

func anyTransfer(*transfer) bool { return true }

func (c *client) transact() { c.send(c.name(c.newTransfer(c.held...))) }

func (c *client) load() {
	t := c.newTransfer(c.someTable())
	t.loads = true
	c.send(c.name(t))
}

func (c *client) resend() {
	if t := c.recent(func(t *transfer) bool { return t.sender == c.process }); t != nil {
		c.send(t)
	}
}

func (c *client) reuseID() {
	if other := c.recent(anyTransfer); other != nil {
		t := c.newTransfer(c.held...)
		t.id = other.id
		c.send(t)
	}
}

func (c *client) withOverflow() *transfer {
	t := c.newTransfer(c.held...)
	t.entries = append(t.entries, entry{c.someTable(), c.IntN(keys), overflowing})
	return t
}

func (c *client) overflow() { c.send(c.name(c.withOverflow())) }

func (c *client) skipRefused() {
	t := c.withOverflow()
	t.skips = true
	c.send(c.name(t))
}

func (c *client) evolve() {
	t := c.newTransfer(c.held...)
	if c.oneIn(6) {
		t = c.withOverflow()
	}
	t.mark = 1 << c.IntN(markColumns)
	c.send(c.name(t))
}

// reset truncates the process's tables, and opens their accounts again.
func (c *client) reset() {
	t := c.newTransfer(c.held...)
	t.resets = c.held
	for _, table := range c.held {
		for key := range keys {
			t.entries = slices.Insert(t.entries, 0, entry{table, key, opening})
		}
	}
	c.send(c.name(t))
}

func (c *client) advanceSource() {
	t := c.newTransfer(c.held...)
	t.moves = true
	if at, known := c.position(); known && !c.oneIn(4) {
		t.expected = &at
	}
	c.send(c.name(t))
}

const source = "source"

func idText(id uint8) string {
	if id == 0 {
		return ""
	}
	return fmt.Sprint("id", id)
}

func positionBytes(number uint8) []byte {
	if number == 0 {
		return nil
	}
	return []byte{number}
}

// rows returns a transfer's share of a table, or nil.
func (t *transfer) rows(table int) arrow.RecordBatch {
	var rows [][]int64
	names := []string{"book", "account", "balance"}
	if mark := t.marks(table); mark != 0 {
		names = append(names, fmt.Sprint(markPrefix, bits.TrailingZeros8(mark)))
	}
	for _, e := range t.entries {
		if e.table == table {
			rows = append(rows, []int64{int64(e.key / accounts), int64(e.key % accounts), e.amount, 1})
		}
	}
	if rows == nil {
		return nil
	}
	return encode(names, rows)
}

func (t *transfer) writes() (writes []api.TableWrite) {
	for _, table := range t.resets {
		writes = append(writes, api.TableWrite{Table: tableName(table), LoadRequest: api.LoadRequest{Truncate: true}})
	}
	// Neighbouring transfers name their tables in opposite orders, which would deadlock if locks were taken in those.
	for _, table := range [][]int{{0, 1, 2}, {2, 1, 0}}[t.number%2] {
		if rows := t.rows(table); rows != nil {
			options := api.LoadOptions{Partial: true, NoTier: true, Evolve: t.marks(table) != 0, SkipRefused: t.skips}
			writes = append(writes, api.TableWrite{Table: tableName(table), LoadRequest: api.LoadRequest{LoadOptions: options}, Rows: readerOf(rows)})
		}
	}
	return writes
}

func (c *client) commit(ctx context.Context, t *transfer, settled *uint32) (api.LoadResult, error) {
	writes := t.writes()
	if t.loads {
		target, err := c.engine.Table(ctx, writes[0].Table)
		if err != nil {
			return api.LoadResult{}, errs.Unwritten(err)
		}
		writes[0].ID, writes[0].Settled = idText(t.id), settled
		return target.Load(ctx, writes[0].Rows, writes[0].LoadRequest)
	}
	request := api.TransactionRequest{ID: idText(t.id), Settled: settled}
	if t.moves {
		request.Positions = []api.Position{{Source: source, Value: positionBytes(t.number)}}
	}
	if t.expected != nil {
		request.Positions[0].Expected = new(positionBytes(*t.expected))
	}
	result, err := c.engine.Transact(ctx, request, func() (next api.TableWrite, _ error) {
		if c.linger(); len(writes) == 0 {
			return next, io.EOF
		}
		next, writes = writes[0], writes[1:]
		return next, nil
	})
	return result.LoadResult(), err
}

func says(err error, text string) bool { return err != nil && strings.Contains(err.Error(), text) }

// send makes one attempt at a transfer. Half the time its sender has heard of no answer about the id.
func (c *client) send(t *transfer) {
	settled := pick(c.history, nil, new(uint32))
	what, called := fmt.Sprint("transfer ", t.number), c.begin("%v", t)
	result, err := c.commit(c.calls.Load(), t, settled)
	dead, returned := c.end(what, result, err)
	if dead || err != nil && c.struck.Load() && !says(err, "settled as aborted") {
		c.unheard[t.id].Store(true)
	}
	can := func(s *state) bool {
		return !t.overflows() && s.committed[t.id] == 0 && (settled == nil || s.settled[t.id] == 0) && (t.expected == nil || s.position == *t.expected)
	}
	refused := func(why string, fits func(*state) bool) {
		c.count("transactions refused for " + why)
		c.observe(what, called, returned, fits)
	}
	switch {
	case dead || errors.Is(err, errs.ErrInDoubt):
		c.count("transactions left in doubt")
		c.excuse(what, err)
		c.record(what, called, returned, maybe(t, can))
	case err == nil && t.resets == nil && !t.skips && result.Rows() != int64(len(t.entries)):
		c.failf("%s has %d rows, and the counts %+v", what, len(t.entries), result)
	case err == nil && result.AlreadyCommitted:
		c.count("transactions that had committed already")
		c.observe(what, called, returned, func(s *state) bool { return s.committed[t.id] == t.number })
	case err == nil:
		c.count("transactions committed")
		c.record(what, called, returned, surely(t, can))
	case !says(err, "Nothing was written"):
		c.failf("%s failed, and does not say what became of it: %v", what, err)
	case says(err, "with other input"):
		refused("other input", func(s *state) bool { return s.committed[t.id] != 0 && s.committed[t.id] != t.number })
	case says(err, "no longer at the position"):
		refused("their position", func(s *state) bool { return s.position != *t.expected })
	case says(err, "settled as aborted"):
		refused("a settled id", func(s *state) bool { return s.settled[t.id] > 0 || c.unheard[t.id].Load() })
	case t.overflows() && errors.Is(err, errs.ErrInvalid):
		c.count("transactions refused for a row")
	case (t.mark != 0 || t.skips) && errors.Is(err, table.ErrAltered):
		c.count("transactions refused for changed columns")
	default:
		c.count("transactions aborted by a fault")
		c.excuse(what, err)
	}
}

func surely(t *transfer, can func(*state) bool) func(state) []any {
	return func(s state) []any {
		if can(&s) {
			return []any{s.after(t)}
		}
		return nil
	}
}

func maybe(t *transfer, can func(*state) bool) func(state) []any {
	return func(s state) []any { return append(surely(t, can)(s), s) }
}

// writeBatch sends a new batch, which often lies in one bucket, or the writer's last again.
func (c *client) writeBatch() {
	t, id := c.batch, api.Identity{Writer: c.writer, Sequence: c.sequence}
	if t == nil || !c.oneIn(4) {
		t, id = c.newTransfer(c.someTable()), api.Identity{}
		if c.oneIn(2) {
			c.batch, c.sequence, t.id = t, c.sequence+1, t.number
			id = api.Identity{Writer: c.writer, Sequence: c.sequence}
		}
	}
	c.sendBatch(t, id)
}

// writeSingleBuckets makes writes that no commit log orders, one after another. A read that has a later one must have the earlier.
func (c *client) writeSingleBuckets() {
	table := c.someTable()
	for range 3 {
		t, book, first := c.newTransfer(table), c.IntN(books), c.IntN(accounts)
		t.entries = t.entries[:2]
		t.entries[0].key, t.entries[1].key = book*accounts+first, book*accounts+c.neighbors[table][first]
		c.sendBatch(t, api.Identity{})
	}
}

func (c *client) sendBatch(t *transfer, id api.Identity) {
	// Each batch in doubt doubles the states that the search for a serial order must try.
	const mostDoubts = 2
	c.mu.Lock()
	doubts := len(c.unsynced)
	c.mu.Unlock()
	if doubts >= mostDoubts || c.dead.Load() {
		return
	}
	what, called := fmt.Sprint("batch ", t.number), c.begin("%v as a batch of %v", t, id)
	var result api.WriteResult
	err := c.with(t.entries[0].table, func(ctx context.Context, target *engine.Table) (err error) {
		result, err = target.Write(ctx, t.rows(t.entries[0].table), api.Partial, id)
		return err
	})
	dead, returned := c.end(what, result, err)
	can := func(s *state) bool { return s.committed[t.id] == 0 }
	switch c.excuse(what, err); {
	case dead || says(err, "may or may not be stored"):
		c.count("batches left in doubt")
		op := c.record(what, called, stillOpen, maybe(t, can))
		c.mu.Lock()
		defer c.mu.Unlock()
		c.unsynced = append(c.unsynced, op)
	case err != nil:
	case result.Replayed > 0:
		c.count("batches replayed")
		c.observe(what, called, returned, func(s *state) bool { return s.committed[t.id] == t.number })
	default:
		c.count("batches committed")
		c.record(what, called, returned, surely(t, can))
	}
}

func (c *client) settle() {
	if t := c.recent(anyTransfer); t != nil {
		c.settleID(t.id)
	}
}

func (c *client) settleID(id uint8) {
	what, called := "settle "+idText(id), c.begin("settle id %d", id)
	result, err := c.engine.Settle(c.calls.Load(), "", idText(id))
	dead, returned := c.end(what, result.Committed, err)
	if c.excuse(what, err); dead || err != nil {
		c.unheard[id].Store(true)
		return
	}
	c.count("ids settled")
	c.record(what, called, returned, func(s state) []any {
		if result.Committed != (s.committed[id] != 0) || !result.Committed && uint8(result.Settled) <= s.settled[id] {
			return nil
		} else if !result.Committed {
			s.settled[id] = uint8(result.Settled)
		}
		return []any{s}
	})
}

// begin returns the time at which a call starts.
func (c *client) begin(format string, args ...any) int64 {
	c.logf("%s@%d calls: "+format, append([]any{c.writer, c.number}, args...)...)
	return c.clock.Load()
}

// end returns whether a call's answer came too late to count, and when.
func (c *client) end(what string, answer any, err error) (dead bool, returned int64) {
	dead = c.dead.Load()
	c.logf("%s@%d (dead %t) hears of %s: %v, %v", c.writer, c.number, dead, what, answer, err)
	return dead, c.clock.Load()
}

func (c *client) with(table int, use func(context.Context, *engine.Table) error) error {
	ctx := c.calls.Load()
	target, err := c.engine.Table(ctx, tableName(table))
	if err != nil {
		return err
	}
	return use(ctx, target)
}
