// Package retention decides what a table keeps, and why. It does no I/O.
package retention

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/tarn-db/tarn/internal/base/ids"
)

// Rule is a reason to keep something. The empty rule means that it goes.
type Rule string

// The rules, strongest first. Those named after an option are times, which a Policy can shorten.
const (
	Readable           Rule = "readable"
	Current            Rule = "current"
	Pending            Rule = "pending"
	Pinned             Rule = "pinned"
	Leased             Rule = "leased"
	Tagged             Rule = "tagged"
	Untiered           Rule = "untiered"
	Work               Rule = "work-in-progress"
	Frozen             Rule = "gc-disabled"
	Unreadable         Rule = "unreadable"
	KV                 Rule = "kv"
	SnapshotRetention  Rule = "snapshot.retention"
	ChangelogRetention Rule = "changelog.retention"
	Grace              Rule = "gc.grace"
	ForeignGrace       Rule = "gc.foreign-grace"
	SetAside           Rule = "set-aside"
)

var strength = []Rule{
	Readable, Current, Pending, Pinned, Leased, Tagged, Untiered, Work, Frozen, Unreadable, KV, SnapshotRetention, ChangelogRetention, Grace, ForeignGrace, SetAside, "",
}

// Compare orders rules, strongest first.
func Compare(a, b Rule) int { return cmp.Compare(slices.Index(strength, a), slices.Index(strength, b)) }

// Stronger returns the stronger of two rules.
func Stronger(a, b Rule) Rule {
	if a == "" || b != "" && a != b && Compare(b, a) < 0 {
		return b
	}
	return a
}

// explanation tells a newcomer what some stored bytes are, and what would free them.
type explanation struct{ meaning, freedBy string }

// reasons explains each rule of retention, and the other reasons of api.Usage.
var reasons = map[Rule]explanation{
	"live":        {"the table's rows, in the lake", ""},
	"masked":      {"deleted or replaced rows, in files that also hold live ones", "tarn compact --full, then gc"},
	"metadata":    {"manifests, deletion vectors and row positions", ""},
	"state":       {"the local indexes, which can be rebuilt", ""},
	"checkpoint":  {"a copy of the KV, for a fast recovery", ""},
	"collectable": {"what no rule keeps any more", "the next gc"},

	Readable:           {"the snapshot that reads start from", ""},
	Current:            {"the lake table as other engines see it now", ""},
	Pending:            {"commits that reads have not switched to yet", "tarn tier, then gc"},
	Pinned:             {"kept for reads at a pin", "the pin's expiry or tarn unpin, then gc"},
	Leased:             {"in use by a running read or compaction", "its end, then gc"},
	Tagged:             {"snapshots that have a tag or a branch", "dropping the tag or branch, then gc"},
	Untiered:           {"changelog files with changes that are not in the lake yet", "tarn tier, then gc"},
	Work:               {"new files that a running round or compaction may commit", "its end, then gc"},
	Frozen:             {"held because the lake table's gc.enabled is false", "setting it to true, then gc"},
	Unreadable:         {"held because a retained snapshot cannot be read", "that snapshot's expiry; see tarn verify"},
	KV:                 {"expired changelog that lookups still read rows from", "tarn gc"},
	SnapshotRetention:  {"older snapshots, for reading the past", "time, or tarn gc --older-than 0s"},
	ChangelogRetention: {"recent changes, for subscribers", "time, or tarn gc --older-than 0s"},
	Grace:              {"new files that are in no snapshot", "time, or tarn gc --older-than 0s"},
	ForeignGrace:       {"files in no snapshot, which another engine may be about to commit", "time, or tarn gc --older-than 0s"},
	SetAside:           {"damaged files that a recovery has set aside", "tarn gc --older-than 0s"},
}

// Meaning tells a newcomer what the bytes are that a rule keeps.
func (r Rule) Meaning() string { return reasons[r].meaning }

// FreedBy says what would free them, if anything.
func (r Rule) FreedBy() string { return reasons[r].freedBy }

// The kinds of thing, beside the lake format's own.
const (
	SnapshotKind   = "snapshot"
	ChangelogKind  = "changelog"
	RowPosKind     = "rowpos"
	RoundKind      = "round"
	TombstonesKind = "tombstones"
	StagedKind     = "staged"
	SetAsideKind   = "set-aside"
)

// Policy is a table's retention times.
type Policy struct {
	Now                        time.Time
	Snapshot, Changelog, Grace time.Duration
	// ForeignGrace is for a file that another engine may have written, and may yet commit.
	ForeignGrace time.Duration
	// SetAside is negative to keep what recovery has set aside.
	SetAside time.Duration
	// Late is how long after its files were written a commit can still land, where a gc cannot prevent that.
	Late time.Duration
	// Thrifty leaves expired changelog until freeing it is worth a rebuild of the KV.
	Thrifty bool
}

// past reports whether something from this time has been kept long enough. A clock may run back.
func (p Policy) past(since time.Time, keep time.Duration) bool {
	return keep == 0 || keep > 0 && p.Now.Sub(since) >= keep
}

// Inventory is everything that a table has.
type Inventory struct {
	// Snapshots has the oldest first.
	Snapshots []Snapshot
	Objects   []Object
	// Needed are keys that no snapshot's expiry frees. Superseded are old metadata files, oldest first.
	Needed, Superseded []string
	// Hold, if set, keeps every snapshot and object. Busy says that work in progress may name any unnamed one.
	Hold Rule
	Busy bool
	Logs []Log
	// Aside is what recovery has set aside.
	Aside []Object
}

