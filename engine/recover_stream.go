package engine

import (
	"context"
	"fmt"

	"github.com/tarn-db/tarn/internal/base/ids"
)

// diagnoseStream checks the changelog files that the lake format's streaming readers follow.
func (p *patient) diagnoseStream(ctx context.Context, d *diagnosis) error {
	damage, err := p.rounds.Storage.ExamineChangelogs(ctx)
	for _, cause := range damage.Causes {
		_, _ = d.note("lake", cause)
	}
	d.brokenStream = damage.Last
	_, err = d.note("lake", err)
	return err
}

func (p *patient) prescribeStream(d *diagnosis) []remedy {
	if d.brokenStream == ids.NoSnapshot {
		return nil
	}
	return []remedy{{
		text: fmt.Sprintf("Expire the snapshots up to %d, unless they have a tag. A streaming reader that has yet to pass them must start again", d.brokenStream),
		apply: func(ctx context.Context) error {
			// The current snapshot cannot expire.
			if p.rounds.Leases.Readable().ID == d.brokenStream {
				if _, err := p.scrub(ctx); err != nil {
					return err
				}
			}
			return p.rounds.Collector.ExpireChangelogs(ctx, p.term(), d.brokenStream)
		},
	}}
}
