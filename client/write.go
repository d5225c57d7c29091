package client

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// writerPool lends writer ids. Each has one write in flight, so that its
// sequence numbers reach a tablet in order and a retry is recognised (R3).
type writerPool struct {
	mu   sync.Mutex
	idle []api.Identity
}

func (p *writerPool) take() api.Identity {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return api.Identity{Writer: api.LentWriterPrefix + rand.Text(), Sequence: 1}
	}
	id := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return id
}

// put takes an id back. A stray try of its last write is then skipped, once a later one has been applied.
func (p *writerPool) put(used api.Identity) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, api.Identity{Writer: used.Writer, Sequence: used.Sequence + 1})
}

// Write applies a batch exactly once, through lost connections and restarts.
func (t *Table) Write(ctx context.Context, batch arrow.RecordBatch, mode api.Mode, id api.Identity) (api.WriteResult, error) {
	if id == (api.Identity{}) {
		id = t.client.writers.take()
		defer t.client.writers.put(id)
	}
	var response *tarnv1.WriteResponse
	tries := 0
	err := t.client.retry(ctx, func() error {
		// A call that is cancelled before its end writes nothing.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := t.rows.Write(ctx, t.ownerOfAll(batch))
		if err != nil {
			return err
		}
		tries++
		request := &tarnv1.WriteRequest{Table: t.name, Mode: tarnv1.WriteMode(mode), WriterId: id.Writer, Sequence: id.Sequence, Rows: new(batch.NumRows())}
		answered := false
		err = arrowwire.Encode(batch, func(message []byte, _ int64) error {
			if err := checkSize(message); err != nil {
				return err
			}
			request.ArrowIpc = message
			err := stream.Send(request)
			request = &tarnv1.WriteRequest{}
			answered = errors.Is(err, io.EOF)
			return err
		})
		if err == nil || answered {
			response, err = stream.CloseAndRecv()
		}
		return err
	})
	return valueOf[api.WriteResult](response.GetCounts(), afterTries(err, tries))
}

// checkSize matters for a message of one row, which cannot be cut.
func checkSize(message []byte) error {
	const otherFields = 4 << 10
	if len(message) > arrowwire.MaxMessageBytes-otherFields {
		return errs.Invalidf("a row of %d bytes is past a server's limit of %d MB", len(message), arrowwire.MaxMessageBytes>>20)
	}
	return nil
}
