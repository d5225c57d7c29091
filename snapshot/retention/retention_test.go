package retention

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/base/ids"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func ago(hours int) time.Time { return now.Add(-time.Duration(hours) * time.Hour) }

func rules(decisions []Decision) string {
	var all []string
	for _, v := range decisions {
		all = append(all, cmp.Or(string(v.Keep), "-"))
	}
	return strings.Join(all, " ")
}

func TestObjects(t *testing.T) {
	usual := Policy{Now: now, Snapshot: 2 * time.Hour, Grace: 2 * time.Hour}
	for name, c := range map[string]struct {
		change func(*Inventory, *Policy)
		want   string
	}{
		"by default":      {func(*Inventory, *Policy) {}, "- snapshot.retention readable readable - - gc.grace - snapshot.retention"},
		"with no time":    {func(_ *Inventory, p *Policy) { *p = Policy{Now: ago(9)} }, "- - readable readable - - - - -"},
		"under a lease":   {func(i *Inventory, _ *Policy) { i.Snapshots[0].Pin = Leased }, "leased leased readable readable leased - gc.grace - snapshot.retention"},
		"in a compaction": {func(i *Inventory, _ *Policy) { i.Busy = true }, "- snapshot.retention readable readable - work-in-progress work-in-progress - snapshot.retention"},
		"with no fence":   {func(_ *Inventory, p *Policy) { *p = Policy{Now: now, Late: 2 * time.Hour} }, "- - readable readable - - work-in-progress - -"},
		"with a manifest lost": {
			func(i *Inventory, _ *Policy) { i.Snapshots[1].Incomplete = true },
			"unreadable snapshot.retention readable readable unreadable unreadable unreadable unreadable unreadable",
		},
	} {
		inventory := Inventory{
			Snapshots: []Snapshot{
				{ID: 1, Replaced: ago(3), Keys: []string{"old", "young", "live"}, WhilePinned: []string{"old.sst"}},
				{ID: 2, Replaced: ago(1), Keys: []string{"young", "live"}},
				{ID: 3, Replaced: ago(1), Keys: []string{"live"}, WhilePinned: []string{"live.sst"}, Pin: Readable},
			},
			Superseded: []string{"v1", "v2"},
			Objects: []Object{
				{Key: "old", Modified: ago(0)}, {Key: "young", Modified: ago(9)}, {Key: "live"}, {Key: "live.sst", Kind: RowPosKind},
				{Key: "old.sst", Kind: RowPosKind, Modified: ago(0)}, {Key: "old orphan", Modified: ago(3)}, {Key: "new orphan", Modified: ago(1)},
				{Key: "v1", Modified: ago(3)}, {Key: "v2", Modified: ago(1)},
			},
		}
		policy := usual
		c.change(&inventory, &policy)
		if got := rules(Decide(inventory, policy).Objects); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}

func TestChangelog(t *testing.T) {
	for _, c := range []struct {
		log     Log
		ages    [3]int
		thrifty bool
		want    string
	}{
		{Log{Tiered: 30, Leased: 30}, [3]int{30, 25, 1}, false, "- - changelog.retention"},
		{Log{Tiered: 25, Leased: 10}, [3]int{30, 30, 30}, false, "- leased untiered"},
		{Log{Tiered: 30, Leased: 30}, [3]int{1, 30, 30}, false, "changelog.retention changelog.retention changelog.retention"},
		{Log{Tiered: 30, Leased: 30, Floor: 10, RebuildBytes: 900}, [3]int{30, 30, 30}, true, "- kv kv"},
		{Log{Tiered: 30, Leased: 30, Floor: 10, RebuildBytes: 800}, [3]int{30, 30, 30}, true, "- - -"},
		{Log{Tiered: 30, Leased: 30, Floor: 10, RebuildBytes: 900}, [3]int{300, 200, 30}, true, "- - -"},
	} {
		for i, age := range c.ages {
			c.log.Segments = append(c.log.Segments, Segment{Object{Key: fmt.Sprint(i), Bytes: 100, Modified: ago(age)}, ids.Offset(10 * (i + 1))})
		}
		plan := Decide(Inventory{Logs: []Log{c.log}}, Policy{Now: now, Changelog: 24 * time.Hour, Thrifty: c.thrifty})
		if got := rules(plan.Logs[0]); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
