package retention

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
