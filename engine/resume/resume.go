// Package resume remembers a table's unfinished loads, so that loading the same input again applies nothing twice (R3).
package resume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// ReceiptWait is how long a load whose result is on its way to a client stays that client's.
const ReceiptWait = 30 * time.Second

// Registry remembers the loads that began and did not finish, each as an
// empty file named after its input's fingerprint and its id. That name is its
// writer id, so the same input, or the same id, resumes it (R3). Once a load has
// finished, the same input is a new write. Loads of one input take turns.
type Registry struct {
	store  store.Store
	dir    string
	random func() uint64

	mu     sync.Mutex
	claims map[string]claim

	sources, tries turns
}

// NewRegistry does no I/O.
func NewRegistry(s store.Store, dir string, random func() uint64) *Registry {
	return &Registry{store: s, dir: dir, random: random, claims: map[string]claim{}}
}

// claim says whose an unfinished load is. It is running, kept until a time, or about to be forgotten.
type claim struct {
	id                uint64
	running, finished bool
	until             time.Time
}

// ReservedWriterPrefix starts the ids that a table makes up, and no caller may use.
const ReservedWriterPrefix = "#"

// loadWriterPrefix starts the writer id of every load.
const loadWriterPrefix = ReservedWriterPrefix + "load-"

// IsLoadWriter reports whether a writer id is a load's.
func IsLoadWriter(id string) bool { return strings.HasPrefix(id, loadWriterPrefix) }

// Unfinished returns the writer ids of the loads that may still be resumed.
// A load is among them before its first write.
func (r *Registry) Unfinished() (map[string]bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	names, err := r.names(r.dir)
	writers := make(map[string]bool, len(names))
	for _, name := range names {
		writers[name] = true
	}
	return writers, err
}

// uncancelled is for the registry's requests: each is short, and one that was cut off would leave a load's state unknown.
var uncancelled = context.Background()

func (r *Registry) names(dir string) (names []string, err error) {
	entries, err := r.store.List(uncancelled, dir)
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names, err
}

func idSuffix(id uint64) string { return fmt.Sprintf("-%016x", id) }

// Begin returns the writer id for a load, and whether it was taken over from
// another id. The caller must then leave it or forget it.
func (r *Registry) Begin(ctx context.Context, fingerprint string, id uint64) (writer string, taken bool, err error) {
	if err := r.FinishWaiting(); err != nil {
		return "", false, err
	}
	for {
		if writer, taken, err = r.tryBegin(loadWriterPrefix+fingerprint, id); writer != "" || err != nil {
			return writer, taken, err
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return "", false, ctx.Err()
		}
	}
}

func (r *Registry) tryBegin(fingerprint string, id uint64) (writer string, taken bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	names, err := r.names(r.dir)
	if err != nil {
		return "", false, err
	}
	earlier := slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, idSuffix(id)) })
	if earlier < 0 {
		earlier = slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, fingerprint+"-") && !r.claims[name].finished })
	}
	if earlier < 0 {
		// The first writer id of a load that another has since finished is spent, so each is new.
		writer = fmt.Sprintf("%s-%08x%s", fingerprint, uint32(r.random()), idSuffix(id))
		err = r.create(r.dir, writer)
	} else {
		writer = names[earlier]
		if held := r.claims[writer]; held.running || held.id != id && time.Now().Before(held.until) {
			return "", false, nil
		}
		taken, err = r.takeOver(writer, id)
	}
	if err := errors.Join(err, r.store.Settle(uncancelled, r.dir)); err != nil {
		return "", false, err
	}
	r.claims[writer] = claim{id: id, running: true}
	return writer, taken, nil
}

// FinishLater finishes a load at the next call of finishWaiting.
func (r *Registry) FinishLater(writer string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.claims[writer] = claim{finished: true}
}

func (r *Registry) FinishWaiting() (err error) {
	r.mu.Lock()
	claims := maps.Clone(r.claims)
	r.mu.Unlock()
	for writer, held := range claims {
		if held.finished {
			err = errors.Join(err, r.Forget(writer))
		}
	}
	return err
}

// ForgetAll makes every input a new write, once the table has lost the rows of their earlier tries.
func (r *Registry) ForgetAll(ctx context.Context, confirmLeader func(context.Context) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	names, err := r.names(r.dir)
	if err == nil {
		err = confirmLeader(ctx) // The loads that a successor has begun must stay.
	}
	for i := 0; err == nil && i < len(names); i++ {
		err = r.store.Delete(uncancelled, path.Join(r.dir, names[i]))
	}
	if err != nil {
		return err
	}
	return r.store.Settle(uncancelled, r.dir)
}

func (r *Registry) create(dir, name string) error {
	return r.store.Put(uncancelled, path.Join(dir, name), nil)
}

// Leave ends a try at a load, which stays its caller's for keep, and is then anyone's to resume.
func (r *Registry) Leave(writer string, keep time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.claims[writer] = claim{id: r.claims[writer].id, until: time.Now().Add(keep)}
}

