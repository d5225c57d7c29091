package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/cmd/tarn/output"
	"github.com/tarn-db/tarn/internal/base/stream"
)

// followPause is how long --follow lets go of the table, so that writers get their turn.
const followPause = 250 * time.Millisecond

// changePrinter prints a changelog in one pass or many.
type changePrinter struct {
	app    *app
	format formatFlag
	// bucket is nil for all.
	bucket *int
	// from is nil to start at since, or if that is zero at the oldest change.
	from  *uint64
	since time.Time
	// starts and next have each bucket's first offset, and the end of its last pass.
	starts, next map[int]uint64
	schema       *arrow.Schema
	out          output.Writer
}

func (a *app) changesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "changes TABLE",
		Short: "Print the changelog",
		Long: `Print the changelog, bucket by bucket. Each record has the whole row, after the columns
_op (+I insert, -U before an update, +U after it, -D delete), _bucket, _offset, and
_rowid (the row version that the record makes or retracts). --commits adds _commit_time
and _transaction, which are the same in all the records of a transaction.

It starts at the oldest change that changelog.retention has kept, unless --from or --since says otherwise.`,
		Example: `  tarn changes orders
  tarn changes orders --since 10m
  tarn changes orders --bucket 0 --from 1200 --follow -o jsonl`,
		Args: takes(1, 1),
	}
	flags := command.Flags()
	bucket := flags.Int("bucket", 0, "print this `bucket` only")
	from := flags.Uint64("from", 0, "start at this `offset`")
	p := &changePrinter{app: a, starts: map[int]uint64{}, next: map[int]uint64{}}
	flags.Var(timeFlag{&p.since}, "since", "start at this time, or this long ago")
	command.MarkFlagsMutuallyExclusive("from", "since")
	follow := flags.Bool("follow", false, "go on printing new changes until interrupted")
	commits := flags.Bool("commits", false, "add each record's commit time and transaction id")
	format := addFormatFlag(command)
	command.RunE = a.does(func(ctx context.Context, args []string) error {
		p.format = *format
		if flags.Changed("from") {
			p.from = from
		}
		if flags.Changed("bucket") {
			p.bucket = bucket
		}
		pass := func() error {
			return a.withDB(ctx, func(db *tarn.DB) error {
				table, err := db.Table(ctx, args[0])
				if err == nil && *commits {
					table = table.WithCommits()
				}
				if err == nil {
					err = p.printNew(ctx, table)
				}
				if err == nil && *follow && db.Served() {
					err = p.subscribe(ctx, table)
				}
				return err
			})
		}
		err := pass()
		for *follow && err == nil {
			if err = output.Flush(p.out); err == nil {
				select {
				case <-time.After(followPause):
					err = pass()
				case <-ctx.Done():
					err = ctx.Err()
				}
			}
		}
		if interrupted := *follow && errors.Is(err, context.Canceled); p.out == nil || err != nil && !interrupted {
			return err
		}
		return p.out.Close()
	})
	return command
}

func (p *changePrinter) buckets(table *tarn.Table) (first, last int) {
	if p.bucket != nil {
		return *p.bucket, *p.bucket
	}
	return 0, table.Describe().Buckets - 1
}

// print starts the output again when the columns change, in the formats that can say so.
func (p *changePrinter) print(changes arrow.RecordBatch) (err error) {
	if changes.NumRows() == 0 {
		return nil
	}
	if !changes.Schema().Equal(p.schema) {
		if restartable := p.format == "jsonl" || p.format == "table" || p.format == "" && isTerminal(p.app.stdout); !restartable {
			return fmt.Errorf("the table's columns have changed, which this format cannot show. Use -o jsonl, or go on with --bucket %s --from %s",
				changes.Column(1).ValueStr(0), changes.Column(2).ValueStr(0))
		}
		if err := p.out.Close(); err != nil {
			return err
		}
		p.schema = changes.Schema()
		if p.out, err = p.app.newOutput(p.format, p.schema); err != nil {
			return err
		}
	}
	return p.out.Write(changes)
}

// subscribe prints changes as a server sends them. It holds no table, so it need not poll.
func (p *changePrinter) subscribe(ctx context.Context, table *tarn.Table) error {
	if err := output.Flush(p.out); err != nil {
		return err
	}
	subscribers, ctx := errgroup.WithContext(ctx)
	var printing sync.Mutex
	for bucket, last := p.buckets(table); bucket <= last; bucket++ {
		subscribers.Go(func() error {
			return table.Subscribe(ctx, bucket, max(p.starts[bucket], p.next[bucket]), func(changes arrow.RecordBatch) error {
				printing.Lock()
				defer printing.Unlock()
				return errors.Join(p.print(changes), output.Flush(p.out))
			})
		})
	}
	return subscribers.Wait()
}

// findStarts does every bucket before anything is printed, so that a time too long ago prints nothing.
func (p *changePrinter) findStarts(ctx context.Context, table *tarn.Table, first, last int) (err error) {
	var expired uint64
	for bucket := first; bucket <= last; bucket++ {
		if p.from != nil {
			p.starts[bucket] = *p.from
		} else if p.starts[bucket], err = table.OffsetAt(ctx, bucket, p.since); err != nil {
			return fmt.Errorf("bucket %d: %w", bucket, err)
		} else if p.since.IsZero() {
			expired += p.starts[bucket]
		}
	}
	if expired > 0 && first == last {
		p.app.notef("Starting at offset %d: older changes have expired.", expired)
	} else if expired > 0 {
		p.app.notef("Starting at each bucket's oldest offset, after %s that expired.", plural(int64(expired), "change"))
	}
	return nil
}

func (p *changePrinter) printNew(ctx context.Context, table *tarn.Table) error {
	first, last := p.buckets(table)
	if len(p.starts) == 0 {
		if err := p.findStarts(ctx, table, first, last); err != nil {
			return err
		}
	}
	for bucket := first; bucket <= last; bucket++ {
		changes, end, err := table.Changes(ctx, bucket, max(p.starts[bucket], p.next[bucket]))
		if err != nil {
			return err
		}
		if p.out == nil {
			p.schema = changes.Schema()
			if p.out, err = p.app.newOutput(p.format, changes.Schema()); err != nil {
				changes.Release()
				return err
			}
		}
		if err := stream.Each(changes, p.print); err != nil {
			return err
		}
		if end < p.next[bucket] {
			return errors.New("the table was dropped and made again. Run the command again")
		}
		p.next[bucket] = end
	}
	return nil
}
