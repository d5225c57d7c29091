package nodes

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

var accountX, accountY, accountZ = account{"t", 0}, account{"t", 1}, account{"u", 0}

func paid(number int, from, to account, began, end int64) *operation {
	return &operation{what: "a transfer", legs: []leg{{from, -number}, {to, number}}, began: began, end: end}
}

func TestSerialCheckerNamesEachFault(t *testing.T) {
	x, y, z := accountX, accountY, accountZ
	read := func(began, end int64, found ledger) *operation {
		return &operation{what: "a read", found: found, began: began, end: end}
	}
	whole, pending := ledger{x: "-1", y: "1"}, paid(1, x, y, 1, 9)
	aborted := paid(1, x, y, 1, never)
	aborted.aborted = true
	for name, c := range map[string]struct {
		operations []*operation
		last       ledger
		want       error
	}{
		"reads on both sides":        {[]*operation{pending, read(2, 3, ledger{x: "", y: ""}), read(4, 5, whole)}, whole, nil},
		"a transfer in doubt":        {[]*operation{paid(1, x, y, 1, never)}, ledger{}, nil},
		"a cut inside":               {[]*operation{pending, read(2, 3, ledger{x: "-1", y: ""})}, whole, errTorn},
		"half a transfer":            {[]*operation{pending}, ledger{x: "-1"}, errTorn},
		"a lost transfer":            {[]*operation{pending}, ledger{}, errLost},
		"a doubled transfer":         {[]*operation{pending}, ledger{x: "-1,-1", y: "1,1"}, errStray},
		"an aborted transfer":        {[]*operation{aborted}, whole, errStray},
		"a read of an aborted one":   {[]*operation{aborted, read(2, 3, whole)}, ledger{}, errForked},
		"a stale read":               {[]*operation{pending, read(10, 11, ledger{x: ""})}, whole, errCycle},
		"a get, and then an old get": {[]*operation{pending, read(2, 3, ledger{x: "-1"}), read(4, 5, ledger{y: ""})}, whole, errCycle},
		"two orders":                 {[]*operation{pending, paid(2, x, y, 1, 9)}, ledger{x: "-1,-2", y: "2,1"}, errCycle},
		"a later one without it":     {[]*operation{paid(1, x, y, 1, 2), paid(2, z, y, 3, 4), read(0, 9, ledger{x: "", z: "-2"})}, ledger{x: "-1", y: "1,2", z: "-2"}, errCycle},
	} {
		if got := checkSerial(c.operations, c.last); !errors.Is(got, c.want) {
			t.Errorf("%s: want %v, got %v", name, c.want, got)
		}
	}
}

func (found ledger) after(o *operation) ledger {
	next := maps.Clone(found)
	for _, l := range o.legs {
		next[l.account] = extend(next[l.account], l.amount)
	}
	return next
}

// someSerialOrder is the definition: it tries every order.
func someSerialOrder(now, last ledger, left []*operation) bool {
	for i, o := range left {
		fits := !slices.ContainsFunc(left, func(other *operation) bool { return other.end < o.began })
		for a, trail := range o.found {
			fits = fits && now[a] == trail
		}
		if fits && someSerialOrder(now.after(o), last, slices.Concat(left[:i], left[i+1:])) {
			return true
		}
	}
	return len(left) == 0 && maps.Equal(now, last)
}

func TestSerialCheckerAgreesWithTryingEveryOrder(t *testing.T) {
	const histories = 2000
	accounts, refused := []account{accountX, accountY, accountZ}, 0
	for seed := range uint64(histories) {
		r, states := rand.New(rand.NewPCG(seed, 0)), []ledger{{accountX: "", accountY: "", accountZ: ""}}
		var operations []*operation
		for i := range 3 + r.IntN(4) {
			order := r.Perm(len(accounts))
			o := paid(i+1, accounts[order[0]], accounts[order[1]], int64(2*i-r.IntN(5)), int64(2*i+r.IntN(5)))
			if r.IntN(2) == 0 {
				// Each account is read as it is, or now and then as it was.
				o.legs, o.found = nil, ledger{}
				for _, n := range order[:1+r.IntN(len(order))] {
					o.found[accounts[n]] = states[max(len(states)-1-r.IntN(2)*r.IntN(4), 0)][accounts[n]]
				}
			}
			operations, states = append(operations, o), append(states, states[len(states)-1].after(o))
		}
		last := states[len(states)-1]
		want := someSerialOrder(states[0], last, operations)
		if got := checkSerial(operations, last); (got == nil) != want {
			t.Fatalf("seed %d: an order exists: %t, and the checker says %v", seed, want, got)
		} else if !want {
			refused++
		}
	}
	if refused < histories/20 || refused > histories/2 {
		t.Errorf("%d of %d histories have no order, which leaves one verdict barely tested", refused, histories)
	}
}
