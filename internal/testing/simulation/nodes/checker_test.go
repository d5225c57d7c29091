package nodes

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// parseEvents reads "1-2:+5" as a write of 5 from moment 1 to 2, "3-4:=5" as a read that finds it,
// and "5-:delete" as a delete that was never acknowledged.
func parseEvents(text string) (events []*event) {
	for word := range strings.FieldsSeq(text) {
		span, what, _ := strings.Cut(word, ":")
		began, end, _ := strings.Cut(span, "-")
		e := &event{what: what, began: int64(must(strconv.Atoi(began))), end: never}
		if end != "" {
			e.end = int64(must(strconv.Atoi(end)))
		}
		if trail, ok := strings.CutPrefix(what, "="); ok {
			e.finds = &trail
		} else if what != "delete" {
			e.adds = must(strconv.Atoi(what))
		}
		events = append(events, e)
	}
	return events
}

// pileUp is one key of a simulated history, in which some thirty requests wait at once, from moment 81 to 241.
// This order of the writes explains it: delete 3 5 10 13 delete 14 2 19 20 21 22 24 26 23 31.
const pileUp = `
	2-3:= 7-8:delete 9-231:+2 15-16:+3 22-23:+5 25-26:=3,5 36-37:=3,5 57-:+9 59-60:=3,5 77-78:+10 79-80:=3,5,10
	81-209:= 83-208:= 84-224:= 91-206:delete 96-205:=3,5,10,13 98-204:+13 99-232:=3,5,10 105-230:+14 106-222:=
	117-219:= 118-221:= 120-217:= 121-239:= 122-218:= 123-240:= 134-241:= 135-220:= 141-216:= 143-238:=
	144-200:=3,5,10 146-215:= 150-227:=3,5,10 154-237:= 160-214:= 163-213:= 168-236:= 173-212:= 175-211:=
	180-226:=3,5,10 187-210:=3,5,10 190-225:=3,5,10 251-252:+19 253-254:+20 255-256:+21 258-259:+22 260-325:+23
	263-298:+24 266-267:=14,2,19,20,21,22 269-270:=14,2,19,20,21,22 271-272:=14,2,19,20,21,22 277-290:+26
	282-283:=14,2,19,20,21,22,24 318-319:=14,2,19,20,21,22,24,26 330-331:=14,2,19,20,21,22,24,26,23
	332-333:=14,2,19,20,21,22,24,26,23 336-337:=14,2,19,20,21,22,24,26,23 345-346:+31
	371-372:=14,2,19,20,21,22,24,26,23,31 373-374:=14,2,19,20,21,22,24,26,23,31
`

// fewTries takes some milliseconds.
const fewTries = 100_000

// inDoubt returns writes and deletes that were never acknowledged, spread over the moments of pileUp.
func inDoubt() string {
	var text strings.Builder
	for i := range 30 {
		fmt.Fprintf(&text, " %d-:delete %d-:+%d ", 10*i, 10*i+1, 100+i)
	}
	return text.String()
}

func expectVerdict(t *testing.T, text string, want error) {
	t.Helper()
	if got := checkKeyWithin(parseEvents(text), fewTries); !errors.Is(got, want) {
		t.Errorf("want %v, got %v", want, got)
	}
}

func TestCheckerAcceptsAPileUpAtOnce(t *testing.T) {
	expectVerdict(t, pileUp, nil)
	expectVerdict(t, pileUp+inDoubt(), nil)
}

func TestCheckerRefusesFaultsInAPileUp(t *testing.T) {
	const kept = "14,2,19,20,21,22,24,26,23"
	for name, plant := range map[string]struct{ old, faulty string }{
		"a lost write":                   {kept + ",31", kept},
		"a write lost in the middle":     {"19,20,21", "19,21"},
		"a stale read":                   {"79-80:=3,5,10", "79-80:=3,5"},
		"a stale read after the wait":    {"336-337:=" + kept, "336-337:=14,2"},
		"a doubled increment":            {",31", ",31,31"},
		"a resurrected value":            {"373-374:=" + kept + ",31", "373-374:=3,5,10,13"},
		"a row that goes and comes back": {"332-333:=" + kept, "332-333:="},
		"a read of a later write":        {"59-60:=3,5", "59-60:=3,5,10"},
		"a number that nobody wrote":     {",31", ",31,99"},
		"writes out of order":            {"19,20", "20,19"},
		"a fork during the wait":         {"144-200:=3,5,10", "144-200:=3,5,10,14"},
		"a write in doubt, seen twice":   {"187-210:=3,5,10", "187-210:=3,5,10,13,9 400-401:=" + kept + ",31,9"},
	} {
		t.Run(name, func(t *testing.T) {
			faulty := strings.ReplaceAll(pileUp, plant.old, plant.faulty)
			expectVerdict(t, faulty, errNoOrder)
			expectVerdict(t, faulty+inDoubt(), errNoOrder)
		})
	}
}

