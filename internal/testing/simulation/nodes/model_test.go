package nodes

import (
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

// oneKey is the model: a key's trail, on which each event takes effect at one moment. seen has, for each number
// that a read found, the trail up to it. No read can follow any other trail, so all those are one state.
func oneKey(seen map[int]string) porcupine.Model {
	const unseen = "?"
	return porcupine.Model{
		Init: func() any { return "" },
		Step: func(state, input, _ any) (bool, any) {
			switch trail, e := state.(string), input.(*event); {
			case e.finds != nil:
				return *e.finds == trail, trail
			case e.adds == 0:
				return true, ""
			case seen[e.adds] == "":
				return true, unseen
			default:
				return extend(trail, e.adds) == seen[e.adds], seen[e.adds]
			}
		},
	}
}

func extend(trail string, number int) string {
	return strings.TrimPrefix(trail+","+strconv.Itoa(number), ",")
}

// checkKey fails unless the events can be put in an order that the model and their times allow.
func checkKey(events []*event) error {
	seen := map[int]string{}
	for _, e := range events {
		if trail := ""; e.finds != nil {
			for _, number := range numbersIn(*e.finds) {
				trail = extend(trail, number)
				seen[number] = trail
			}
		}
	}
	var operations []porcupine.Operation
	var lines []string
	for _, e := range events {
		// Leaving out the writes that nobody saw or was promised keeps the search short.
		if e.adds != 0 && e.end == never && seen[e.adds] == "" {
			continue
		}
		operations = append(operations, porcupine.Operation{Input: e, Call: e.began, Return: e.end})
		line := fmt.Sprintf("from %4d to %4s %s", e.began, strings.Replace(fmt.Sprint(e.end), fmt.Sprint(int64(never)), "ever", 1), e.what)
		if e.finds != nil {
			line += fmt.Sprintf(" finds %q", *e.finds)
		}
		lines = append(lines, line)
	}
	if porcupine.CheckOperations(oneKey(seen), operations) {
		return nil
	}
	slices.Sort(lines)
	return fmt.Errorf("no order explains:\n%s", strings.Join(lines, "\n"))
}