// Snapshot is one commit.
type Snapshot struct {
	ID ids.SnapshotID
	// Replaced is when readers stopped starting from it.
	Replaced time.Time
	Pin      Rule
	// Keys are kept with it, and WhilePinned only while Tarn may read from it.
	Keys, WhilePinned []string
	// Incomplete means that Keys may lack some.
	Incomplete bool
}

// Object is a stored file.
type Object struct {
	Key, Kind string
	Bytes     int64
	Modified  time.Time
	// Foreign is set unless Tarn is known to have written it.
	Foreign bool
}

// Log is one tablet's changelog.
type Log struct {
	Segments []Segment
	// Tiered is the readable snapshot's offset, and Leased the least of all that are in use.
	Tiered, Leased ids.Offset
	// Pinned, if set, is the least offset that pins need.
	Pinned *ids.Offset
	// Floor is the offset from which the KV reads rows, and RebuildBytes what it costs to raise that to Tiered.
	Floor        ids.Offset
	RebuildBytes int64
}

// Segment is a file of a changelog, which no reader from End on needs.
type Segment struct {
	Object
	End ids.Offset
}

// Decision says whether one thing stays.
type Decision struct {
	Kind, Name string
	Bytes      int64
	Keep       Rule
}

// Plan has a decision for each thing in an inventory, in the same order.
type Plan struct {
	Snapshots, Objects, Aside []Decision
	Logs                      [][]Decision
	// Staged is for the caller to add: the files of unexpired loads from /live, and of loads at pins.
	Staged []Decision
}

// All lists the plan's decisions.
func (p Plan) All() []Decision {
	return slices.Concat(p.Snapshots, p.Objects, p.Staged, slices.Concat(p.Logs...), p.Aside)
}

// mostMetadataFiles bounds the old metadata files, each of which lists every snapshot of its time.
const mostMetadataFiles = 100

// Decide applies the retention rules.
func Decide(inventory Inventory, policy Policy) (plan Plan) {
	// named has the empty rule for an object whose snapshots all go.
	named, hold := map[string]Rule{}, inventory.Hold
	name := func(keys []string, rule Rule) {
		for _, key := range keys {
			named[key] = Stronger(named[key], rule)
		}
	}
	name(inventory.Needed, Current)
	for _, s := range inventory.Snapshots {
		keep := cmp.Or(s.Pin, inventory.Hold)
		if keep == "" && !policy.past(s.Replaced, policy.Snapshot) {
			keep = SnapshotRetention
		}
		name(s.Keys, keep)
		if s.Incomplete && keep != "" {
			hold = Stronger(hold, Unreadable)
		}
		name(s.WhilePinned, s.Pin)
		plan.Snapshots = append(plan.Snapshots, Decision{Kind: SnapshotKind, Name: strconv.FormatInt(int64(s.ID), 10), Keep: keep})
	}
	recent := inventory.Superseded[max(len(inventory.Superseded)-mostMetadataFiles, 0):]
	name(inventory.Superseded, "")
	for _, o := range inventory.Objects {
		keep, known := named[o.Key]
		switch {
		case keep != "":
		case hold != "":
			keep = hold
		case known && !policy.past(o.Modified, policy.Snapshot) && slices.Contains(recent, o.Key):
			keep = SnapshotRetention
		case known:
		case inventory.Busy || !policy.past(o.Modified, policy.Late):
			keep = Work
		// Only Tarn makes these, so nobody can be about to commit one.
		case o.Kind == RowPosKind || o.Kind == TombstonesKind:
		case !policy.past(o.Modified, policy.Grace):
			keep = Grace
		case o.Foreign && !policy.past(o.Modified, policy.ForeignGrace):
			keep = ForeignGrace
		}
		plan.Objects = append(plan.Objects, Decision{o.Kind, o.Key, o.Bytes, keep})
	}
	for _, log := range inventory.Logs {
		plan.Logs = append(plan.Logs, decideLog(log, policy))
	}
	for _, o := range inventory.Aside {
		decision := Decision{SetAsideKind, o.Key, o.Bytes, SetAside}
		if policy.past(o.Modified, policy.SetAside) {
			decision.Keep = ""
		}
		plan.Aside = append(plan.Aside, decision)
	}
	return plan
}

// A thrifty policy rebuilds a KV to free a quarter of what that costs, or changelog a week overdue.
const (
	rebuildShare = 4
	mostOverdue  = 7 * 24 * time.Hour
)

// decideLog removes only a prefix.
func decideLog(log Log, policy Policy) []Decision {
	decisions := make([]Decision, len(log.Segments))
	var earlier Rule
	var underFloor []int
	var freed int64
	for i, s := range log.Segments {
		keep := earlier
		switch {
		case s.End > log.Tiered:
			keep = Untiered
		case log.Pinned != nil && s.End > *log.Pinned:
			keep = Pinned
		case s.End > log.Leased:
			keep = Leased
		case !policy.past(s.Modified, policy.Changelog):
			keep = cmp.Or(keep, ChangelogRetention)
		}
		if keep == "" && s.End > log.Floor {
			underFloor, freed = append(underFloor, i), freed+s.Bytes
		}
		decisions[i], earlier = Decision{ChangelogKind, s.Key, s.Bytes, keep}, keep
	}
	if policy.Thrifty && len(underFloor) > 0 && freed*rebuildShare < log.RebuildBytes &&
		!policy.past(log.Segments[underFloor[0]].Modified, policy.Changelog+mostOverdue) {
		for _, i := range underFloor {
			decisions[i].Keep = KV
		}
	}
	return decisions
}
