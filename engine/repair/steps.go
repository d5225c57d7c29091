package repair

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/snapshot"
)

func (s *session) planOutside(ctx context.Context) ([]step, error) {
	text, err := s.describeOutside(ctx)
	if err != nil {
		return nil, err
	}
	head, err := s.Lake.Head(ctx)
	if err != nil {
		return nil, err
	} else if head.RestoreExpires {
		text += fmt.Sprintf(". The snapshots before %d expire, unless they have a tag", head.Current.ID)
	}
	return []step{{text: text, apply: s.settleOutside}}, nil
}

func (s *session) describeOutside(ctx context.Context) (string, error) {
	const revertText = "Leave the other engines' commits behind, and commit Tarn's table again"
	outside, err := s.Snapshot.Adopter.Inspect(ctx, s.Term)
	if s.outside == snapshot.Revert && errors.Is(err, errs.ErrStopped) {
		return revertText, nil
	} else if err != nil {
		return "", err
	}
	counts := fmt.Sprintf("%d new, %d changed and %d deleted rows", outside.Added, outside.Changed, outside.Gone)
	if s.outside == snapshot.Revert {
		return revertText + ". That undoes " + counts, nil
	}
	text := "Apply " + counts + " as writes, and commit the table under Tarn's columns and partitioning"
	if outside.Overwritten > 0 {
		text += fmt.Sprintf(". Tarn has since written %d of those keys, and they stay as they are", outside.Overwritten)
	}
	return text, nil
}

func (s *session) settleOutside(ctx context.Context) error {
	if err := s.reserveFieldIDs(ctx); err != nil {
		return err
	}
	_, err := s.Maintainer.RoundWith(ctx, s.Term, true, s.outside)
	return err
}

// reserveFieldIDs keeps a later column from taking the id of one that another engine added.
func (s *session) reserveFieldIDs(ctx context.Context) error {
	head, err := s.Lake.Head(ctx)
	if err != nil || head.LastFieldID <= s.Definition().LastFieldID {
		return err
	}
	return s.Redefine(ctx, func(d *catalog.Definition) error {
		d.LastFieldID = max(d.LastFieldID, head.LastFieldID)
		return nil
	})
}

func (s *session) restoreSSTs(bucket int, files []snapshot.DamagedFile) step {
	return step{text: fmt.Sprintf("Write the damaged RowPos SSTs of bucket %d again, from the index", bucket), apply: func(ctx context.Context) (err error) {
		for i := 0; i < len(files) && err == nil; i++ {
			if err = s.copyAside(ctx, s.Snapshot.Storage.SSTs().Key(files[i].ID)); err == nil {
				err = s.At(bucket).RestoreSST(ctx, files[i].ID, files[i].Rows)
			}
		}
		return err
	}}
}

func (s *session) setCheckpointAside(ctx context.Context, bucket int) error {
	saved := s.Checkpoints(bucket)
	if err := saved.Store.Walk(ctx, saved.Dir, func(key string, _ store.Entry) error { return s.copyAside(ctx, key) }); err != nil {
		return err
	}
	return saved.Drop(ctx)
}

func (s *session) copyDamageAside(ctx context.Context, d *diagnosis) (err error) {
	var keys []string
	for _, b := range d.buckets {
		for _, file := range b.Files {
			for _, location := range []string{file.Path, file.Deletes.Path} {
				if key, outside := s.Store.Key(location); outside == nil {
					keys = append(keys, key)
				}
			}
		}
		for _, file := range b.SSTs {
			keys = append(keys, s.Snapshot.Storage.SSTs().Key(file.ID))
		}
	}
	if _, manifest := s.Snapshot.Recovery.OwnKeys(); s.Snapshot.Leases.Readable().Lost != nil {
		keys = append(keys, manifest)
	}
	for i := 0; i < len(keys) && err == nil; i++ {
		err = s.copyAside(ctx, keys[i])
	}
	return err
}

func (s *session) repairFiles(d *diagnosis) step {
	return step{text: "Write the rows of the damaged data files again, from the KV", apply: func(ctx context.Context) error {
		if err := s.copyDamageAside(ctx, d); err != nil {
			return err
		}
		// Adopting another engine's rewrite may mend the table, and would void the repair.
		_, err := s.Maintainer.RunCompaction(ctx, s.Term, snapshot.Repair)
		return errs.Ignore(err, snapshot.ErrAbandoned)
	}}
}

// copyAside keeps a copy of an object, if it exists.
func (s *session) copyAside(ctx context.Context, key string) error {
	return copyObject(ctx, s.Store, key, s.Store, asideKey(s.Shared, s.AsideDir(), key))
}

func asideKey(shared *table.Shared, dir, key string) string {
	return path.Join(dir, fmt.Sprintf("%08x-%s", uint32(shared.Env.Uint64()), path.Base(key)))
}

func copyObject(ctx context.Context, from store.Store, key string, to store.Store, newKey string) error {
	object, err := from.Open(ctx, key)
	if err != nil {
		return errs.Ignore(err, fs.ErrNotExist)
	}
	defer func() { _ = object.Close() }()
	copied, err := to.Create(ctx, newKey)
	if err != nil {
		return err
	}
	defer copied.Abort()
	if _, err := io.Copy(copied, io.NewSectionReader(object, 0, object.Size())); err != nil {
		return err
	}
	return copied.Commit()
}

// diagnoseStream checks the changelog files that the lake format's streaming readers follow.
func (s *session) diagnoseStream(ctx context.Context, d *diagnosis) error {
	damage, err := s.Snapshot.Storage.ExamineChangelogs(ctx)
	for _, cause := range damage.Causes {
		_, _ = d.findings.Note("lake", cause)
	}
	d.brokenStream = damage.Last
	_, err = d.findings.Note("lake", err)
	return err
}

func (s *session) planStream(d *diagnosis) []step {
	if d.brokenStream == ids.NoSnapshot {
		return nil
	}
	return []step{{
		text: fmt.Sprintf("Expire the snapshots up to %d, unless they have a tag. A streaming reader that has yet to pass them must start again", d.brokenStream),
		apply: func(ctx context.Context) error {
			// The current snapshot cannot expire.
			if s.Snapshot.Leases.Readable().ID == d.brokenStream {
				if _, err := s.Maintainer.Scrub(ctx, s.Term); err != nil {
					return err
				}
			}
			return s.Snapshot.Collector.ExpireChangelogs(ctx, s.Term, d.brokenStream)
		},
	}}
}