// Forget finishes a load.
func (r *Registry) Forget(writer string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.forgetLocked(writer)
}

func (r *Registry) forgetLocked(writer string) error {
	names, err := r.names(r.dir)
	if delete(r.claims, writer); err != nil || !slices.Contains(names, writer) {
		return err
	}
	return errors.Join(r.store.Delete(uncancelled, path.Join(r.dir, writer)), r.store.Settle(uncancelled, r.dir))
}

// Anyone with the same input may take an unfinished load over, since that is how
// a command resumes. If its first owner is in fact alive, both would count the
// one application as theirs. So a takeover leaves a note, named after the load
// and its new owner, from which the first learns that it must load again.

// noteRetention is far longer than a client retries.
const noteRetention = 24 * time.Hour

func (r *Registry) notesDir() string { return r.dir + "-taken" }

// owns reports whether the load is this id's. The caller holds mu.
func (r *Registry) owns(writer string, id uint64) (bool, error) {
	notes, err := r.names(r.notesDir())
	owner := writer
	for _, note := range notes {
		if strings.HasPrefix(note, writer+"-") {
			owner = note
		}
	}
	return strings.HasSuffix(owner, idSuffix(id)), err
}

// takeOver makes the load this id's, and reports whether it was another's. The caller holds mu.
func (r *Registry) takeOver(writer string, id uint64) (taken bool, err error) {
	if owned, err := r.owns(writer, id); owned || err != nil {
		return false, err
	}
	return true, r.replaceNotes(r.notesDir(), writer+"-", writer+idSuffix(id))
}

// replaceNotes leaves a note in place of those that start with prefix, and deletes the old ones.
func (r *Registry) replaceNotes(dir, prefix, name string) error {
	notes, err := r.store.List(uncancelled, dir)
	if err == nil {
		err = r.create(dir, name)
	}
	for _, note := range notes {
		if err == nil && note.Name != name && (strings.HasPrefix(note.Name, prefix) || time.Since(note.Modified) > noteRetention) {
			err = r.store.Delete(uncancelled, path.Join(dir, note.Name))
		}
	}
	return errors.Join(err, r.store.Settle(uncancelled, dir))
}

// ReceiptFormat spells a load's id and its writer id.
const ReceiptFormat = "%x %s"

// FinishLoad says that the result with this receipt has reached its client.
// superseded means that the load is another's now, and the client must load again.
func (r *Registry) FinishLoad(receipt string) (superseded bool, err error) {
	var id uint64
	var writer string
	if _, err := fmt.Sscanf(receipt, ReceiptFormat, &id, &writer); err != nil {
		return false, errs.Invalidf("%.80q is not the receipt of a load", receipt)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if owned, err := r.owns(writer, id); !owned || err != nil {
		return err == nil, err
	} else if r.claims[writer].running {
		return false, errs.Newf(errs.ErrRetry, "another try of the load is still running")
	}
	return false, r.forgetLocked(writer)
}

// A try that its client has given up on may still be waiting here, or be on its way. If it
// ran once the load had finished, it would be a second load (R3). So the tries of a load take
// turns, and a retry leaves a note, named after the load and itself, that stops those before it.

func (r *Registry) retriesDir() string { return r.dir + "-retried" }

// HoldTry waits for a try's turn, and refuses it if a later one has had its own.
func (r *Registry) HoldTry(ctx context.Context, id uint64, earlierTries uint32) (release func(), err error) {
	load := fmt.Sprintf("%016x-", id)
	if release, err = r.tries.hold(ctx, load); err != nil {
		return nil, err
	}
	// Notes sort by their tries.
	own := fmt.Sprintf("%s%08x", load, earlierTries)
	notes, err := r.names(r.retriesDir())
	if err == nil && slices.ContainsFunc(notes, func(note string) bool { return strings.HasPrefix(note, load) && note > own }) {
		err = errs.Invalidf("a later try of this load has begun")
	} else if err == nil && earlierTries > 0 {
		err = r.replaceNotes(r.retriesDir(), load, own)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// turns lets one caller at a time hold each name.
type turns struct {
	mu sync.Mutex
	// held has a channel that is closed when its name is released.
	held map[string]chan struct{}
}

func (t *turns) hold(ctx context.Context, name string) (release func(), err error) {
	t.mu.Lock()
	for t.held[name] != nil {
		released := t.held[name]
		t.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		t.mu.Lock()
	}
	defer t.mu.Unlock()
	if t.held == nil {
		t.held = map[string]chan struct{}{}
	}
	t.held[name] = make(chan struct{})
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		close(t.held[name])
		delete(t.held, name)
	}, nil
}

const maxSourceBytes = 128

// HoldSource makes the loads of one source take turns, since each goes by the positions that the last left.
func (r *Registry) HoldSource(ctx context.Context, source string) (release func(), err error) {
	if len(source) > maxSourceBytes {
		return nil, errs.Invalidf("a source's name takes at most %d bytes", maxSourceBytes)
	}
	return r.sources.hold(ctx, source)
}
