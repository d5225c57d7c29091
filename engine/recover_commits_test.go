package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/tarn-db/tarn/engine/commitlog"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

const commitLogDir = "/data/changelog/default/transactions"

// transfer is transaction id, which adds 1 to the keys 1 to 12 of both tables, and stores its id as a position.
func (l ledger) transfer(id string) api.TransactionResult {
	rows := numbered(1, 12, "%d 1")
	return must(l.transact(ctx, api.TransactionRequest{ID: id, Positions: []api.Position{{Source: "s", Value: []byte(id)}}},
		api.TableWrite{Table: "t", Rows: l.pairs(rows...)}, api.TableWrite{Table: "u", Rows: l.pairs(rows...)}))
}

// afterTransfers returns a ledger's rows.
func afterTransfers(n int) []string {
	return append(numbered(1, 12, "%d "+fmt.Sprint(n+1)), numbered(1, 12, "u %d "+fmt.Sprint(n))...)
}

// stopOn ends the process, which leaves this disk, runs harm, and starts another that has opened nothing.
func (f *fixture) stopOn(left *vfs.MemFS, harm func()) {
	_ = f.engine.Close()
	f.disk = left
	harm()
	f.start()
}

func (f *fixture) findings(name string) string {
	return fmt.Sprint(must(f.engine.Verify(ctx, name, api.VerifyOptions{})))
}

// recoverWithLoss requires a recovery to ask first, and to name some losses. It consents as often as it is asked.
func (f *fixture) recoverWithLoss(name string, losses ...string) {
	f.Helper()
	expect.Equal(f, "done without consent", must(f.engine.Recover(ctx, name, api.RecoverOptions{})).Done, false)
	expect.Equal(f, "it is still damaged", f.findings(name) != "[]", true)
	var named []string
	for done := false; !done; {
		r := must(f.engine.Recover(ctx, name, api.RecoverOptions{AcceptLoss: true}))
		named, done = append(named, r.Losses...), r.Done
	}
	wantError(f, errors.New(fmt.Sprint(named)), nil, losses...)
	expect.Equal(f, "the findings after the recovery", f.findings(name), "[]")
	if name == "t" {
		f.Table = must(f.engine.Table(ctx, "t"))
	}
}

// flipIn spoils the last place in a folder's segments that has some text.
func (f *fixture) flipIn(dir, text string) {
	for _, path := range slices.Backward(f.paths(dir, ".log")) {
		if at := bytes.LastIndex(f.readFile(path), []byte(text)); at >= 0 {
			f.flipBit(path, at)
			return
		}
	}
	f.Fatalf("no file in %s has %q", dir, text)
}

func (f *fixture) position() string { return string(must(f.engine.Position(ctx, "", "s"))) }

func TestACommitLogThatIsDamagedOutsideItsRecordsLosesNothing(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	l.transfer("first")
	l.transfer("second")
	l.stopOn(l.afterKill(), func() { l.flipIn(commitLogDir, changelog.Magic) })
	_, err := drain(must(l.engine.Table(ctx, "u")).Scan(ctx, api.Query{}))
	wantError(t, err, commitlog.ErrDamaged, "tarn recover")
	expect.Equal(t, "the part", must(l.engine.Verify(ctx, "t", api.VerifyOptions{}))[0].Part, "transactions")
	expect.Equal(t, "done", l.recover(api.RecoverOptions{}).Done, true)
	l.same("the rows", l.rows(), afterTransfers(2)...)
	expect.Equal(t, "a repeat", l.transfer("second").AlreadyCommitted, true)
	expect.Equal(t, "files set aside", strings.Count(fmt.Sprint(l.paths(commitLogDir, "")), disk.AsidePrefix), 1)
	l.collectAll()
	expect.Equal(t, "files set aside after a gc", strings.Count(fmt.Sprint(l.paths(commitLogDir, "")), disk.AsidePrefix), 0)
}

func TestARunningProcessMendsItsCommitLogFromMemory(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	l.transfer("first")
	l.flipIn(commitLogDir, `"first"`)
	expect.Equal(t, "the part", must(l.engine.Verify(ctx, "t", api.VerifyOptions{}))[0].Part, "transactions")
	expect.Equal(t, "done", l.recover(api.RecoverOptions{}).Done, true)
	l.transfer("second")
	l.crash()
	l.same("the rows", l.rows(), afterTransfers(2)...)
	expect.Equal(t, "a repeat", l.transfer("first").AlreadyCommitted, true)
}

