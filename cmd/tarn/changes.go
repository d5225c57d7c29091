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
	"github.com/tarn-db/tarn/internal/output"
	"github.com/tarn-db/tarn/internal/stream"
)

// followPause is how long --follow lets go of the table, so that writers get their turn.
const followPause = 250 * time.Millisecond

// changePrinter prints a changelog in one pass or many.
type changePrinter struct {
	app    *app
	format formatFlag
	// bucket is nil for all.
	bucket *int
	from   uint64
	next   map[int]uint64
	schema *arrow.Schema
	out    output.Writer
}

func (a *app) changesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "changes TABLE",
		Short: "Print the changelog",
		Long: `Print the changelog, bucket by bucket. Each record has the whole row, after the columns
_op (+I insert, -U before an update, +U after it, -D delete), _bucket, _offset, and
_rowid (the row version that the record makes or retracts).`,
		Example: `  tarn changes orders
  tarn changes orders --bucket 0 --from 1200 --follow -o jsonl`,
		Args: takes(1, 1),
	}
	flags := command.Flags()
	bucket := flags.Int("bucket", 0, "print this `bucket` only")
	from := flags.Uint64("from", 0, "start at this `offset`")
	follow := flags.Bool("follow", false, "go on printing new changes until interrupted")
	format := addFormatFlag(command)
	command.RunE = a.does(func(ctx context.Context, args []string) error {
		p := &changePrinter{app: a, format: *format, from: *from, next: map[int]uint64{}}
		if flags.Changed("bucket") {
			p.bucket = bucket
		}
		pass := func() error {
			return a.withDB(ctx, func(db *tarn.DB) error {
				table, err := db.Table(ctx, args[0])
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
	if !changes.Schema().Equal(p.schema) && changes.NumRows() > 0 {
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
	} else if changes.NumRows() == 0 {
		return nil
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
			return table.Subscribe(ctx, bucket, max(p.from, p.next[bucket]), func(changes arrow.RecordBatch) error {
				printing.Lock()
				defer printing.Unlock()
				return errors.Join(p.print(changes), output.Flush(p.out))
			})
		})
	}
	return subscribers.Wait()
}

func (p *changePrinter) printNew(ctx context.Context, table *tarn.Table) error {
	first, last := p.buckets(table)
	for bucket := first; bucket <= last; bucket++ {
		changes, end, err := table.Changes(ctx, bucket, max(p.from, p.next[bucket]))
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
