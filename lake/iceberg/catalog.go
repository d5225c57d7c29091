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
	"sync/atomic"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
)

const (
	hintName      = "version-hint.text"
	plainSuffix   = ".metadata.json"
	gzippedSuffix = ".gz.metadata.json"
	// prefixBytes of a metadata file hold its table's UUID, as every known writer orders it.
	prefixBytes = 512
	// maxInflatedBytes bounds what a compressed metadata file may expand to.
	maxInflatedBytes = 1 << 30
)

// version is one metadata file of a table. It never changes.
type version struct {
	*metadata
	// number is the N of vN.metadata.json, or 0 in a catalog that names files otherwise.
	number   int
	location string
	mark     fingerprint
}

// fingerprint tells a metadata file from that of an earlier table in the same folder.
type fingerprint struct {
	key    string
	bytes  int64
	prefix string
}

// tableCatalog says which metadata is a table's newest, and replaces it.
type tableCatalog struct {
	*metadataFolder
	versionKeeper
}

// versionKeeper records which metadata file is the newest: a folder, a REST catalog, a hint or a fork's memory.
// Each load and swap also stores its result in metadataFolder.last.
type versionKeeper interface {
	// load returns the newest version, which is durable, or errNoMetadata.
	load(ctx context.Context) (*version, error)
	// swap makes next the successor of base, which is nil for a new table, or
	// fails with lake.ErrConflict if base is out of date.
	swap(ctx context.Context, guard lake.Guard, base *version, next *metadata) error
}

// errNoMetadata is damage to whoever opens the table. Only Create expects it.
var errNoMetadata = errors.New("there is no Iceberg metadata")

// metadataFolder holds a table's metadata files, and the hint that names the newest.
type metadataFolder struct {
	store store.Store
	dir   string
	// last is the newest version seen so far, or nil.
	last atomic.Pointer[version]
}

func (f *metadataFolder) key(number int, suffix string) string {
	return path.Join(f.dir, "v"+strconv.Itoa(number)+suffix)
}

// readHint returns nothing if there is none.
func (f *metadataFolder) readHint(ctx context.Context) (string, error) {
	hint, err := f.store.Get(ctx, path.Join(f.dir, hintName))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(hint), err
}

// putHint also makes the names beside the hint durable.
func (f *metadataFolder) putHint(ctx context.Context, hint string) error {
	// Hadoop would refuse the new hint by the old one's checksum.
	if err := f.store.Delete(ctx, hadoopChecksumKey(path.Join(f.dir, hintName))); err != nil {
		return err
	}
	return f.store.Put(ctx, path.Join(f.dir, hintName), []byte(hint))
}

func (f *metadataFolder) read(ctx context.Context, number int, mark fingerprint) (*version, error) {
	data, err := f.store.Get(ctx, mark.key)
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(mark.key, gzippedSuffix) {
		data, err = inflate(data)
	}
	v := &version{number: number, location: f.store.Location(mark.key), mark: mark}
	if err == nil {
		v.metadata, err = decodeMetadata(data)
	}
	if err != nil {
		return nil, errs.Corruptf("%s is not readable Iceberg metadata: %w", store.WithScheme(v.location), err)
	}
	v.location = v.spell(v.location)
	return v, nil
}

// hadoopChecksumKey names the checksum that Hadoop keeps beside each file that it writes.
func hadoopChecksumKey(key string) string { return path.Join(path.Dir(key), "."+path.Base(key)+".crc") }

func inflate(gzipped []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(gzipped))
	if err != nil {
		return nil, fmt.Errorf("gzip: %w", err)
	}
	return io.ReadAll(io.LimitReader(r, maxInflatedBytes))
}
