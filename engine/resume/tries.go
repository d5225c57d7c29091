package resume

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tarn-db/tarn/internal/base/errs"
)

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
