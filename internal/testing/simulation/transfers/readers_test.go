package transfers

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing/fstest"
	"time"

	iceio "github.com/apache/iceberg-go/io"
	icetable "github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// reading says what a read promises.
type reading struct {
	kind  string
	table int
	// asked has the keys that it must find, unless that is 0.
	asked keySet
	// timely says that its columns are those of its read point.
	timely bool
}

// fetch makes a read, and checks all that needs no serial order. It returns nil if the read has failed.
func (c *client) fetch(r reading, read func(context.Context, *engine.Table, *view) error) (_ *view, called, returned int64) {
	v, what := &view{table: r.table}, fmt.Sprintf("%s of table %d", r.kind, r.table)
	called = c.begin("%s", what)
	err := c.with(r.table, func(ctx context.Context, target *engine.Table) error { return read(ctx, target, v) })
	dead, returned := c.end(what, v, err)
	switch c.excuse(what, err); {
	case dead || err != nil:
		return nil, 0, 0
	case v.wrong != "":
		c.failf("%s is wrong: %s", what, v.wrong)
	case r.asked != 0 && v.found != r.asked:
		c.failf("%s has the keys %b, and not %b", what, v.found, r.asked)
	case r.asked&keysOf(0) == keysOf(0) && v.surplus(0) != 0:
		c.failf("%s has a total that is wrong by %d", what, v.surplus(0))
	}
	c.count("reads: " + r.kind)
	return v, called, returned
}

func (c *client) read(r reading, read func(context.Context, *engine.Table, *view) error) {
	if v, called, returned := c.fetch(r, read); v != nil {
		c.observe(r.kind, called, returned, func(s *state) bool { return v.fits(s) && (!r.timely || v.columns == s.columns[r.table]) })
	}
}

func (c *client) scan() { c.scanTable(c.someTable()) }

func (c *client) scanTable(table int) {
	c.read(reading{"a scan", table, everyKey, true}, func(ctx context.Context, t *engine.Table, v *view) error {
		return v.keepAll(t.Scan(ctx, api.Query{}))
	})
}

func (c *client) lookUp() {
	c.lookUpIn(c.someTable(), pick(c.history, everyKey, everyKey, keysOf(0), 1+keySet(c.IntN(int(everyKey)))))
}

func (c *client) lookUpIn(table int, asked keySet) {
	var rows [][]int64
	for key := range int64(keys) {
		if asked.has(int(key)) {
			rows = append(rows, []int64{key / accounts, key % accounts})
		}
	}
	c.read(reading{"a lookup", table, asked, asked == everyKey}, func(ctx context.Context, t *engine.Table, v *view) error {
		return v.keepOne(t.Lookup(ctx, encode([]string{"book", "account"}, rows)))
	})
}

func (c *client) readPrefix() {
	book := c.IntN(books)
	c.read(reading{"a prefix", c.someTable(), keysOf(book), true}, func(ctx context.Context, t *engine.Table, v *view) error {
		return v.keepAll(t.GetPrefix(ctx, []any{int64(book)}))
	})
}

// get reads a few keys one after another, so that a later read could go back on an earlier one.
func (c *client) get() {
	for range 4 {
		key := c.IntN(keys)
		c.read(reading{"a key", c.someTable(), 1 << key, false}, func(ctx context.Context, t *engine.Table, v *view) error {
			return v.keepOne(t.Get(ctx, []any{int64(key / accounts), int64(key % accounts)}))
		})
	}
}

// subscribe plays a bucket's changelog from its start, unless that has expired.
func (c *client) subscribe() {
	c.read(reading{kind: "a changelog", table: c.someTable()}, func(ctx context.Context, t *engine.Table, v *view) error {
		records, _, err := t.Changes(ctx, c.IntN(t.Buckets()), 0)
		if err = v.keepAll(records, err); errors.As(err, new(*changelog.ExpiredError)) {
			*v, err = view{table: v.table}, nil
		}
		return err
	})
}

// round requires that the lake then be the table at some moment since the call.
func (c *client) round() {
	c.read(reading{"the lake", c.someTable(), everyKey, false}, func(ctx context.Context, t *engine.Table, v *view) error {
		if _, err := t.Tier(ctx); err != nil {
			return err
		}
		return v.keepAll(t.Scan(ctx, api.Query{LakeOnly: true}))
	})
}

// storeIO lets iceberg-go read a store.
type storeIO struct{ store.Store }

func (storeIO) Remove(string) error { return fs.ErrPermission }

func (s storeIO) Open(location string) (iceio.File, error) {
	data, err := s.Get(context.Background(), must(s.Key(location)))
	if err != nil {
		return nil, err
	}
	return must(fstest.MapFS{"file": {Data: data}}.Open("file")).(iceio.File), nil
}

// readStaged reads as another engine does, with iceberg-go's own scanner. No fault touches it.
func (c *client) readStaged(location string, v *view) error {
	ctx, lake := context.Background(), storeIO{store.NewFolder(c.disk, dir+"/lake", c.env)}
	staged, err := icetable.NewFromLocation(ctx, nil, location, func(context.Context) (iceio.IO, error) { return lake, nil }, nil)
	if err != nil {
		return err
	}
	_, batches, err := staged.Scan().ToArrowRecords(ctx)
	if err != nil {
		return err
	}
	for batch, err := range batches {
		if err := v.keepOne(batch, err); err != nil {
			return err
		}
	}
	return nil
}

func (c *client) loadLive() {
	if c.format == "paimon" {
		return
	}
	c.read(reading{"/live", c.someTable(), everyKey, true}, func(ctx context.Context, t *engine.Table, v *view) error {
		metadata, err := t.LiveMetadata(ctx)
		if err != nil {
			return err
		}
		c.linger()
		return c.readStaged(metadata.Location, v)
	})
}

func (c *client) readPosition() { c.position() }

func (c *client) position() (number uint8, known bool) {
	const what = "the position"
	called := c.begin(what)
	stored, err := c.engine.Position(c.calls.Load(), "", source)
	dead, returned := c.end(what, stored, err)
	if c.excuse(what, err); dead || err != nil {
		return 0, false
	} else if stored != nil {
		number = stored[0]
	}
	c.count("reads: a position")
	c.observe(what, called, returned, func(s *state) bool { return s.position == number })
	return number, true
}

// maintain makes a call that must change nothing that a read shows.
func (c *client) maintain(what string, do func(context.Context, *engine.Table) error) {
	table := c.someTable()
	c.begin("%s of table %d", what, table)
	err := c.with(table, do)
	c.end(what, nil, err)
	c.excuse(what, err)
}

func (c *client) collect() {
	c.maintain("gc", func(ctx context.Context, t *engine.Table) error {
		_, err := t.GC(ctx, api.GCOptions{OlderThan: pick(c.history, nil, new(time.Duration(0)))})
		return err
	})
}

func (c *client) compact() {
	c.maintain("a compaction", func(ctx context.Context, t *engine.Table) error {
		_, err := t.RunCompaction(ctx, t.Leadership.Term(), snapshot.Full)
		return err
	})
}

func (c *client) checkpointLog() {
	c.maintain("a checkpoint of the commit log", func(ctx context.Context, t *engine.Table) error { return t.Commits.Checkpoint(ctx, "", nil) })
}

func (c *client) checkpointKV() {
	c.maintain("a checkpoint of the KV", func(ctx context.Context, t *engine.Table) error {
		_, err := t.Checkpoint(ctx)
		return err
	})
}