func TestALostCommitRecordIsNamedAndItsBranchesAreDropped(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	l.transfer("first")
	l.transfer("second")
	l.stopOn(l.afterKill(), func() { l.flipIn(commitLogDir, `"second"`) })
	l.recoverWithLoss("t", "Namespace default loses records", "its share of transaction second")
	l.same("t", l.rowsOf("t"), numbered(1, 12, "%d 2")...)
	_, err := drain(must(l.engine.Table(ctx, "u")).Scan(ctx, api.Query{}))
	wantError(t, err, tablet.ErrUndecidable)
	l.recoverWithLoss("u", "its share of transaction second")
	l.same("the rows", l.rows(), afterTransfers(1)...)
	expect.Equal(t, "the position", l.position(), "first")
	expect.Equal(t, "the first is a repeat", l.transfer("first").AlreadyCommitted, true)
	expect.Equal(t, "the second is a repeat", l.transfer("second").AlreadyCommitted, false)
	l.crash()
	l.same("the rows", l.rows(), afterTransfers(2)...)
}

func TestACommitLogsRecoveryCanBeInterruptedAnywhere(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	l.transfer("first")
	l.reopen()
	l.transfer("second")
	l.transfer("third")
	l.stopOn(l.afterPowerLoss(), func() { l.flipIn(commitLogDir, `"second"`) })
	damaged := l.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))})
	var cuts []*vfs.MemFS
	l.watch(func(op errorfs.Op) error {
		if strings.HasPrefix(op.Path, commitLogDir) && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			cuts = append(cuts, l.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))}))
		}
		return nil
	})
	l.recover(api.RecoverOptions{AcceptLoss: true})
	l.watch(nil)
	expect.Equal(t, "it was interrupted a few times", len(cuts) > 5, true)
	for _, cut := range append(cuts, damaged) {
		l.stopOn(cut, func() {})
		// The rows of the second were in its record alone, so those of the third cannot follow.
		l.recoverWithLoss("t", "loses offsets")
		l.same("t", l.rowsOf("t"), numbered(1, 12, "%d 2")...)
		expect.Equal(t, "the first has committed", must(l.engine.Settle(ctx, "", "first")).Committed, true)
	}
}

func TestAMissingCommitLogStopsOnlyTheTablesThatNeedIt(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	l.transfer("first")
	l.reopen()
	must(l.increment("second", numbered(1, 12, "%d 1")...))
	l.stopOn(l.afterKill(), func() { check(l.disk.RemoveAll(commitLogDir)) })
	l.same("u", l.rowsOf("u"), numbered(1, 12, "%d 1")...)
	expect.Equal(t, "the part", must(l.engine.Verify(ctx, "t", api.VerifyOptions{}))[0].Part, "transactions")
	expect.Equal(t, "verify of u finds it too", strings.Contains(l.findings("u"), "commit log of namespace default is missing"), true)
	l.recoverWithLoss("t", "Their ids are forgotten", "its share of transaction second")
	l.same("the rows", l.rows(), afterTransfers(1)...)
}

func TestProposedColumnsWaitForTheirCommitLog(t *testing.T) {
	t.Parallel()
	l := newLedger(t)
	finish := l.paused(api.LoadRequest{LoadOptions: api.LoadOptions{Evolve: true}}, "id n w", numbered(1, 200, "%d 1 x"))
	midway := l.afterKill()
	check(finish())
	l.stopOn(midway, func() { check(l.disk.RemoveAll(commitLogDir)) })
	_, err := l.engine.Table(ctx, "t")
	wantError(t, err, commitlog.ErrDamaged, "is missing")
	l.recoverWithLoss("t", "rows or columns", "its share of transaction")
	l.expectAlways(ledgerRows...)
}

