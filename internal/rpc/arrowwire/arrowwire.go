// Package arrowwire puts batches into RPC messages, each a whole Arrow IPC stream.
package arrowwire

import (
	"bytes"
	"io"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/arrow/util"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc/safeipc"
)

// Limits on what a server takes.
const (
	MaxMessageBytes = 32 << 20
	// MaxExpanded and MaxRows limit one message once it is decompressed.
	MaxExpanded Limit = 256 << 20
	MaxRows           = 8 << 20
)

// WindowBytes is a call's flow-control window. A fixed one bounds what a stalled
// call buffers, and saves the pings with which gRPC would size it.
const WindowBytes = 2 << 20

// SocketBytes is how much a connection moves in one system call.
const SocketBytes = 128 << 10

// partBytes keeps a message well under the 4 MB that gRPC's clients take by default.
const partBytes = 1 << 20

// Encode sends a batch as one message or more, each with the number of its rows.
func Encode(batch arrow.RecordBatch, send func(message []byte, rows int64) error) error {
	size, target := util.TotalRecordSize(batch), partBytes
	if size > partBytes {
		// Dictionaries and the buffers of views go whole into every part, so cutting cannot get below them.
		none := batch.NewSlice(0, 0)
		defer none.Release()
		shared, err := Whole(batch.Schema(), none)
		if err != nil {
			return err
		}
		target = max(target, len(shared))
	}
	// size counts all that a slice was cut from, so it only gives a first guess at a part's rows.
	rows := batch.NumRows()
	for from, n := int64(0), rows/(size/int64(target)+1)+1; ; {
		n = min(n, rows-from)
		part := batch.NewSlice(from, from+n)
		message, err := encode(int(min(size, partBytes)), batch.Schema(), part)
		part.Release()
		if err != nil {
			return err
		} else if len(message) > 2*target && n > 1 {
			n /= 2
			continue
		}
		if err := send(message, n); err != nil || from+n == rows {
			return err
		}
		from += n
		if len(message) < target/2 {
			n *= 4
		}
	}
}

// Whole returns one message that holds these batches, or only the schema.
func Whole(schema *arrow.Schema, batches ...arrow.RecordBatch) ([]byte, error) {
	return encode(0, schema, batches...)
}

