package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/ingest"
	"github.com/tarn-db/tarn/internal/catalog"
)

func (a *app) applyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "apply TABLE FILE... (--debezium | --op-column COLUMN)",
		Short: "Apply a stream of inserts, updates and deletes",
		Long: `Apply a stream of inserts, updates and deletes, in order.

The input is Debezium's JSON events, or rows in any format with a column that says
+I, -U, +U or -D, or c, u, d or r. With --key, a table that does not exist is created.
With --source, each change is applied once, however often the input is run again.`,
		Example: `  tarn changes orders -o parquet | tarn apply copy - --op-column _op --key order_id
  tarn apply orders events.jsonl --debezium --key id --source shop
  tail -n +1 -F events.jsonl | tarn apply orders - --debezium --source shop --stream`,
		Args: takes(2, -1),
	}
	w, format, flags := a.addFileWrite(command), new(ingest.ChangeFormat), command.Flags()
	w.files.changes = format
	flags.BoolVar(&format.Debezium, "debezium", false, "read Debezium's JSON events")
	flags.StringVar(&format.OpColumn, "op-column", "", "the `column` that has each row's operation")
	flags.StringVar(&w.options.Source, "source", "", "store the position under this `name`, and skip what is not past it")
	flags.StringVar(&format.PositionColumn, "position-column", "", "the `column` whose values never fall, for --source (default: _offset)")
	flags.StringVar(&format.Table, "from-table", "", "take the events of this source `table` only")
	flags.StringVar(&format.Placeholder, "placeholder", "", "the `text` that marks an unchanged value (default: Debezium's)")
	flags.StringVar(&format.TimeUnit, "time-unit", "", "the `unit` of times in events without a schema: ms, us or ns")
	flags.StringVar(&format.Decimals, "decimals", "", "the `form` of decimals in events without a schema: base64 or text")
	offer(command, "time-unit", "ms", "us", "ns")
	offer(command, "decimals", "base64", "text")
	s := &streamer{fileWrite: w}
	endless := flags.Bool("stream", false, "read CSV or JSON Lines without end, and commit in small batches")
	flags.DurationVar(&s.interval, "commit-interval", 500*time.Millisecond, "how long a stream's row waits for others")
	flags.BoolVar(&s.acknowledge, "ack", false, "print how many of a stream's lines are durable, after each commit")
	command.RunE = a.does(func(ctx context.Context, args []string) error {
		switch {
		case flags.Changed("source") && w.options.Source == "":
			return badCallf("--source needs a name")
		case !*endless && (flags.Changed("commit-interval") || s.acknowledge):
			return badCallf("--commit-interval and --ack go with --stream")
		case !*endless:
			return w.run(ctx, args[0], args[1:])
		case len(args) > 2 || w.options.DryRun || s.interval <= 0:
			return badCallf("--stream takes one file, a --commit-interval above 0, and no --dry-run")
		}
		s.name = args[0]
		return s.run(ctx, args[1])
	})
	return command
}

// streamer applies an endless input. In a folder it holds the table only while it writes, so that others get their turn.
type streamer struct {
	*fileWrite
	name        string
	interval    time.Duration
	acknowledge bool
	// served stays open, since it holds no table.
	served *tarn.DB
	total  tarn.LoadResult
	// tierAt is when the rows that are not in the lake go there, or zero if there are none.
	tierAt time.Time
}

func (s *streamer) run(ctx context.Context, path string) (err error) {
	if _, err := s.spec.parse(); err != nil {
		return err
	}
	options, err := s.files.options(s.app, []string{path}, true)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.files.rejects.close()) }()
	stream, err := ingest.OpenStream(path, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stream.Close()) }()
	for err == nil {
		err = s.step(ctx, stream)
	}
	if err == io.EOF || err == ctx.Err() { // Only an interrupt between batches is a clean end.
		err = nil
	}
	if err = errors.Join(err, s.tier(context.WithoutCancel(ctx))); s.served != nil {
		err = errors.Join(err, s.served.Close())
	}
	if c := s.total.WriteResult; err != nil && c.Inserted+c.Updated+c.Deleted > 0 {
		// The error loses its class, which would promise that nothing was written.
		return fmt.Errorf("%s Earlier batches were applied: %s", sentence(err.Error()), describeCounts(c))
	} else if err == nil {
		s.app.summarize(s.name, s.total, s.options, s.files)
	}
	return err
}

func (s *streamer) step(ctx context.Context, stream *ingest.Stream) error {
	waiting := ctx
	if !s.tierAt.IsZero() {
		var cancel context.CancelFunc
		waiting, cancel = context.WithDeadline(ctx, s.tierAt)
		defer cancel()
	}
	files, err := stream.Next(waiting, s.interval)
	if errors.Is(err, context.DeadlineExceeded) {
		return s.tier(ctx)
	} else if err != nil {
		return err
	}
	err = s.withDB(ctx, func(db *tarn.DB) error { return s.commit(ctx, db, files) })
	if err = errors.Join(err, s.files.rejects.flush()); err == nil && s.acknowledge {
		_, err = fmt.Fprintln(s.app.stdout, stream.Lines())
	}
	return err
}

func (s *streamer) commit(ctx context.Context, db *tarn.DB, files *ingest.Files) error {
	options := s.options
	options.NoTier = true
	result, err := s.write(ctx, db, s.name, files, options)
	if errors.Is(err, ingest.ErrNoRows) {
		return nil // There is no table yet, and nothing to put in one.
	}
	t := &s.total
	t.Inserted, t.Updated, t.Deleted = t.Inserted+result.Inserted, t.Updated+result.Updated, t.Deleted+result.Deleted
	t.Unchanged, t.Ignored, t.Replayed = t.Unchanged+result.Unchanged, t.Ignored+result.Ignored, t.Replayed+result.Replayed
	if err != nil || s.options.NoTier || !s.tierAt.IsZero() {
		return err
	}
	table, err := db.Describe(ctx, s.name)
	if err != nil {
		return err
	}
	settings, err := (&catalog.Definition{Options: table.Options}).ParseOptions()
	s.tierAt = time.Now().Add(settings.TierInterval)
	return err
}

func (s *streamer) withDB(ctx context.Context, use func(*tarn.DB) error) error {
	if s.served != nil {
		return use(s.served)
	}
	db, err := s.app.open(ctx)
	if err != nil {
		return err
	} else if db.Served() {
		s.served = db
		return use(db)
	}
	return errors.Join(use(db), db.Close())
}

func (s *streamer) tier(ctx context.Context) error {
	if s.tierAt.IsZero() {
		return nil
	}
	s.tierAt = time.Time{}
	return s.withDB(ctx, func(db *tarn.DB) error {
		table, err := db.Table(ctx, s.name)
		if err != nil {
			return err
		}
		if err = ingest.CatchUp(ctx, table); errors.Is(err, tarn.ErrStopped) {
			s.app.warn(err)
			return nil
		}
		return err
	})
}
