package transfers

import (
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// Each table has two books of accounts. Amounts in the first stay in their table, and those in the second among one process's tables.
const (
	tables, books, accounts = 3, 2, 6
	keys                    = books * accounts
	opening                 = 1_000_000_000_000
	// markColumns is how many columns a table may gain.
	markColumns = 4
	// mostTransfers is above the number of any transfer.
	mostTransfers = 256
)

// account is a row. marks has a bit for each added column in which it has a value.
type account struct {
	balance int64
	marks   uint8
}

// state is the namespace between two transactions.
type state struct {
	accounts [tables][keys]account
	// columns has a bit for each column that a table has gained.
	columns [tables]uint8
	// committed has, by id, the number of the transfer that has committed under it, and settled its count of answers that none had.
	committed, settled [mostTransfers]uint8
	// position is the number of the last transfer to move the source.
	position uint8
}

func (s state) after(t *transfer) state {
	for _, table := range t.resets {
		s.accounts[table] = [keys]account{}
	}
	for _, e := range t.entries {
		if e.amount != overflowing {
			s.accounts[e.table][e.key].balance += e.amount
			s.accounts[e.table][e.key].marks |= t.marks(e.table)
			s.columns[e.table] |= t.marks(e.table)
		}
	}
	if t.id != 0 {
		s.committed[t.id] = t.number
	}
	if t.moves {
		s.position = t.number
	}
	return s
}

// operation is a call, and what its caller was told.
type operation struct {
	what             string
	called, returned int64
	// next returns the states that can follow, if the call takes effect in this one. There is none if the answer does not fit it.
	next func(state) []any
}

// stillOpen is the return of a call that may yet take effect.
const stillOpen = math.MaxInt64

func (h *history) record(what string, called, returned int64, next func(state) []any) *operation {
	op := &operation{what, called, returned, next}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.operations = append(h.operations, op)
	return op
}

// observe records a call that has changed nothing, and whose answer fits only some states.
func (h *history) observe(what string, called, returned int64, fits func(*state) bool) {
	h.record(what, called, returned, func(s state) []any {
		if fits(&s) {
			return []any{s}
		}
		return nil
	})
}

// checkSerializable looks for one order of all calls, in which each takes effect between its start and its return.
// Since the model is the whole namespace, that is strict serializability.
func (h *history) checkSerializable() {
	model := porcupine.NondeterministicModel{
		Init: func() []any { return []any{state{}} },
		Step: func(s, input, _ any) []any { return input.(*operation).next(s.(state)) },
	}
	var calls []porcupine.Operation
	for _, op := range h.operations {
		calls = append(calls, porcupine.Operation{Input: op, Call: op.called, Return: op.returned})
	}
	const patience = 20 * time.Second
	result, found := porcupine.CheckOperationsVerbose(model.ToModel(), calls, patience)
	if result == porcupine.Ok {
		h.counts["calls in a serial order"] += len(calls)
		return
	}
	var longest []int
	for _, order := range found.PartialLinearizations()[0] {
		if len(order) > len(longest) {
			longest = order
		}
	}
	first := &operation{returned: stillOpen}
	for i, op := range h.operations {
		if op.returned <= first.returned && !slices.Contains(longest, i) {
			first = op
		}
	}
	h.failAt(first.returned+10, "the search for a serial order ends as %q. The longest has no place for %s, from %d to %d", result, first.what, first.called, first.returned)
}
