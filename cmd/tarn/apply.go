package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/engine/datadir"
	"github.com/tarn-db/tarn/ingest"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/retry"
	"github.com/tarn-db/tarn/internal/data/catalog"
)

func (a *app) applyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "apply TABLE FILE... (--debezium | --op-column COLUMN)",
		Short: "Apply a stream of inserts, updates and deletes",
		Long: `Apply a stream of inserts, updates and deletes, in order.

The input is Debezium's JSON events, or rows in any format with a column that says
+I, -U, +U or -D, or c, u, d or r. With --key, a table that does not exist is created.
The input is one transaction, or with --stream, each of its batches is.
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
	flags.StringVar(&format.Decimals, "decimals", "", "the `form` of decimals that no schema describes: base64 or text")
	flags.StringVar(&format.Resnapshot, "resnapshot", "", "the `effect` of a source's second snapshot on the table's rows: replace or merge")
	flags.BoolVar(&format.RoundNanos, "round-nanos", false, "round times down to microseconds, and count them")
	flags.BoolVar(&format.TrustNulls, "trust-nulls", false, "store a null array, vector or geometry that may stand for an unchanged one")
	offer(command, "resnapshot", "replace", "merge")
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
		case w.options.ID != "":
			return badCallf("--id names one transaction, and --stream commits many. To apply each change once, use --source")
		case s.acknowledge && *w.asJSON:
			return badCallf("--ack and --json would both print to standard output")
		case len(args) > 2 || w.options.DryRun || s.interval <= 0:
			return badCallf("--stream takes one file, a --commit-interval above 0, and no --dry-run")
		}
		s.name = args[0]
		return s.run(ctx, args[1])
	})
	return command
}

// streamer applies an endless input. In a folder it lets go of the table whenever another command waits for it.
type streamer struct {
	*fileWrite
	name        string
	interval    time.Duration
	acknowledge bool
	// db is nil while the stream has let go.
	db    *tarn.DB
	total tarn.LoadResult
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
	err = errors.Join(err, s.tier(context.WithoutCancel(ctx)), s.letGo())
	if err == nil {
		s.summarize(s.name, s.total)
		return nil
	}
	c, message := s.total.WriteResult, err.Error()
	if errors.Is(err, tarn.ErrInDoubt) {
		// No later run would cut the input into the same batches, so the id is only good for asking.
		message, _, _ = strings.Cut(message, errs.RunAgain)
		err = errs.Newf(tarn.ErrInDoubt, "%s", followedBy(sentence(message), "Ask with tarn settle, or run the stream again if it has --source"))
	}
	if s.app.streamed = c.Inserted+c.Updated+c.Deleted > 0; s.app.streamed {
		message = strings.Replace(err.Error(), errs.NothingWritten, "The last batch was not written", 1)
		message = followedBy(sentence(message), "Earlier batches were applied: "+describeCounts(c))
		if errors.Is(err, tarn.ErrInDoubt) {
			return errs.Newf(tarn.ErrInDoubt, "%s", message)
		}
		return errors.New(message)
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
	files, err := s.next(waiting, stream)
	switch {
	case errors.Is(err, errAwaited):
		return s.letGo()
	case errors.Is(err, context.DeadlineExceeded):
		return s.tier(ctx)
	case err != nil:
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
	result, err := s.load(ctx, db, s.name, files, options)
	if errors.Is(err, ingest.ErrNoRows) {
		return nil // There is no table yet, and nothing to put in one.
	}
	s.total.Add(result.WriteResult)
	if err != nil || s.options.NoTier || !s.tierAt.IsZero() {
		return err
	}
	table, err := db.Describe(ctx, s.name)
	if err != nil {
		return err
	}
	settings, err := (&catalog.Definition{Options: map[string]string{"tier.interval": table.Options["tier.interval"]}}).ParseOptions()
	s.tierAt = time.Now().Add(settings.TierInterval)
	return err
}

var errAwaited = errors.New("another command waits for the table")

// waiterPoll is how often a stream looks for commands that wait for its table.
const waiterPoll = 20 * time.Millisecond

func (s *streamer) awaited() bool {
	name, err := catalog.ParseName(s.name)
	return err == nil && datadir.Awaited(s.app.folder(), name)
}

// next waits for a batch, or returns errAwaited.
func (s *streamer) next(ctx context.Context, stream *ingest.Stream) (*ingest.Files, error) {
	if s.db == nil || s.db.Served() {
		return stream.Next(ctx, s.interval)
	} else if s.awaited() {
		return nil, errAwaited
	}
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for retry.Sleep(ctx, waiterPoll); ctx.Err() == nil; retry.Sleep(ctx, waiterPoll) {
			if s.awaited() {
				cancel(errAwaited)
			}
		}
	})
	files, err := stream.Next(ctx, s.interval)
	cancel(nil)
	watcher.Wait()
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), errAwaited) {
		err = errAwaited
	}
	return files, err
}

func (s *streamer) withDB(ctx context.Context, use func(*tarn.DB) error) (err error) {
	if s.db == nil {
		if s.db, err = s.app.open(ctx); err != nil {
			return err
		}
	}
	return use(s.db)
}

// letGo closes the table, and gives those that wait for it a moment to take it first.
func (s *streamer) letGo() error {
	if s.db == nil {
		return nil
	}
	served, err := s.db.Served(), s.db.Close()
	s.db = nil
	for tries := 0; !served && tries < 10 && s.awaited(); tries++ {
		time.Sleep(waiterPoll)
	}
	return err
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
