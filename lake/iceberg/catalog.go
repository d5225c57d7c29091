package iceberg

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tarn-db/tarn/internal/errs"
	"github.com/tarn-db/tarn/internal/store"
	"github.com/tarn-db/tarn/lake"
)

const (
	hintName      = "version-hint.text"
	plainSuffix   = ".metadata.json"
	gzippedSuffix = ".gz.metadata.json"
	// leadBytes of a metadata file hold its table's UUID, as every known writer orders it.
	leadBytes = 512
	// maxInflatedBytes bounds what a compressed metadata file may expand to.
	maxInflatedBytes = 1 << 30
)

// version is one metadata file of a table. It never changes.
type version struct {
	*metadata
	number   int
	location string
	mark     fileMark
}

// fileMark tells a metadata file from that of an earlier table in the same folder.
type fileMark struct {
	key   string
	bytes int64
	lead  string
}

// folderCatalog finds and replaces a table's newest metadata. Making the file
// vN.metadata.json is the commit. The hint is written only after that file is
// durable, so a hint that names the newest version proves it durable.
type folderCatalog struct {
	store store.Store
	dir   string
	// last is the newest version seen so far, or nil.
	last atomic.Pointer[version]

	mu         sync.Mutex
	hintFailed bool
}

// errNoMetadata is damage to whoever opens the table. Only Create expects it.
var errNoMetadata = errors.New("there is no Iceberg metadata")

// load returns the newest version, durable and named by the hint, or errNoMetadata.
func (c *folderCatalog) load(ctx context.Context) (*version, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	hint, err := store.ReadAll(ctx, c.store, path.Join(c.dir, hintName))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	hinted, _ := strconv.Atoi(string(hint)) // A garbled hint leads to no file.
	number, mark, err := c.findNewest(ctx, hinted)
	if err != nil {
		return nil, err
	}
	newest := c.last.Load()
	if newest == nil || newest.mark != mark {
		if newest, err = c.read(ctx, number, mark); err != nil {
			return nil, err
		}
	}
	if c.hintFailed || string(hint) != strconv.Itoa(number) {
		if err := c.writeHint(ctx, number); err != nil {
			return nil, err
		}
	}
	c.last.Store(newest)
	return newest, nil
}

// swap makes next the successor of base, which is nil for a new table, or fails
// with lake.ErrConflict if base has one.
func (c *folderCatalog) swap(ctx context.Context, base *version, next *metadata) error {
	data, err := next.encode()
	if err != nil {
		return err
	}
	number := 1
	if base != nil {
		number = base.number + 1
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	key := c.key(number, plainSuffix)
	if err := c.store.PutIfAbsent(ctx, key, data); errors.Is(err, fs.ErrExist) {
		return lake.ErrConflict
	} else if err != nil {
		return err
	}
	if err := c.writeHint(ctx, number); err != nil {
		return err
	}
	mark := fileMark{key, int64(len(data)), string(data[:min(len(data), leadBytes)])}
	c.last.Store(&version{next, number, c.store.Location(key), mark})
	return nil
}

func (c *folderCatalog) key(number int, suffix string) string {
	return path.Join(c.dir, "v"+strconv.Itoa(number)+suffix)
}

// writeHint also makes the names beside the hint durable.
func (c *folderCatalog) writeHint(ctx context.Context, number int) error {
	// Hadoop keeps a checksum beside each file that it writes, and would refuse the new hint by it.
	err := c.store.Delete(ctx, path.Join(c.dir, "."+hintName+".crc"))
	if err == nil {
		err = c.store.Put(ctx, path.Join(c.dir, hintName), []byte(strconv.Itoa(number)))
	}
	c.hintFailed = err != nil
	return err
}

func (c *folderCatalog) findNewest(ctx context.Context, hinted int) (int, fileMark, error) {
	number := hinted
	mark, err := c.probe(ctx, number)
	if errors.Is(err, fs.ErrNotExist) {
		if number, err = c.highestListed(ctx); err == nil {
			mark, err = c.probe(ctx, number)
		}
	}
	for err == nil {
		var next fileMark
		if next, err = c.probe(ctx, number+1); errors.Is(err, fs.ErrNotExist) {
			return number, mark, nil
		}
		number, mark = number+1, next
	}
	return 0, fileMark{}, err
}

func (c *folderCatalog) probe(ctx context.Context, number int) (fileMark, error) {
	key := c.key(number, plainSuffix)
	object, err := c.store.Open(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		key = c.key(number, gzippedSuffix)
		object, err = c.store.Open(ctx, key)
	}
	if err != nil {
		return fileMark{}, err
	}
	defer func() { _ = object.Close() }()
	lead, err := io.ReadAll(io.NewSectionReader(object, 0, min(object.Size(), leadBytes)))
	return fileMark{key, object.Size(), string(lead)}, err
}

func (c *folderCatalog) highestListed(ctx context.Context) (int, error) {
	entries, err := c.store.List(ctx, c.dir)
	if err != nil {
		return 0, err
	}
	highest := 0
	for _, e := range entries {
		digits, _, _ := strings.Cut(strings.TrimPrefix(e.Name, "v"), ".")
		number, _ := strconv.Atoi(digits)
		if key := path.Join(c.dir, e.Name); key == c.key(number, plainSuffix) || key == c.key(number, gzippedSuffix) {
			highest = max(highest, number)
		}
	}
	if highest == 0 {
		return 0, errs.Corruptf("%w in %s", errNoMetadata, c.store.Location(c.dir))
	}
	return highest, nil
}

func (c *folderCatalog) read(ctx context.Context, number int, mark fileMark) (*version, error) {
	data, err := store.ReadAll(ctx, c.store, mark.key)
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(mark.key, gzippedSuffix) {
		data, err = inflate(data)
	}
	v := &version{number: number, location: c.store.Location(mark.key), mark: mark}
	if err == nil {
		v.metadata, err = decodeMetadata(data)
	}
	if err != nil {
		return nil, errs.Corruptf("%s is not readable Iceberg metadata: %w", v.location, err)
	}
	return v, nil
}

func inflate(gzipped []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(gzipped))
	if err != nil {
		return nil, fmt.Errorf("gzip: %w", err)
	}
	return io.ReadAll(io.LimitReader(r, maxInflatedBytes))
}