func encode(likelyBytes int, schema *arrow.Schema, batches ...arrow.RecordBatch) ([]byte, error) {
	message := bytes.NewBuffer(make([]byte, 0, likelyBytes+likelyBytes/16))
	w := ipc.NewWriter(message, ipc.WithSchema(schema))
	for _, batch := range batches {
		if err := w.Write(batch); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return message.Bytes(), err
}

// EncodeAll sends a reader's batches, or its schema if it has none.
func EncodeAll(rows array.RecordReader, send func(message []byte, rows int64) error) error {
	sent := false
	for rows.Next() {
		if err := Encode(rows.RecordBatch(), send); err != nil {
			return err
		}
		sent = true
	}
	if err := rows.Err(); err != nil || sent {
		return err
	}
	message, err := Whole(rows.Schema())
	if err != nil {
		return err
	}
	return send(message, 0)
}

// Limit is how many bytes a message may decompress to.
type Limit int

// Decode reads a message from anyone. A bad one is errs.ErrInvalid.
func (l Limit) Decode(message []byte) (*arrow.Schema, []arrow.RecordBatch, error) {
	schema, batches, err := l.decode(message)
	if err != nil {
		return nil, nil, errs.Invalidf("the Arrow data cannot be read: %s", err.Error())
	}
	return schema, batches, nil
}

func (l Limit) decode(message []byte) (_ *arrow.Schema, batches []arrow.RecordBatch, err error) {
	defer safeipc.CatchDamage(&err)
	size := int64(len(message))
	r, err := ipc.NewReader(safeipc.Stream(bytes.NewReader(message)), ipc.WithBodySizeLimit(size), ipc.WithMetadataSizeLimit(size),
		ipc.WithAllocator(&safeipc.Allocator{Limit: int(l) + len(message), Total: true}))
	if err != nil {
		return nil, nil, err
	}
	defer r.Release()
	var rows int64
	for r.Next() {
		batch := r.RecordBatch()
		rows += batch.NumRows()
		if rows > MaxRows || batch.NumRows() < 0 {
			return nil, nil, errs.Invalidf("a message holds at most %d rows", MaxRows)
		}
		for i := range int(batch.NumCols()) {
			if err := safeipc.CheckColumn(batch, i); err != nil {
				return nil, nil, err
			}
		}
		batch.Retain()
		batches = append(batches, batch)
	}
	return r.Schema(), batches, r.Err()
}

// reader yields the batches of a call's messages. Their memory is the garbage collector's.
type reader struct {
	refs    atomic.Int64
	limit   Limit
	receive func() ([]byte, error)
	done    func()
	schema  *arrow.Schema
	waiting []arrow.RecordBatch
	current arrow.RecordBatch
	err     error
}

// NewReader reads messages until receive returns io.EOF. It waits for the first.
// It calls done once it is released, or at once if it fails.
func (l Limit) NewReader(receive func() ([]byte, error), done func()) (array.RecordReader, error) {
	r := &reader{limit: l, receive: receive, done: done}
	r.refs.Store(1)
	r.fill()
	if r.err == nil {
		return r, nil
	}
	done()
	if r.ended() {
		return nil, errs.Invalidf("the call had no Arrow data")
	}
	return nil, r.err
}

func (r *reader) ended() bool { return r.err == io.EOF } // An error that wraps io.EOF is not the end.

func (r *reader) fill() {
	var message []byte
	if message, r.err = r.receive(); r.err != nil {
		return
	}
	var schema *arrow.Schema
	if schema, r.waiting, r.err = r.limit.Decode(message); r.schema == nil {
		r.schema = schema
	} else if r.err == nil && !schema.Equal(r.schema) {
		r.err = errs.Invalidf("the messages of one call have different schemas")
	}
}

func (r *reader) Next() bool {
	for r.current = nil; len(r.waiting) == 0 && r.err == nil; {
		r.fill()
	}
	if r.err == nil {
		r.current, r.waiting = r.waiting[0], r.waiting[1:]
	}
	return r.current != nil
}

func (r *reader) Err() error {
	if r.ended() {
		return nil
	}
	return r.err
}

func (r *reader) Retain() { r.refs.Add(1) }

func (r *reader) Release() {
	if r.refs.Add(-1) == 0 {
		r.done()
	}
}

func (r *reader) Schema() *arrow.Schema          { return r.schema }
func (r *reader) RecordBatch() arrow.RecordBatch { return r.current }
func (r *reader) Record() arrow.RecordBatch      { return r.current }

// Concatenate returns batches, which share a schema, as one.
func Concatenate(schema *arrow.Schema, batches []arrow.RecordBatch) (arrow.RecordBatch, error) {
	if len(batches) == 1 {
		batches[0].Retain()
		return batches[0], nil
	} else if len(batches) == 0 {
		empty := array.NewRecordBuilder(memory.DefaultAllocator, schema)
		defer empty.Release()
		return empty.NewRecordBatch(), nil
	}
	columns, parts := make([]arrow.Array, schema.NumFields()), make([]arrow.Array, len(batches))
	var rows int64
	for _, batch := range batches {
		rows += batch.NumRows()
	}
	for column := range columns {
		for i, batch := range batches {
			parts[i] = batch.Column(column)
		}
		var err error
		if columns[column], err = array.Concatenate(parts, memory.DefaultAllocator); err != nil {
			return nil, errs.Invalidf("column %q: %w", schema.Field(column).Name, err)
		}
		defer columns[column].Release()
	}
	return array.NewRecordBatch(schema, columns, rows), nil
}

// ReadAll releases rows, and returns them as one batch.
func ReadAll(rows array.RecordReader) (arrow.RecordBatch, error) {
	defer rows.Release()
	var batches []arrow.RecordBatch
	for rows.Next() {
		rows.RecordBatch().Retain()
		defer rows.RecordBatch().Release()
		batches = append(batches, rows.RecordBatch())
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	return Concatenate(rows.Schema(), batches)
}
