package client

import (
	"context"
	"io"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	"github.com/tarn-db/tarn/internal/storage/spool"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// loadMemoryBytes is how much of an input is kept in memory rather than in a temporary file.
const loadMemoryBytes = 32 << 20

// Load reads the whole input first, so that it can be sent again. input is nil for a truncate, and for a delete that has a filter.
func (t *Table) Load(ctx context.Context, input array.RecordReader, options api.LoadRequest) (result api.LoadResult, err error) {
	messages := spool.New("", loadMemoryBytes)
	defer func() { _ = messages.Close() }() // Its file has no name.
	rows, err := spoolRows(ctx, input, messages.AddOne)
	if err != nil {
		return result, errs.Unwritten(err)
	}
	options.NoTier = options.NoTier || !t.client.config.TierLoads
	l := &loadSender{sender: t.client.newSender(t.Definition().Namespace, options.ID), table: t, options: options, messages: messages, rows: rows}
	if options.DryRun {
		err = l.run(ctx, func() error { return l.load(ctx) })
		return l.last, err
	}
	l.attempt, l.tiers = l.load, !options.NoTier
	err = l.send(ctx)
	if l.result == nil {
		return api.LoadResult{ID: l.id}, err
	}
	// If the commit was not heard of at once, nor perhaps were some of the rows that it left out.
	l.result.AlreadyCommitted = l.result.AlreadyCommitted || options.SkipRefused && !l.announced
	l.announce()
	if options.Evolve {
		_ = t.refresh(ctx) // The next read learns the new columns too.
	}
	result = l.result.LoadResult()
	result.TieringStopped = l.last.TieringStopped
	return result, err
}

type loadSender struct {
	*sender
	table    *Table
	options  api.LoadRequest
	messages *spool.Spool
	rows     int64
	// last is the result in the server's last message.
	last      api.LoadResult
	announced bool
}

func (l *loadSender) announce() {
	if l.options.Committed != nil && !l.announced {
		l.options.Committed(l.result.LoadResult())
	}
	l.announced = true
}

func (l *loadSender) load(ctx context.Context) error {
	options := l.options
	options.ID, options.Settled = l.id, &l.settled
	request, err := wire.LoadRequest(options)
	if err != nil {
		return err
	}
	request.Table, request.Rows = l.table.name, &l.rows
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := l.table.rows.Load(ctx)
	if err != nil {
		return err
	}
	err = l.messages.Each(0, func(one [][]byte) error {
		request.ArrowIpc = one[0]
		defer func() { request = &tarnv1.LoadRequest{} }()
		return stream.Send(request)
	})
	if err == nil {
		l.open = true
		err = stream.CloseSend()
	}
	// io.EOF means that the server has answered already.
	if err != nil && err != io.EOF {
		return err
	}
	return rpc.Each(stream.Recv, l.hear)
}

func (l *loadSender) hear(response *tarnv1.LoadResponse) (err error) {
	switch {
	case response.GetAborted():
		l.open = false
	case response.GetRefusal() != nil:
		if refusal := response.GetRefusal(); l.options.Refused != nil {
			l.options.Refused(refusal.GetRow(), errs.Invalidf("%s", refusal.GetReason()))
		}
	case response.GetCommitted() != nil:
		r, err := wire.LoadResultOf(response.GetCommitted())
		l.committed(api.TransactionResult{ID: r.ID, Committed: true, AlreadyCommitted: r.AlreadyCommitted, WriteResult: r.WriteResult, RepeatedKeys: r.RepeatedKeys})
		l.announce()
		return err
	case response.GetResult() != nil:
		l.last, err = wire.LoadResultOf(response.GetResult())
	case l.options.Progress != nil:
		l.options.Progress(response.GetAppliedRows(), response.GetTotalRows())
	}
	return err
}