func TestCheckerLetsEachDeleteInDoubtActOnce(t *testing.T) {
	const deletes = 40
	var text strings.Builder
	for i := range deletes {
		fmt.Fprintf(&text, "%d-:delete ", i)
	}
	vanish := func(number int) {
		at := 100 * number
		fmt.Fprintf(&text, "%d-%d:+%d %d-%d:= ", at, at+1, number, at+2, at+3)
	}
	for number := 1; number <= deletes; number++ {
		vanish(number)
	}
	expectVerdict(t, text.String(), nil)
	vanish(deletes + 1)
	expectVerdict(t, text.String(), errNoOrder)
}

func TestCheckerLetsEachWriteInDoubtLandOnce(t *testing.T) {
	var text strings.Builder
	for number := 1; number <= 20; number++ {
		fmt.Fprintf(&text, "%d-:+%d %d-:delete ", number, number, number)
		fmt.Fprintf(&text, "%d-%d:=%d ", 100*number, 100*number+1, number)
	}
	text.WriteString("9000-9001:= ")
	expectVerdict(t, text.String(), nil)
	expectVerdict(t, text.String()+"9002-9003:=20", errNoOrder)
}

func TestCheckerSaysWhenItCannotDecide(t *testing.T) {
	if err := checkKeyWithin(parseEvents(pileUp), 10); !errors.Is(err, errUndecided) {
		t.Errorf("want %v, got %v", errUndecided, err)
	}
}

func TestCheckerRefusesANumberThatTwoWritesAdd(t *testing.T) {
	if checkKey(parseEvents("1-2:+5 3-4:delete 5-6:+5")) == nil {
		t.Error("the checker accepts it, though its shortcuts hold only if each number is added once")
	}
}

// someOrderExplains is the definition, with none of the checker's shortcuts: it tries every order.
func someOrderExplains(trail string, left []*event) bool {
	if !slices.ContainsFunc(left, func(e *event) bool { return e.end != never }) {
		return true
	}
	for i, e := range left {
		tooEarly := slices.ContainsFunc(left, func(other *event) bool { return other.end < e.began })
		if tooEarly || e.finds != nil && *e.finds != trail {
			continue
		}
		if someOrderExplains(trailAfter(trail, e), slices.Concat(left[:i], left[i+1:])) {
			return true
		}
	}
	return false
}

func trailAfter(trail string, e *event) string {
	switch {
	case e.finds != nil:
		return trail
	case e.adds == 0:
		return ""
	default:
		return extend(trail, e.adds)
	}
}

// smallHistory runs a few overlapping events on a key that sometimes drops a write or goes back to an old trail.
func smallHistory(r *rand.Rand) (events []*event) {
	trails := []string{""}
	for i := range 3 + r.IntN(7) {
		trail := trails[len(trails)-1]
		if r.IntN(4) == 0 {
			trail = trails[r.IntN(len(trails))]
		}
		e := &event{what: "delete", began: int64(2*i - r.IntN(6)), end: int64(2*i + r.IntN(6))}
		switch r.IntN(5) {
		case 0, 1:
			e.finds = &trail
			e.what = "read"
		case 2, 3:
			// 1, 11, 111: each is a prefix of the next as text, and must not count as one.
			e.adds = must(strconv.Atoi(strings.Repeat("1", i+1)))
			e.what = fmt.Sprint("write of ", e.adds)
		}
		if e.finds == nil && r.IntN(3) == 0 {
			e.end = never
		}
		trails = append(trails, trailAfter(trail, e))
		events = append(events, e)
	}
	return events
}

func TestCheckerAgreesWithTryingEveryOrder(t *testing.T) {
	const histories = 20_000
	refused := 0
	for seed := range uint64(histories) {
		events := smallHistory(rand.New(rand.NewPCG(seed, 0)))
		var want error
		if !someOrderExplains("", events) {
			want = errNoOrder
			refused++
		}
		if got := checkKey(events); !errors.Is(got, want) {
			t.Fatalf("seed %d: want %v for %v, got %v", seed, want, events, got)
		}
	}
	if refused < histories/50 || refused > histories/2 {
		t.Errorf("%d of %d histories have no order, which leaves one verdict barely tested", refused, histories)
	}
}
