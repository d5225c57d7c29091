package changelog

import (
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
)

// Inspect reads one segment by itself. It gives header its first offset, and then visits
// each frame with its place in the file: a batch, or nil for a sync mark. It ends with
// ErrCorrupt at the first frame that is not whole.
func Inspect(file vfs.File, path string, header func(base ids.Offset), visit func(at int64, b *Batch) error) error {
	s := &segment{path: path, file: file}
	if err := s.readHeader(); err != nil {
		return err
	}
	header(s.base)
	c := newCursor(s, s.start())
	defer c.close()
	var batch Batch
	for ; c.more(); c.skip() {
		err := c.readFrame(&batch, WithImages)
		switch {
		case errors.Is(err, errs.ErrCorrupt):
			return c.explain(err)
		case err == nil && c.header.isMark:
			err = visit(c.at, nil)
		case err == nil:
			err = visit(c.at, &batch)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// explain tells damage from a torn write, as far as one file can.
func (c *cursor) explain(damage error) error {
	broken := c.framePos
	if synced, err := c.markFollows(); err != nil {
		return fmt.Errorf("%w, and %w", damage, err)
	} else if synced {
		return damage
	}
	return errs.Corruptf("changelog file %s has no whole frame at offset %d (byte %d). No sync mark follows, so it may be a write that never finished",
		c.segment.path, broken.offset, broken.at)
}
