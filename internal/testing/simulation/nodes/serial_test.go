package nodes

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// operation is a transfer or a read, between two moments of a history.
type operation struct {
	what       string
	began, end int64
	// legs are a transfer's. No other transfer has their amount, of either sign.
	legs []leg
	// aborted says that each attempt at a transfer is known to have written nothing.
	aborted bool
	// found has the trail of each account that a read has asked for.
	found ledger
}

// ledger has accounts' trails.
type ledger map[account]string

func (o *operation) String() string {
	text := (&event{what: o.what, began: o.began, end: o.end}).String()
	if o.found != nil {
		text += fmt.Sprint(" finds ", o.found)
	}
	return text
}

var (
	errTorn   = errors.New("a transfer is there in part")
	errLost   = errors.New("an acknowledged transfer is lost")
	errStray  = errors.New("an amount is there that must not be")
	errForked = errors.New("a read has a trail that the account's last one does not start with")
	errCycle  = errors.New("no serial order keeps to the times of these operations, each of which must precede the next")
)

// checkSerial fails unless the history is strictly serializable. last has each account's trail at its end.
//
// A trail gives the order of an account's writes, and a read's place among them. So nothing is searched for:
// an order exists exactly if those constraints, and those of time, make no cycle.
func checkSerial(operations []*operation, last ledger) error {
	writers := map[leg]*operation{}
	for _, o := range operations {
		for _, l := range o.legs {
			writers[l] = o
		}
	}
	follows, applied, writes := map[*operation][]*operation{}, map[*operation]int{}, map[account][]*operation{}
	for a, trail := range last {
		for i, amount := range numbersIn(trail) {
			o := writers[leg{a, amount}]
			if o == nil || o.aborted || slices.Contains(writes[a], o) {
				return fmt.Errorf("%w: %d in %v=%s. It is unknown, doubled or aborted: %v", errStray, amount, a, trail, o)
			} else if i > 0 {
				follows[writes[a][i-1]] = append(follows[writes[a][i-1]], o)
			}
			writes[a] = append(writes[a], o)
			applied[o]++
		}
	}
	var ordered []*operation
	for _, o := range operations {
		switch {
		case applied[o] > 0 && applied[o] < len(o.legs):
			return fmt.Errorf("%w at the end: %v", errTorn, o)
		case o.found == nil && applied[o] == 0 && o.end != never:
			return fmt.Errorf("%w: %v", errLost, o)
		case o.found != nil || applied[o] > 0:
			ordered = append(ordered, o)
		}
		for a, trail := range o.found {
			if trail != "" && !leadsTo(trail, last[a]) {
				return fmt.Errorf("%w: %v=%s, and %v", errForked, a, last[a], o)
			}
			seen := len(numbersIn(trail))
			if seen > 0 {
				follows[writes[a][seen-1]] = append(follows[writes[a][seen-1]], o)
			}
			if seen < len(writes[a]) {
				follows[o] = append(follows[o], writes[a][seen])
			}
		}
		if total := o.found.total(writers); total != 0 {
			return fmt.Errorf("%w: the total is %d, where %v", errTorn, total, o)
		}
	}
	for _, earlier := range ordered {
		for _, later := range ordered {
			if earlier.end < later.began {
				follows[earlier] = append(follows[earlier], later)
			}
		}
	}
	return findCycle(ordered, follows)
}

// total adds up the accounts, less the transfers that reach beyond them.
func (found ledger) total(writers map[leg]*operation) (total int) {
	beyond := func(l leg) bool {
		_, asked := found[l.account]
		return !asked && l.key != addedColumns
	}
	for a, trail := range found {
		for _, amount := range numbersIn(trail) {
			if o := writers[leg{a, amount}]; a.key != addedColumns && o != nil && !slices.ContainsFunc(o.legs, beyond) {
				total += amount
			}
		}
	}
	return total
}

func findCycle(operations []*operation, follows map[*operation][]*operation) error {
	var path []*operation
	cleared := map[*operation]bool{}
	var visit func([]*operation) error
	visit = func(next []*operation) error {
		for _, o := range next {
			if cleared[o] {
				continue
			} else if i := slices.Index(path, o); i >= 0 {
				return cycleError(path[i:], follows)
			}
			path = append(path, o)
			if err := visit(follows[o]); err != nil {
				return err
			}
			path, cleared[o] = path[:len(path)-1], true
		}
		return nil
	}
	return visit(operations)
}

// cycleError leaves out the operations that the cycle can do without.
func cycleError(cycle []*operation, follows map[*operation][]*operation) error {
	var lines []string
	for i := 0; i < len(cycle); {
		lines = append(lines, cycle[i].String())
		next := len(cycle)
		for next > i+1 && !slices.Contains(follows[cycle[i]], cycle[next%len(cycle)]) {
			next--
		}
		i = next
	}
	return fmt.Errorf("%w:\n%s", errCycle, strings.Join(lines, "\n"))
}
