package table

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/tablet"
)

// script is tablets that note each call, as its name and bucket. Their offset is how many calls there have been.
type script struct {
	Tablets
	calls  []string
	answer func(call string) (bool, error)
}

func (s *script) AtOnce() int { return 1 }

func (s *script) Tablet(bucket int, _ uint64) Tablet { return scripted{script: s, bucket: bucket} }

type scripted struct {
	Tablet
	script *script
	bucket int
}

func (t scripted) call(name string) (bool, error) {
	call := fmt.Sprint(name, t.bucket)
	t.script.calls = append(t.script.calls, call)
	return t.script.answer(call)
}

func (t scripted) Hold(context.Context, uint64, time.Duration) (tablet.Held, error) {
	_, err := t.call("hold")
	return tablet.Held{Offset: ids.Offset(len(t.script.calls))}, err
}

func (t scripted) Release(context.Context, uint64, tablet.Held) (bool, error) {
	return t.call("release")
}

func (t scripted) Owned(context.Context, uint64) (bool, error) { return t.call("owned") }

func versionOf(uuid string, schemaID int) *catalog.Version {
	return &catalog.Version{Definition: &catalog.Definition{UUID: uuid, Buckets: 2, Schemas: []*schema.Schema{{ID: schemaID}}}}
}

func tableOn(uuid string, tablets Tablets) *Table {
	t := &Table{Shared: &Shared{Config: Config{Env: env.Seeded(1)}}, Tablets: tablets, Committing: make(Lock, 1)}
	t.version.Store(versionOf(uuid, 0))
	return t
}

func TestR18AReadPointIsAskedForAgainUntilAllHoldAtOnce(t *testing.T) {
	const steady = "hold0 hold1 release0 release1 owned0 owned1"
	errInjected := errors.New("injected fault")
	refuse := func(*Table) (bool, error) { return false, nil }
	fail := func(*Table) (bool, error) { return false, errInjected }
	alter := func(t *Table) (bool, error) {
		t.version.Store(versionOf("t", 1))
		return true, nil
	}
	for name, c := range map[string]struct {
		at          string
		once        func(*Table) (bool, error)
		calls, ends string
	}{
		"nothing changes":   {"", nil, steady, "[1 2]"},
		"an offset moves":   {"release0", refuse, "hold0 hold1 release0 release1 " + steady, "[5 6]"},
		"an owner has gone": {"owned0", refuse, steady + " " + steady, "[7 8]"},
		"a column is added": {"hold1", alter, steady + " " + steady, "[7 8]"},
		"a hold fails":      {"hold0", fail, "hold0 hold1 release1", ""},
		"a release fails":   {"release0", fail, "hold0 hold1 release0 release1", ""},
		"the store fails":   {"owned1", fail, steady, ""},
	} {
		s := &script{}
		table := tableOn("t", s)
		s.answer = func(call string) (bool, error) {
			if call != c.at {
				return true, nil
			}
			c.at = ""
			return c.once(table)
		}
		ends, err := table.Anyone().ReadPoint(t.Context())
		if calls := strings.Join(s.calls, " "); calls != c.calls || len(table.Committing) > 0 {
			t.Errorf("%s: the calls were %q, and %d locks are held", name, calls, len(table.Committing))
		}
		if c.ends == "" && !errors.Is(err, errInjected) || c.ends != "" && (err != nil || fmt.Sprint(ends) != c.ends) {
			t.Errorf("%s: got %v, %v", name, ends, err)
		}
	}
}

func TestR18AReadPointThatIsNeverFoundIsRetryable(t *testing.T) {
	moving := &script{answer: func(string) (bool, error) { return false, nil }}
	if _, err := tableOn("t", moving).Anyone().ReadPoint(t.Context()); !errors.Is(err, errs.ErrRetry) {
		t.Errorf("got %v", err)
	}
}

func TestLockAllGoesInOrderAndGivesBackWhatItHasOnACancel(t *testing.T) {
	a, b, c := tableOn("a", nil), tableOn("b", nil), tableOn("c", nil)
	b.Committing <- struct{}{}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var asked string
	_, err := LockAll(ctx, []*Table{c, b, a}, func(t *Table) Lock {
		if asked += t.Definition().UUID; t == b {
			cancel()
		}
		return t.Committing
	})
	if !errors.Is(err, context.Canceled) || asked != "aba" || len(a.Committing) > 0 || len(b.Committing) != 1 {
		t.Errorf("got %v, after the locks %q", err, asked)
	}
}
