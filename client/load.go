package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	"github.com/tarn-db/tarn/internal/storage/spool"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// loadMemoryBytes is how much of an input is kept in memory rather than in a temporary file.
const loadMemoryBytes = 32 << 20

// Load reads the whole input first, so that it can be sent again. The server resumes it.
func (t *Table) Load(ctx context.Context, input array.RecordReader, options api.LoadRequest) (_ api.LoadReply, err error) {
	messages := spool.New("", loadMemoryBytes)
	defer func() { err = errors.Join(err, messages.Close()) }()
	err = arrowwire.EncodeAll(input, func(message []byte, _ int64) error {
		return errors.Join(ctx.Err(), checkSize(message), messages.AddOne(message))
	})
	if err != nil {
		return api.LoadReply{}, err
	}
	result, superseded, err := t.loadOnce(ctx, messages, options)
	for superseded {
		result, superseded, err = t.loadOnce(ctx, messages, options)
	}
	if err == nil && options.Evolve {
		_ = t.refresh(ctx) // The next read learns the new columns too.
	}
	reply, unreadable := wire.LoadReplyOf(result)
	return reply, cmp.Or(err, unreadable)
}

// loadOnce sends the input under one id. superseded means that another client has claimed what it applied.
func (t *Table) loadOnce(ctx context.Context, messages *spool.Spool, options api.LoadRequest) (result *tarnv1.LoadResult, superseded bool, err error) {
	options.ID = rand.Uint64() | 1
	options.NoTier = options.NoTier || !t.client.config.TierLoads
	sent := 0
	// A long load may lose its connection many times, so getting further renews its time for retries.
	tries, report, furthest := retrier{client: t.client}, options.Progress, int64(0)
	options.Progress = func(applied, total int64) {
		if applied > furthest {
			furthest = applied
			tries.progressed()
		}
		if report != nil {
			report(applied, total)
		}
	}
	err = tries.run(ctx, func() (err error) {
		options.EarlierTries = uint32(sent)
		sent++
		result, err = t.sendLoad(ctx, messages, options)
		return err
	})
	if errors.Is(err, errs.ErrRetry) || ctx.Err() != nil && err != nil {
		err = fmt.Errorf("%w. At least %d rows were applied. Run the same write again to finish: it applies nothing twice", err, furthest)
	}
	if err != nil || result.GetReceipt() == "" {
		return result, false, afterTries(err, sent)
	}
	finished, err := t.rows.FinishLoad(context.WithoutCancel(ctx), &tarnv1.FinishLoadRequest{Table: t.name, Receipt: result.GetReceipt()})
	if err != nil {
		err = fmt.Errorf("every row was applied, but the server has not heard that the write has finished: %s. Run it again to tell it", err.Error())
	}
	return result, finished.GetSuperseded(), err
}

func (t *Table) sendLoad(ctx context.Context, messages *spool.Spool, options api.LoadRequest) (result *tarnv1.LoadResult, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := t.rows.Load(ctx)
	if err != nil {
		return nil, err
	}
	request, err := wire.LoadRequest(options)
	if err != nil {
		return nil, err
	}
	request.Table = t.name
	err = messages.Each(0, func(one [][]byte) error {
		request.ArrowIpc = one[0]
		defer func() { request = &tarnv1.LoadRequest{} }()
		return stream.Send(request)
	})
	if err == nil {
		err = stream.CloseSend()
	}
	// io.EOF means that the server has answered already.
	if err != nil && err != io.EOF {
		return nil, err
	}
	err = rpc.Each(stream.Recv, func(response *tarnv1.LoadResponse) error {
		if refusal := response.GetRefusal(); refusal == nil {
			result = response.GetResult()
			options.Progress(response.GetAppliedRows(), response.GetTotalRows())
		} else if options.Refused != nil {
			options.Refused(refusal.GetRow(), errs.Invalidf("%s", refusal.GetReason()))
		}
		return nil
	})
	return result, err
}
