package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/unionread"
)

// lifecycle is a history that also has compactions, outside commits, checkpoints and gc.
type lifecycle struct {
	*history
	// held is a read that was planned earlier, and heldRows what it must give.
	held     *unionread.Plan
	heldRows []string
	did      map[string]int
}

func TestLifecycleAgreesWithTheModel(t *testing.T) {
	t.Parallel()
	for _, engine := range modelEngines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			did := map[string]int{}
			for seed := range *seeds {
				if testing.Short() && seed != 3 {
					continue
				}
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					l := &lifecycle{history: newHistory(t, engine, seed, 3, map[snapshot.Step]int{}), did: did}
					l.expiring, l.afterStep, l.stepsLeft = true, l.betweenSteps, 35
					for l.stepsLeft > 0 {
						l.next()
						l.verify()
					}
					l.finishRead()
					l.afterStep = nil
					l.tier()
					l.expectLake(l.model.lines(nil)...)
					expect.Equal(t, "findings", fmt.Sprint(must(l.engine.Verify(ctx, "t", api.VerifyOptions{}))), "[]")
				})
			}
			if len(did) < 5 && !testing.Short() {
				t.Errorf("the histories had only %v", did)
			}
		})
	}
}

func (l *lifecycle) next() {
	switch roll := l.schedule.IntN(30); {
	case roll < 4:
		l.survive(l.Tier(ctx))
	case roll < 7:
		l.survive(l.Compact(ctx, api.CompactOptions{Full: roll == 4}))
	case roll < 10:
		l.collect()
	case roll < 12:
		l.rewriteOutside()
	case roll < 14:
		l.deleteOutside()
	case roll < 16:
		l.finishRead()
		l.held, l.heldRows = must(l.Plan(ctx, api.Query{})), l.model.lines(nil)
	case roll == 16:
		must(l.Checkpoint(ctx))
	case roll < 20:
		l.finishRead()
		[]func(){func() { l.reopen() }, l.crash, l.loseState}[roll-17]()
	default:
		l.step()
	}
}

func (l *lifecycle) survive(_ any, err error) {
	if errors.Is(err, errInjected) {
		l.finishRead()
		l.crash()
	} else {
		check(err)
	}
}

func (l *lifecycle) betweenSteps(step snapshot.Step) error {
	if step != snapshot.Rewrite {
		return l.history.betweenSteps(step)
	}
	l.did["compaction"]++
	for range l.schedule.IntN(4) {
		switch roll := l.schedule.IntN(8); {
		case roll == 0:
			l.collect()
		case roll == 1:
			l.deleteOutside()
		case roll < 4:
			if _, err := l.Tier(ctx); err != nil {
				return err
			}
		case l.stepsLeft > 0:
			l.step()
		}
	}
	return nil
}

func (l *lifecycle) finishRead() {
	if l.held != nil {
		l.same("a read that was planned earlier", must(drain(l.held.Scan(ctx, func() {}), nil)), l.heldRows...)
		l.held = nil
	}
}

func (l *lifecycle) collect() {
	l.collectAll()
	if l.did["gc"]++; l.held != nil {
		l.did["gc under a lease"]++
	}
	// An adopted file has no entry for a row that was masked before Tarn saw it.
	var most, least int64
	for _, file := range must(l.Files(ctx)) {
		most, least = most+file.Rows, least+file.Rows-file.Deleted
	}
	if entries := must(l.Status(ctx)).RowPosEntries; entries > most || entries < least {
		l.Fatalf("the index has %d entries for files of %d rows, %d of them live", entries, most, least)
	}
}

func (l *lifecycle) rewriteOutside() {
	if len(l.headFiles()) > 0 {
		l.outsideRewrite(nil)
		l.did["outside rewrite"]++
	}
}

// deleteOutside deletes two ids, lets Tarn write, and then has it adopt that.
func (l *lifecycle) deleteOutside() {
	if head := must(l.Lake.Head(ctx)); head.Tarn.ID != l.Readable() || len(l.headFiles()) == 0 {
		return
	}
	gone := withKey(fmt.Sprint(l.schedule.IntN(12)), fmt.Sprint(l.schedule.IntN(12)))
	versions := api.Query{Columns: []string{"id", "tag"}, RowID: true, LakeOnly: true}
	inLake := l.scan(versions)
	[]func(func(string) bool){l.outsideDelete, l.outsideRewrite}[l.schedule.IntN(2)](gone)
	if l.did["outside delete"]++; l.stepsLeft > 0 {
		l.step()
	}
	versions.LakeOnly = false
	for _, version := range l.scan(versions) {
		if gone(version) && slices.Contains(inLake, version) {
			delete(l.model.rows, strings.Join(strings.Fields(version)[:2], " "))
		}
	}
	hook := l.afterStep
	l.afterStep = nil
	l.tier()
	l.afterStep, l.inLake = hook, l.now()
}