func TestADamagedArchiveForgetsOnlyItsIDs(t *testing.T) {
	t.Parallel()
	for _, flip := range []bool{false, true} {
		f := newCounter(t, 1)
		for i := range 600 {
			must(f.increment(fmt.Sprint("id-", i), "1 1"))
		}
		f.reopen()
		archive := f.paths(commitLogDir+"/ids", "")[0]
		f.reopen(func() { f.flipBit(archive+".index", 50) })
		expect.Equal(t, "done after damage to the index", f.recover(api.RecoverOptions{}).Done, true)
		expect.Equal(t, "an archived id is known", must(f.increment("id-0", "1 1")).AlreadyCommitted, true)
		if flip {
			f.flipBit(archive, 50)
		} else {
			check(f.disk.Remove(archive))
		}
		_, err := f.increment("id-0", "1 1")
		wantError(t, err, commitlog.ErrDamaged, errs.NothingWritten)
		must(f.increment("", "1 1"))
		f.recoverWithLoss("t", "forgets some ids")
		expect.Equal(t, "it was set aside", f.count("lake/_tarn/default/t/set-aside", "") == 2, flip)
		expect.Equal(t, "a recent id is known", must(f.increment("id-599", "1 1")).AlreadyCommitted, true)
		must(f.increment("new", "1 1"))
		f.same("the rows", f.scan(api.Query{}), "1 602")
	}
}

func (f *fixture) logDir(bucket int) string { return f.TabletConfig(bucket).LogDir }

func TestDamageThatTheCommitLogCanMendIsNoLoss(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T) *fixture {
		t.Parallel()
		f := newFixture(t, "id long, v string", api.TableSpec{})
		f.upsert("1 alone")
		must(f.Load(ctx, inBatches(f.columns(), 10, []string{"2 twice"}), api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: true}}))
		f.flipIn(f.logDir(0), "twice")
		plan := must(f.engine.Recover(ctx, "t", api.RecoverOptions{DryRun: true}))
		expect.Equal(t, "the plan", fmt.Sprint(plan.Steps, plan.Losses), "[Write the last transactions of bucket 0 again, from the commit log] []")
		return f
	}
	t.Run("alone", func(t *testing.T) {
		f := start(t)
		expect.Equal(t, "done", f.recover(api.RecoverOptions{}).Done, true)
		f.crash()
		f.expect("1 alone", "2 twice")
	})
	t.Run("beside other damage", func(t *testing.T) {
		f := start(t)
		f.flipIn(f.logDir(0), "alone")
		f.recoverWithLoss("t", "Bucket 0 loses offsets 0 to 1")
		f.expect()
	})
}

func TestALostChangelogTakesItsPartsOutOfTheCommitLog(t *testing.T) {
	t.Parallel()
	f := newCounter(t, 1)
	f.createTwin("u")
	must(f.transact(ctx, api.TransactionRequest{ID: "a"}, api.TableWrite{Table: "t", Rows: f.pairs("1 1", "2 1")}, api.TableWrite{Table: "u", Rows: f.pairs("1 1")}))
	pin := must(f.engine.Pin(ctx, "", api.PinOptions{})).ID
	f.stopOn(f.afterPowerLoss(), func() { check(errors.Join(f.disk.RemoveAll(f.logDir(0)), f.disk.RemoveAll("/data/state"))) })
	f.same("u", f.rowsOf("u"), "1 1")
	f.recoverWithLoss("t", "Bucket 0 loses offsets 0 to 1", "still counts as committed")
	f.expect()
	// This batch lies where the lost one did.
	f.upsert("3 1")
	f.crash()
	f.expect("3 1")
	expect.Equal(t, "committed", must(f.engine.Settle(ctx, "", "a")).Committed, true)
	_, err := f.tryScan(api.Query{At: pin})
	wantError(t, err, errs.ErrInvalid, "has been recovered")
	f.same("u at the pin", must(drain(must(f.engine.Table(ctx, "u")).Scan(ctx, api.Query{At: pin}))), "1 1")
}

