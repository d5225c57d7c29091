package commitlog

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

// commitNamed commits the ids in [from, to).
func commitNamed(l *Log, from, to int) {
	var entries []Entry
	for id := from; id < to; id++ {
		entries = append(entries, named(l, strconv.Itoa(id)))
	}
	for some := range slices.Chunk(entries, 64) {
		check(try(l, Commit{Entries: some}))
	}
}

// pushOut moves the entries so far to an archive.
func pushOut(l *Log) {
	check(try(l, Commit{Entries: make([]Entry, 2*recentEntries)}))
	checkpoint(l)
}

func tryID(l *Log, id string, settled uint32) error {
	e := named(l, id)
	e.Settled = settled
	return try(l, Commit{Entries: []Entry{e}})
}

// Race 24.
func TestR19SettlingRefusesEarlierAttemptsOnly(t *testing.T) {
	eachKind(t, func(n *namespace) {
		l := n.start()
		expect.Equal(n, "settled", must(l.Settle(ctx, "a")).Settled, 1)
		expect.Error(n, tryID(l, "a", 0), errs.ErrRetry)
		pushOut(l)
		expect.Equal(n, "settled", must(l.Settle(ctx, "a")).Settled, 2)
		pushOut(l)
		l = n.afterCrash()
		expect.Error(n, tryID(l, "a", 1), errs.ErrRetry)
		check(tryID(l, "a", 2))
		pushOut(l)
		expect.Equal(n, "the outcome", must(l.Settle(ctx, "a")).Digest, "of a")
		expect.Error(n, tryID(l, "a", 3), ErrCommitted)
		expect.Error(n, try(l, Commit{Entries: []Entry{named(l, "b"), named(l, "b")}}), ErrCommitted)
	})
}

func TestR19AnIDIsKeptForItsRetentionAndNoLonger(t *testing.T) {
	eachKind(t, func(n *namespace) {
		l := n.start()
		commitNamed(l, 0, 1)
		pushOut(l)
		n.elapsed.Add(int64(IDRetention))
		commitNamed(l, 1, 2)
		pushOut(l) // One index now covers both archives.
		expect.Error(n, tryID(l, "0", 0), ErrCommitted)
		n.elapsed.Add(int64(2 * time.Hour))
		pushOut(l)
		expect.Equal(n, "the old id is stored", n.holds("of 0"), false)
		l = n.afterCrash()
		check(tryID(l, "0", 0))
		expect.Error(n, tryID(l, "1", 0), ErrCommitted)
		n.elapsed.Add(int64(2 * IDRetention))
		pushOut(l)
		expect.Equal(n, "files", len(must(n.bucket.List(ctx, "commits/ids"))), 0)
		expect.Equal(n, "indexes", len(l.state.Indexes)+len(l.indexes), 0)
	})
}

func TestR19TheIDsOfADroppedTableAreFree(t *testing.T) {
	t.Parallel()
	l := newNamespace(t, false).start()
	both := named(l, "both")
	both.Tables = append(both.Tables, TableResult{UUID: right.UUID})
	check(errors.Join(try(l, Commit{Entries: []Entry{named(l, "one"), both}}), l.Forget(ctx, left.UUID)))
	check(tryID(l, "one", 0))
	expect.Error(t, tryID(l, "both", 0), ErrCommitted)
}

func TestR19CostsStaySmallAsArchivesGrowInNumber(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, false)
	l := n.start()
	commitParts(l)
	const archives, each = 2*mostIndexed + 7, 3
	for archive := range archives {
		var entries []Entry
		for id := range each {
			entries = append(entries, named(l, strconv.Itoa(archive*each+id)))
		}
		check(l.writeArchive(ctx, entries))
	}
	pushOut(l)
	expect.Equal(t, "indexes, and those in memory", fmt.Sprint(len(l.state.Indexes), len(l.indexes)), "5 5")
	before := n.bucket.Counts()
	pushOut(l)
	expect.Equal(t, "listings by the next checkpoint, which lists the pins", n.bucket.Counts().List-before.List, 1)
	l = n.afterCrash()
	expect.Equal(t, "a new id", must(l.Find(ctx, "new")).ID, "")
	expect.Equal(t, "requests for it", n.bucket.Counts().Get-before.Get, 5)
	for id := range archives * each {
		expect.Equal(t, "an old id", must(l.Find(ctx, strconv.Itoa(id))).Digest, fmt.Sprint("of ", id))
	}
	expect.Equal(t, "requests for those", n.bucket.Counts().Get-before.Get, 5+archives*each)
	ended, _, err := l.Recent(ctx, left.UUID, 50)
	check(err)
	for i, e := range slices.Backward(ended) {
		expect.Equal(t, "a recent id", e.ID, strconv.Itoa(archives*each-50+i))
	}
	expect.Equal(t, "recent ids", len(ended), 50)
}

func TestR19ALostArchiveOrIndexIsDamageAndStopsNoOtherCommit(t *testing.T) {
	t.Parallel()
	for lost := range 2 {
		n := newNamespace(t, false)
		l := n.start()
		commitNamed(l, 0, 1)
		pushOut(l)
		check(n.bucket.Delete(ctx, "commits/ids/"+must(n.bucket.List(ctx, "commits/ids"))[lost].Name))
		l = n.afterCrash()
		expect.Error(t, tryID(l, "0", 0), ErrDamaged)
		fresh := named(l, "fresh")
		fresh.Fresh = true
		check(try(l, Commit{Entries: []Entry{fresh}}))
		pushOut(l)
		expect.Error(t, tryID(l, "0", 0), ErrDamaged)
	}
}

func TestRecentListsAbortsAndRunningAttempts(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, false)
	l := n.start()
	commitNamed(l, 0, 1)
	l.NoteAbort(named(l, "failed"))
	must(l.Begin(ctx, []Entry{named(l, "running")}))
	ended, running, err := l.Recent(ctx, left.UUID, 10)
	check(err)
	expect.Equal(t, "the entries", fmt.Sprintln(len(ended), ended[0].Committed, ended[1].Committed, running[0].ID), "2 true false running\n")
	l.Tidy()
	l = n.afterCrash()
	ended, _, err = l.Recent(ctx, left.UUID, 1)
	check(err)
	expect.Equal(t, "the last entry", ended[0].ID, "failed")
	check(tryID(l, "failed", 0))
}
