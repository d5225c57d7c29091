package iceberg

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/lake"
)

// headTTL is how long a catalog trusts its last full search for the newest version, since every write asks for that.
const headTTL = time.Second

// folderCatalog is Iceberg's Hadoop catalog: making the file vN.metadata.json is
// the commit. The hint is written only after that file is durable, so a hint that
// names the newest version proves it durable. It proves no version the newest,
// since a slow writer can make a deleted version again.
type folderCatalog struct {
	*metadataFolder
	now func() time.Time

	mu sync.Mutex
	// checked is when last was found to be the newest version, with the hint naming it. It is zero after any failure.
	checked    time.Time
	hintFailed bool
}

func isRecent(then, now time.Time) bool { return !now.Before(then) && now.Sub(then) < headTTL }

func (c *folderCatalog) load(ctx context.Context) (*version, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return lookAgainIfDeleted(ctx, c.look)
}

// lookAgainIfDeleted repeats a search for the newest version if a gc deletes the one that it has found.
func lookAgainIfDeleted(ctx context.Context, look func(context.Context) (*version, error)) (v *version, err error) {
	for range maxAttempts {
		if v, err = look(ctx); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return v, err
}

func (c *folderCatalog) look(ctx context.Context) (*version, error) {
	last := c.last.Load()
	if isRecent(c.checked, c.now()) {
		if number, _, err := c.lastConsecutive(ctx, last.number); err == nil && number == last.number {
			return last, nil
		}
	}
	c.checked = time.Time{}
	hint, err := c.readHint(ctx)
	if err != nil {
		return nil, err
	}
	hinted, _ := strconv.Atoi(hint) // A garbled hint leads to no file.
	number, mark, err := c.findNewest(ctx, last, hinted)
	if errors.Is(err, errNoMetadata) {
		return c.followHint(ctx, hint, err)
	} else if err != nil {
		return nil, err
	}
	newest := last
	if last == nil || last.mark != mark {
		if newest, err = c.read(ctx, number, mark); err != nil {
			return nil, err
		}
	}
	if last != nil && number < last.number && newest.TableUUID() == last.TableUUID() {
		return nil, errs.Corruptf("%s is gone, and the older %s cannot take its place", last.location, newest.location)
	}
	return newest, c.remember(ctx, newest, c.hintFailed || hint != strconv.Itoa(number))
}

// remember records the newest version, once the hint names it.
func (c *folderCatalog) remember(ctx context.Context, newest *version, hintIsWrong bool) error {
	if hintIsWrong {
		err := c.putHint(ctx, strconv.Itoa(newest.number))
		if c.hintFailed = err != nil; c.hintFailed {
			return err
		}
	}
	c.last.Store(newest)
	c.checked = c.now()
	return nil
}

// followHint reads a table that another catalog keeps, for a reader that has only its files.
func (c *folderCatalog) followHint(ctx context.Context, hint string, notFound error) (*version, error) {
	if !fs.ValidPath(hint) || strings.ContainsAny(hint, "/\\\x00") {
		return nil, notFound
	}
	v, err := c.read(ctx, 0, fingerprint{key: path.Join(c.dir, hint+plainSuffix)})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, notFound
	} else if err == nil {
		c.last.Store(v)
	}
	return v, err
}

func (c *folderCatalog) swap(ctx context.Context, guard lake.Guard, base *version, next *metadata) error {
	data, err := next.encode()
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checked = time.Time{}
	number := 1
	if base != nil {
		if base.number == 0 {
			return errKeptElsewhere(base)
		}
		// Old versions are deleted in order, so while base exists its successor's name has not been freed.
		if _, err := c.probe(ctx, base.number); errors.Is(err, fs.ErrNotExist) {
			return lake.ErrConflict
		} else if err != nil {
			return err
		}
		number = base.number + 1
	}
	key := c.key(number, plainSuffix)
	if err := guard(ctx); err != nil {
		return err
	}
	if err := c.store.PutIfAbsent(ctx, key, data); errors.Is(err, fs.ErrExist) {
		return lake.ErrConflict
	} else if err != nil {
		return err
	}
	// After a long pause the name may have been free only because a gc had deleted it.
	if base != nil {
		if _, err := c.probe(ctx, base.number); errors.Is(err, fs.ErrNotExist) {
			return errs.Newf(errs.ErrRetry, "the table has moved far past %s, which may or may not be a part of it", c.store.Location(key))
		} else if err != nil {
			return err
		}
	}
	mark := fingerprint{key, int64(len(data)), string(data[:min(len(data), prefixBytes)])}
	return c.remember(ctx, &version{next, number, next.spell(c.store.Location(key)), mark}, true)
}

// findNewest goes on from the last version seen, and lists the folder if that leads nowhere or falls short of the hint.
func (c *folderCatalog) findNewest(ctx context.Context, last *version, hinted int) (int, fingerprint, error) {
	if last != nil {
		if number, mark, err := c.lastConsecutive(ctx, last.number); !errors.Is(err, fs.ErrNotExist) && (err != nil || number >= hinted) {
			return number, mark, err
		}
	}
	number, err := c.highestListed(ctx)
	if err != nil {
		return 0, fingerprint{}, err
	}
	return c.lastConsecutive(ctx, number)
}

// lastConsecutive returns the last of the consecutive versions from number on.
func (c *folderCatalog) lastConsecutive(ctx context.Context, number int) (int, fingerprint, error) {
	for ; ; number++ {
		if _, err := c.probe(ctx, number+1); errors.Is(err, fs.ErrNotExist) {
			// Versions are deleted in order, so if this one is still there, the next was not made and deleted.
			mark, err := c.probe(ctx, number)
			return number, mark, err
		} else if err != nil {
			return 0, fingerprint{}, err
		}
	}
}

func (c *folderCatalog) probe(ctx context.Context, number int) (fingerprint, error) {
	key := c.key(number, plainSuffix)
	object, err := c.store.Open(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		key = c.key(number, gzippedSuffix)
		object, err = c.store.Open(ctx, key)
	}
	if err != nil {
		return fingerprint{}, err
	}
	defer func() { _ = object.Close() }()
	prefix, err := io.ReadAll(io.NewSectionReader(object, 0, min(object.Size(), prefixBytes)))
	return fingerprint{key, object.Size(), string(prefix)}, err
}

func (c *folderCatalog) highestListed(ctx context.Context) (int, error) {
	entries, err := c.store.List(ctx, c.dir)
	if err != nil {
		return 0, err
	}
	highest := 0
	for _, e := range entries {
		number := versionOf(e.Name)
		if key := path.Join(c.dir, e.Name); key == c.key(number, plainSuffix) || key == c.key(number, gzippedSuffix) {
			highest = max(highest, number)
		}
	}
	if highest == 0 {
		return 0, errs.Corruptf("%w in %s", errNoMetadata, c.store.Location(c.dir))
	}
	return highest, nil
}
