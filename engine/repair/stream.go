package repair

import (
	"context"
	"fmt"

	"github.com/tarn-db/tarn/internal/base/ids"
)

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
