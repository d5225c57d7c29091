package nodes

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/anishathalye/porcupine"
)

// event is what one request did to one key, between two moments of a history.
type event struct {
	// It adds a number, finds a trail, or else deletes the row.
	adds       int
	finds      *string
	what       string
	began, end int64
}

// never is the end of a write that was not acknowledged. It may take effect at any time, once, or not at all.
const never = math.MaxInt64

func (e *event) deletes() bool { return e.adds == 0 && e.finds == nil }

func (e *event) String() string {
	end := strconv.FormatInt(e.end, 10)
	if e.end == never {
		end = "ever"
	}
	line := fmt.Sprintf("from %4d to %4s %s", e.began, end, e.what)
	if e.finds != nil {
		line += fmt.Sprintf(" finds %q", *e.finds)
	}
	return line
}

func extend(trail string, number int) string {
	return strings.TrimPrefix(trail+","+strconv.Itoa(number), ",")
}

// leadsTo reports whether the later trail is the earlier one, or grows from it. The earlier one is not empty.
func leadsTo(earlier, later string) bool {
	rest, ok := strings.CutPrefix(later, earlier)
	return ok && (rest == "" || rest[0] == ',')
}

var (
	errNoOrder   = errors.New("no order explains these events")
	errUndecided = errors.New("the checker cannot decide whether an order explains these events")
)

// mostTries bounds the search for one key. It counts tries and not seconds, so a busy machine has the same verdict.
const mostTries = 5_000_000

// checkKey fails unless the events can be put in an order that the model and their times allow.
func checkKey(events []*event) error { return checkKeyWithin(events, mostTries) }

func checkKeyWithin(events []*event, tries int) error {
	s, err := newSearch(events)
	if err != nil {
		return err
	}
	var operations []porcupine.Operation
	var lines []string
	for i, e := range s.events {
		operations = append(operations, porcupine.Operation{Input: i, Call: e.began, Return: e.end})
		lines = append(lines, e.String())
	}
	model := porcupine.Model{
		Init: func() any { return progress{placed: strings.Repeat("0", len(s.events))} },
		Step: func(state, input, _ any) (bool, any) {
			// Refusing every step ends the search.
			tries--
			if tries < 0 {
				return false, state
			}
			return s.step(state.(progress), input.(int))
		},
	}
	if porcupine.CheckOperations(model, operations) {
		return nil
	}
	verdict := errNoOrder
	if tries < 0 {
		verdict = errUndecided
	}
	return fmt.Errorf("%w:\n%s", verdict, strings.Join(lines, "\n"))
}

// search is the model of one key: a trail, on which each event takes effect at one moment.
//
// Left alone, Porcupine tries every subset of the events that overlap, and a paused node makes dozens overlap.
// So the model also refuses steps that cannot lead to an order, and those that only permute one. No verdict changes.
type search struct {
	// events are sorted by their beginnings, and then their ends.
	events []*event
	// seen has, for each number that a read found, the trail up to it.
	seen map[int]string
}

// unseen stands for every trail that ends in a number which no read found. No read can follow any of them.
const unseen = "?"

// progress is the trail after some of the events. placed has a 1 for each of those, and a 0 for each of the others.
type progress struct{ trail, placed string }

func newSearch(events []*event) (*search, error) {
	s := &search{seen: map[int]string{}}
	added := map[int]bool{}
	for _, e := range events {
		if e.adds != 0 && added[e.adds] {
			return nil, fmt.Errorf("two writes add %d, and the checker needs each to have its own number", e.adds)
		}
		added[e.adds] = true
		if e.finds == nil {
			continue
		}
		trail := ""
		for _, number := range numbersIn(*e.finds) {
			trail = extend(trail, number)
			s.seen[number] = trail
		}
	}
	// A write that nobody saw or was promised explains nothing, and can always come last.
	s.events = slices.DeleteFunc(slices.Clone(events), func(e *event) bool { return e.end == never && s.addsUnseen(e) })
	slices.SortStableFunc(s.events, func(a, b *event) int {
		return cmp.Or(cmp.Compare(a.began, b.began), cmp.Compare(a.end, b.end))
	})
	return s, nil
}

func (s *search) addsUnseen(e *event) bool { return e.adds != 0 && s.seen[e.adds] == "" }

func (s *search) step(p progress, i int) (bool, progress) {
	trail, ok := s.apply(p.trail, s.events[i])
	if !ok || s.delaysRead(p, i) || s.jumpsTwin(p, i) || s.strandsRead(p, trail) {
		return false, p
	}
	return true, progress{trail: trail, placed: p.placed[:i] + "1" + p.placed[i+1:]}
}

func (s *search) apply(trail string, e *event) (after string, ok bool) {
	switch {
	case e.finds != nil:
		return trail, *e.finds == trail
	case e.deletes():
		return "", true
	case s.addsUnseen(e):
		return unseen, true
	default:
		return s.seen[e.adds], extend(trail, e.adds) == s.seen[e.adds]
	}
}

// delaysRead reports whether event i would come before the first read that can be placed now.
// A read changes nothing, so an order that places it later can as well place it here.
func (s *search) delaysRead(p progress, i int) bool {
	firstEnd := int64(never)
	for j, e := range s.events {
		switch {
		case p.placed[j] == '1':
			continue
		case e.began > firstEnd:
			return false
		case e.finds != nil && *e.finds == p.trail:
			return j != i
		}
		firstEnd = min(firstEnd, e.end)
	}
	return false
}

// twins reports whether two events are writes that do the same to every trail.
func (s *search) twins(a, b *event) bool {
	return a.deletes() && b.deletes() || s.addsUnseen(a) && s.addsUnseen(b)
}

// jumpsTwin reports whether event i would come before a twin that began no later and ended no later.
// In any order that has them so, the two can swap moments, so it is enough to try them the other way round.
func (s *search) jumpsTwin(p progress, i int) bool {
	for j, earlier := range s.events[:i] {
		if p.placed[j] == '0' && earlier.end <= s.events[i].end && s.twins(earlier, s.events[i]) {
			return true
		}
	}
	return false
}

// strandsRead reports whether going on to the next trail leaves a read that can no longer be placed.
// Each number is added once, so only the empty trail ever comes back.
func (s *search) strandsRead(p progress, next string) bool {
	if p.trail == "" || p.trail == next {
		return false
	}
	grows := leadsTo(p.trail, next)
	for j, e := range s.events {
		waits := p.placed[j] == '0' && e.finds != nil && leadsTo(p.trail, *e.finds)
		if waits && (!grows || !leadsTo(next, *e.finds)) {
			return true
		}
	}
	return false
}
