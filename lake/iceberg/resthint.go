package iceberg

import (
	"context"
	"path"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/lake"
)

// A hint names the newest metadata that Tarn has seen in a catalog, for readers that have only the files. In the
// lake it is Hadoop's hint file. For a folder that the catalog has chosen, it lies among Tarn's own files (R15).

var hintFormat = checksummed.Format{Kind: "hint", Version: 1}

type ownHint struct {
	Location string `json:"metadata_location"`
}

func ownHintKey(layout catalog.Layout) string { return path.Join(layout.OwnDir, "hint") }

func (c *restCatalog) leaveHint(ctx context.Context, location string) error {
	if c.layout.Hosting.Location != "" {
		var old ownHint
		if hintFormat.ReadJSON(ctx, c.store, ownHintKey(c.layout), &old) == nil && old.Location == location {
			return nil
		}
		file, err := hintFormat.EncodeJSON(ownHint{location})
		if err != nil {
			return err
		}
		return c.store.Put(ctx, ownHintKey(c.layout), file)
	}
	if key, err := c.store.Key(location); err == nil && path.Dir(key) == c.dir {
		wanted := strings.TrimSuffix(path.Base(key), plainSuffix)
		if hint, _ := c.readHint(ctx); hint != wanted {
			return c.putHint(ctx, wanted)
		}
	}
	return nil
}

// hintCatalog reads a table whose folder a catalog has chosen, without that catalog.
type hintCatalog struct {
	*metadataFolder
	layout catalog.Layout
}

func (c hintCatalog) load(ctx context.Context) (*version, error) {
	return lookAgainIfDeleted(ctx, c.look)
}

func (c hintCatalog) look(ctx context.Context) (*version, error) {
	var hint ownHint
	if err := hintFormat.ReadJSON(ctx, c.store, ownHintKey(c.layout), &hint); err != nil {
		return nil, err
	}
	key, err := c.store.Key(hint.Location)
	if err != nil {
		return nil, errs.Invalidf("only the table's catalog can read its metadata: %w", err)
	} else if last := c.last.Load(); last != nil && last.mark.key == key {
		return last, nil
	}
	v, err := c.read(ctx, 0, fingerprint{key: key})
	if err == nil {
		c.last.Store(v)
	}
	return v, err
}

func (hintCatalog) swap(_ context.Context, _ lake.Guard, base *version, _ *metadata) error {
	return errKeptElsewhere(base)
}

func errKeptElsewhere(base *version) error {
	return errs.Stoppedf("the table of %s is kept in another catalog, so it cannot be committed to in its folder", base.location)
}
