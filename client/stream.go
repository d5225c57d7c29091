package client

import (
	"context"
	"io"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"google.golang.org/grpc"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// This file has the reads that the server does itself.

type rowsMessage[M any] interface {
	*M
	GetArrowIpc() []byte
}

// openRows tries a call until its first message arrives. Later errors are the reader's.
func openRows[Request, M any, P rowsMessage[M]](
	ctx context.Context, c *Client, method streamMethod[Request, M], request Request, options ...grpc.CallOption,
) (rows array.RecordReader, err error) {
	err = c.retry(ctx, func() error {
		ctx, cancel := context.WithCancel(ctx)
		stream, err := method(ctx, request, options...)
		if err != nil {
			cancel()
			return err
		}
		rows, err = arrowwire.MaxExpanded.NewReader(func() ([]byte, error) {
			message, err := stream.Recv()
			return P(message).GetArrowIpc(), c.classed(err)
		}, cancel)
		return err
	})
	return rows, err
}

// serverReader reads a table, or a system table, through the server.
type serverReader struct {
	client *Client
	name   string
	rows   tarnv1.RowServiceClient
}

// Reader opens the table T, or a system table such as T$files.
func (c *Client) Reader(ctx context.Context, name string) (api.Reader, error) {
	if strings.Contains(name, "$") {
		return serverReader{c, name, c.rows}, nil
	}
	return c.Table(ctx, name)
}

func (r serverReader) Scan(ctx context.Context, query api.Query) (array.RecordReader, error) {
	message, err := wire.To[tarnv1.Query](query)
	if err != nil {
		return nil, err
	}
	return openRows(ctx, r.client, r.rows.Scan, &tarnv1.ScanRequest{Table: r.name, Query: message})
}

func (r serverReader) Count(ctx context.Context, query api.Query) (int64, error) {
	message, err := wire.To[tarnv1.Query](query)
	if err != nil {
		return 0, err
	}
	response, err := r.rows.Count(ctx, &tarnv1.CountRequest{Table: r.name, Query: message})
	return response.GetRows(), err
}

func (t *Table) lookupAll(ctx context.Context, request *tarnv1.LookupRequest, at grpc.CallOption) (batch arrow.RecordBatch, err error) {
	err = t.client.retry(ctx, func() error {
		rows, err := openRows(ctx, t.client, t.rows.Lookup, request, at)
		if err == nil {
			batch, err = arrowwire.ReadAll(rows)
		}
		return err
	})
	return batch, err
}

// Get returns a batch of the row that has this key, or of none.
func (t *Table) Get(ctx context.Context, key []any) (arrow.RecordBatch, error) {
	spelled, err := t.Definition().KeyText(key)
	if err != nil {
		return nil, err
	}
	return t.lookupAll(ctx, &tarnv1.LookupRequest{Table: t.name, Key: spelled}, t.ownerOfKey(key))
}

// GetPrefix streams the rows whose leading key columns have these values.
func (t *Table) GetPrefix(ctx context.Context, prefix []any) (array.RecordReader, error) {
	spelled, err := t.Definition().KeyText(prefix)
	if err != nil {
		return nil, err
	}
	return openRows(ctx, t.client, t.rows.Lookup, &tarnv1.LookupRequest{Table: t.name, Key: spelled, Prefix: true})
}

// Lookup returns the rows of those keys that have one.
func (t *Table) Lookup(ctx context.Context, keys arrow.RecordBatch) (arrow.RecordBatch, error) {
	var messages [][]byte
	err := arrowwire.Encode(keys, func(message []byte, _ int64) error {
		messages = append(messages, slices.Clone(message))
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(messages) == 1 {
		return t.lookupAll(ctx, &tarnv1.LookupRequest{Table: t.name, ArrowIpc: messages[0]}, grpc.EmptyCallOption{})
	}
	var found arrow.RecordBatch
	err = t.client.retry(ctx, func() error {
		rows, err := openRows(ctx, t.client, t.lookUpMany, messages)
		if err == nil {
			found, err = arrowwire.ReadAll(rows)
		}
		return err
	})
	return found, err
}

// lookUpMany sends all the keys in one call, so that they are read at one moment.
func (t *Table) lookUpMany(ctx context.Context, messages [][]byte, options ...grpc.CallOption) (grpc.ServerStreamingClient[tarnv1.LookupManyResponse], error) {
	stream, err := t.rows.LookupMany(ctx, options...)
	for i := 0; err == nil && i < len(messages); i++ {
		err = stream.Send(&tarnv1.LookupManyRequest{Table: t.name, ArrowIpc: messages[i]})
	}
	if err == nil {
		err = stream.CloseSend()
	} else if err == io.EOF && stream != nil { // The server has answered already.
		err = nil
	}
	return stream, err
}

// changeFeed is a call of ReadChanges that goes on from where it was when its connection is lost.
type changeFeed struct {
	table   *Table
	ctx     context.Context
	request *tarnv1.ReadChangesRequest
	stream  grpc.ServerStreamingClient[tarnv1.ReadChangesResponse]
}

func (t *Table) newFeed(ctx context.Context, bucket int, from ids.Offset, follow bool, options []api.ChangeOption) (*changeFeed, error) {
	request := &tarnv1.ReadChangesRequest{Table: t.name, Bucket: uint32(bucket), FromOffset: uint64(from), Follow: follow}
	request.Commits = slices.Contains(options, api.WithCommits)
	return &changeFeed{table: t, ctx: ctx, request: request}, t.Definition().CheckBucket(bucket)
}

func (f *changeFeed) next() (message *tarnv1.ReadChangesResponse, err error) {
	err = f.table.client.retry(f.ctx, func() (err error) {
		if f.stream == nil {
			f.stream, err = f.table.rows.ReadChanges(f.ctx, f.request, ownerOf(int(f.request.GetBucket())))
		}
		if err == nil {
			message, err = f.stream.Recv()
		}
		if err != nil {
			f.stream = nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	f.request.FromOffset, f.request.ToOffset = message.GetNextOffset(), new(message.GetEndOffset())
	return message, nil
}

// Changes returns a bucket's records from an offset up to end, the offset that is visible now.
func (t *Table) Changes(ctx context.Context, bucket int, from ids.Offset, options ...api.ChangeOption) (_ array.RecordReader, end ids.Offset, err error) {
	ctx, cancel := context.WithCancel(ctx)
	feed, err := t.newFeed(ctx, bucket, from, false, options)
	if err != nil {
		cancel()
		return nil, 0, err
	}
	started := false
	changes, err := arrowwire.MaxExpanded.NewReader(func() ([]byte, error) {
		message, err := feed.next()
		if !started {
			end, started = ids.Offset(message.GetEndOffset()), true
		}
		return message.GetArrowIpc(), err
	}, cancel)
	return changes, end, err
}

// Subscribe visits a bucket's records from an offset on, each once, until ctx ends or visit fails.
func (t *Table) Subscribe(ctx context.Context, bucket int, from ids.Offset, visit func(arrow.RecordBatch) error, options ...api.ChangeOption) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	feed, err := t.newFeed(ctx, bucket, from, true, options)
	if err != nil {
		return err
	}
	return rpc.Each(feed.next, func(message *tarnv1.ReadChangesResponse) error {
		_, batches, err := arrowwire.MaxExpanded.Decode(message.GetArrowIpc())
		for i := 0; i < len(batches) && err == nil; i++ {
			err = visit(batches[i])
		}
		return err
	})
}