func TestSalvageKeepsCommittedBranchesAndNoOther(t *testing.T) {
	t.Parallel()
	load := func(f *fixture, v string, progress func(applied, total int64)) error {
		// To delete no missing key still takes a step for each batch.
		options := api.LoadOptions{ID: v, NoTier: true, DeleteMissing: true, Progress: progress}
		return errorOf(f.Load(ctx, inBatches(f.columns(), 10, numbered(1, 100, "%d "+v)), api.LoadRequest{LoadOptions: options}))
	}
	start := func(t *testing.T) *fixture {
		t.Parallel()
		f := newFixture(t, "id long, v string", api.TableSpec{}, Limits{LoadBatchBytes: 400})
		f.upsert("1 tiered")
		f.tier()
		check(load(f, "first", nil))
		f.reopen()
		return f
	}
	undecided := func(f *fixture) (midway *vfs.MemFS) {
		check(load(f, "second", func(int64, int64) { midway = f.afterKill() }))
		return midway
	}
	t.Run("the commit log names the last", func(t *testing.T) {
		f := start(t)
		check(load(f, "second", nil))
		check(f.Anyone().At(0).Roll(ctx))
		f.stopOn(f.afterKill(), func() { f.flipBit(f.paths(f.logDir(0), ".log")[0], 10) })
		expect.Equal(t, "done", f.recover(api.RecoverOptions{}).Done, true)
		f.crash()
		f.expect(numbered(1, 100, "%d second")...)
	})
	t.Run("the last is undecided", func(t *testing.T) {
		f := start(t)
		f.stopOn(undecided(f), func() { f.flipIn(f.logDir(0), changelog.Magic) })
		f.recoverWithLoss("t", "its share of transaction second")
		f.expect(numbered(1, 100, "%d first")...)
	})
	t.Run("an aborted one lies before a damaged header", func(t *testing.T) {
		f := start(t)
		check(f.restartOn(undecided(f)))
		f.upsert("1 later")
		f.stopOn(f.afterKill(), func() { f.flipIn(f.logDir(0), changelog.Magic) })
		expect.Equal(t, "done", f.recover(api.RecoverOptions{}).Done, true)
		f.expect(append(numbered(2, 100, "%d first"), "1 later")...)
	})
	t.Run("a committed one is damaged in its middle", func(t *testing.T) {
		f := start(t)
		check(load(f, "second", nil))
		f.reopen(func() { f.flipIn(f.logDir(0), "first") })
		f.recoverWithLoss("t", "its share of transaction second")
		f.expect(numbered(1, 100, "%d first")...)
	})
}

func TestAPinLosesATableWhoseSnapshotsARecoveryLeavesBehind(t *testing.T) {
	t.Parallel()
	for _, moved := range []bool{false, true} {
		f := aged(t)
		pin := must(f.engine.Pin(ctx, "", api.PinOptions{})).ID
		if moved {
			check(f.engine.Close())
			must(vfs.Clone(f.disk, f.disk, "/data", "/copy"))
			check(f.disk.RemoveAll("/data"))
			f.config.Dir = "/copy"
			f.start()
		} else {
			f.harm(false, "SSTs", "state")
		}
		expect.Equal(t, "done", f.recover(api.RecoverOptions{}).Done, true)
		_, err := f.tryScan(api.Query{At: pin})
		wantError(t, err, errs.ErrInvalid, "has been recovered")
		f.expectSound(agedRows...)
	}
}

func TestAnyFlippedBitLeavesWholeTransactionsAndNamesWhatIsLost(t *testing.T) {
	t.Parallel()
	f := newCounter(t, 1, Limits{LoadBatchBytes: 100})
	rows := numbered(1, 8, "%d 1")
	// Each load adds 1 to every key. The second takes several steps, and the third is cancelled.
	for i, id := range []string{"a", "b", "c", "d", "e"} {
		cancelled, cancel := context.WithCancel(ctx)
		options := api.LoadOptions{ID: id, NoTier: true, SkipRefused: i == 1 || i == 2}
		if id == "c" {
			options.Progress = func(int64, int64) { cancel() }
		}
		_, err := f.Table.Load(cancelled, f.pairs(rows...), api.LoadRequest{LoadOptions: options})
		cancel()
		expect.Equal(t, id+" has failed", err != nil, id == "c")
		if id == "d" {
			f.reopen()
		}
	}
	sound, dirs, step := f.afterKill(), []string{f.logDir(0), commitLogDir}, 23
	for _, dir := range dirs {
		f.stopOn(sound, func() {})
		sizes := map[string]int{}
		for _, path := range f.paths(dir, ".log") {
			sizes[path] = len(f.readFile(path))
		}
		for path, size := range sizes {
			for at := 0; at < size; at += step {
				f.stopOn(sound.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 1))}), func() { f.flipBit(path, at) })
				var losses []string
				for done := false; !done; {
					r := f.recover(api.RecoverOptions{AcceptLoss: true})
					losses, done = append(losses, r.Losses...), r.Done
				}
				what, found, kept := fmt.Sprintf("after a flip at %d of %s, and the losses %q", at, path, losses), f.scan(api.Query{}), "4"
				if len(losses) > 0 && len(found) == 0 {
					continue
				} else if len(losses) > 0 {
					kept = strings.Fields(found[0])[1]
				}
				f.same(what, found, numbered(1, 8, "%d "+kept)...)
			}
		}
	}
}
