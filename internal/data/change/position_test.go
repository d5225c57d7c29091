package change

import (
	"encoding/binary"
	"testing"
)

func stream(commit, offset, transaction uint64) Position {
	return Position{Commit: commit, Offset: offset, Transaction: transaction}
}

func counted(commit, offset, transaction, order, head uint64) Position {
	return Position{Commit: commit, Offset: offset, Transaction: transaction, Order: order, Head: head}
}

func snapshot(lsn uint64) Position { return Position{Commit: lsn} }

// numbered counts a source's events from its start. An event's hash is its place.
func numbered(events ...Position) []Position {
	var counter Counter
	for i, p := range events {
		events[i] = counter.Next(p, func() uint64 { return uint64(i) })
	}
	return events
}

func TestEachEventFollowsAllBeforeItAndNoneAfter(t *testing.T) {
	for name, events := range map[string][]Position{
		"postgres": numbered(
			snapshot(100), snapshot(100),
			stream(0, 90, 1), stream(0, 120, 1), // It began before the snapshot.
			stream(130, 140, 3), stream(130, 140, 3), stream(130, 150, 3),
			stream(160, 110, 2), stream(160, 170, 2), // It began earlier, and committed later.
			snapshot(200), stream(0, 210, 4)),
		"no snapshot": numbered(stream(0, 50, 1), stream(60, 40, 2), stream(70, 80, 3)),
		"no sequence": numbered(snapshot(5), stream(0, 6, 7), stream(0, 7, 7), stream(0, 7, 7)),
		"binlog":      numbered(stream(1, 900, 0), stream(1, 900, 0), stream(2, 4, 0)),
	} {
		for i, p := range events {
			if !p.Follows(Position{}) {
				t.Errorf("%s: event %d does not follow nothing", name, i)
			}
			for j, last := range events {
				if p.Follows(last) != (i > j) {
					t.Errorf("%s: event %d after event %d: got %v", name, i, j, i <= j)
				}
			}
		}
	}
}

func TestAConnectorThatHasRestarted(t *testing.T) {
	last := Position{Commit: 500, Offset: 600, Transaction: 9, Order: 6, Head: 1}
	for name, c := range map[string]struct {
		p    Position
		want bool
	}{
		"names an older commit, for the rest of the transaction": {counted(300, 610, 9, 2, 5), true},
		"names an older commit, for what was applied":            {counted(300, 590, 9, 2, 5), false},
		"resumes inside a run":                                   {counted(500, 600, 9, 2, 2), true},
		"has lost its offsets":                                   {counted(0, 700, 10, 2, 5), true},
		"repeats its first transaction":                          {counted(0, 50, 1, 2, 5), false},
	} {
		if got := c.p.Follows(last); got != c.want {
			t.Errorf("a connector that %s: got %v", name, got)
		}
	}
	if kept := counted(300, 610, 9, 2, 5).After(last); kept.Commit != 500 {
		t.Errorf("the stored commit fell to %d", kept.Commit)
	}
}

func TestMarksRoundTripAndDamageIsRefused(t *testing.T) {
	for _, m := range []Mark{
		{Op: Delete}, {Op: Delete, Check: MayMatch}, {Op: Truncate, SourcePartition: 7, Position: Position{1, 2, 3, 4, 5, 6, 7, Last}},
		{Unchanged: Names("").With("a").With("b"), Blank: Names("").With("c")},
	} {
		if got, err := ParseMark(m.Append(nil)); got != m || err != nil {
			t.Errorf("%v came back as %v, %v", m, got, err)
		}
	}
	for _, encoded := range [][]byte{nil, {byte(Truncate) + 1}, {0, 0}, Mark{Unchanged: "abc"}.Append(nil)[:positionedBytes+6]} {
		if _, err := ParseMark(encoded); err == nil {
			t.Errorf("%x was taken for a mark", encoded)
		}
	}
}

func TestAPositionWithoutTimesIsStillRead(t *testing.T) {
	var stored []byte
	for _, part := range []uint64{500, 600, 9, 6, 1} {
		stored = binary.BigEndian.AppendUint64(stored, part)
	}
	last, err := ParsePosition(stored)
	if err != nil || last != counted(500, 600, 9, 6, 1) {
		t.Fatalf("got %v, %v", last, err)
	}
	replayed, next := Position{Commit: 400, Offset: 450, Order: 2, Time: 70}, Position{Commit: 700, Offset: 710, Order: 2, Time: 80}
	reread := Position{Commit: 400, Offset: 450, ReadAt: 75, Flags: Reread}
	if replayed.Follows(last) || replayed.Diverges(last) || reread.Follows(last) || !next.Follows(last) {
		t.Error("events with times are misplaced against it")
	}
}
