package transfers

import (
	"context"
	"slices"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
)

// pin is read long after it was taken: after other transfers, rounds, gc and crashes.
type pin struct {
	id               string
	called, returned int64
	// views has every read at it. The history's mu guards it.
	views []*view
}

// takePin needs every table of the namespace, and so a process that is alone.
func (c *client) takePin() {
	const what = "a pin"
	if len(c.processes) > 1 {
		return
	}
	called := c.begin(what)
	taken, err := c.engine.Pin(c.calls.Load(), "", api.PinOptions{})
	dead, returned := c.end(what, taken.ID, err)
	if c.excuse(what, err); dead || err != nil {
		return
	}
	c.count("pins")
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pins = append(c.pins, &pin{id: taken.ID, called: called, returned: returned})
}

func (c *client) readSomePin() {
	c.mu.Lock()
	pins := c.pins
	c.mu.Unlock()
	if len(pins) > 0 {
		c.readAt(pick(c.history, pins...), c.someTable())
	}
}

func (c *client) readAt(p *pin, table int) *view {
	kind, read := "a pin", func(ctx context.Context, t *engine.Table, v *view) error {
		return v.keepAll(t.Scan(ctx, api.Query{At: p.id}))
	}
	if c.format != "paimon" && c.oneIn(6) {
		kind, read = "a pin's catalog", func(ctx context.Context, t *engine.Table, v *view) error {
			metadata, err := t.PinnedMetadata(ctx, p.id)
			if err != nil {
				return err
			}
			return c.readStaged(metadata.Location, v)
		}
	}
	v, _, _ := c.fetch(reading{kind, table, everyKey, true}, read)
	if v != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		p.views = append(p.views, v)
	}
	return v
}

// checkPin requires that all reads at a pin, of all tables, have one moment of the call that took it.
func (c *client) checkPin(p *pin) {
	var surplus int64
	for _, table := range c.held {
		if v := c.readAt(p, table); v != nil {
			surplus += v.surplus(1)
		}
	}
	if surplus != 0 {
		c.failf("the pin taken at %d has a total that is wrong by %d", p.called, surplus)
	}
	c.observe("a pin", p.called, p.returned, func(s *state) bool {
		return !slices.ContainsFunc(p.views, func(v *view) bool { return !v.fits(s) || v.columns != s.columns[v.table] })
	})
}
