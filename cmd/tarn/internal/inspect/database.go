package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/localdb"
	"github.com/tarn-db/tarn/rowpos"
	"github.com/tarn-db/tarn/tablet/kv"
	"github.com/tarn-db/tarn/tablet/runs"
)

func (in *inspection) database() error {
	dir, err := filepath.Abs(in.path)
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(dir, runs.ListName)); err == nil {
		return kv.Print(in, vfs.Default, in.path)
	} else if filepath.Base(dir) == "rowpos" {
		err = localdb.Inspect(vfs.Default, in.path, func(key, value []byte) error {
			if err := rowpos.PrintIndexEntry(in.out, key, value); err != nil {
				return errs.Corruptf("the key %x: %w", key, err)
			}
			return in.ctx.Err()
		})
		if !errors.Is(err, errs.ErrNotFound) {
			return cmp.Or(in.ctx.Err(), in.named(err))
		}
	}
	return errs.Invalidf("%s is a folder, and neither the kv nor the rowpos database of a bucket's state. Name a file in it", in.path)
}

// Write prints, until the inspection is cancelled.
func (in *inspection) Write(p []byte) (int, error) {
	if err := in.ctx.Err(); err != nil {
		return 0, err
	}
	return in.out.Write(p)
}

func (in *inspection) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", in.path, err)
}
