package server

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/flight"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/arrow/util"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
	"github.com/tarn-db/tarn/internal/rpc/safeipc"
	"github.com/tarn-db/tarn/server/admission"
)

var putModes = map[string]api.Mode{"upsert": api.Upsert, "partial": api.Partial, "delete": api.Delete}

// putCommand is what a put's descriptor asks for.
type putCommand struct {
	Table, Mode string
	// ID is nil for a new one.
	ID *string
	// Rows, if set, is how many rows the put has.
	Rows *int64
}

func parsePut(descriptor *flight.FlightDescriptor) (command putCommand, request api.LoadRequest, err error) {
	command.Mode, request.NoTier = "upsert", true
	if descriptor.GetType() == flight.DescriptorCMD {
		err = parseObject("command", descriptor.GetCmd(), &command)
	} else {
		command.Table, err = tableAtPath(descriptor)
	}
	mode, known := putModes[command.Mode]
	request.SetMode(mode)
	switch {
	case err != nil:
	case !known:
		err = errs.Invalidf("%.40q is not a mode. They are upsert, partial and delete", command.Mode)
	case command.ID != nil:
		request.ID, err = *command.ID, api.CheckID(*command.ID)
	}
	return command, request, err
}

// DoPut is one transaction. It aborts if its client leaves before the commit.
func (s *flightService) DoPut(stream flight.FlightService_DoPutServer) error {
	ctx := stream.Context()
	var answer map[string]any
	err := s.writes.Run(func(ticket *admission.Ticket) error {
		receive := func() (*flight.FlightData, error) { return admission.Receive(ticket, stream.Recv) }
		first, err := receive()
		if err != nil && err != io.EOF {
			return err
		}
		command, request, err := parsePut(first.GetFlightDescriptor())
		if err != nil {
			return err
		}
		// Stock clients send whole batches, and gRPC holds one twice over before its size is known.
		if err := ticket.Take(ctx, 2*arrowwire.MaxMessageBytes); err != nil {
			return err
		}
		rows, err := newPutRows(&putMessages{first: first, receive: receive, limit: int(s.messageLimit())})
		if err != nil {
			return err
		}
		defer rows.Release()
		r, err := s.load(ctx, ticket, command.Table, expectRows(rows, command.Rows), request)
		answer = map[string]any{"inserted": r.Inserted, "updated": r.Updated, "deleted": r.Deleted, "unchanged": r.Unchanged, "ignored": r.Ignored}
		// Programs that give no id may take every member for a count.
		if command.ID != nil {
			answer["id"], answer["already_committed"] = r.ID, r.AlreadyCommitted
		}
		return err
	})
	if err != nil {
		return err
	}
	text, err := json.Marshal(answer)
	if err != nil {
		return err
	}
	return stream.Send(&flight.PutResult{AppMetadata: text})
}

// putMessages is an ipc.MessageReader that checks each message of a put. Their memory is the garbage collector's.
type putMessages struct {
	first   *flight.FlightData
	receive func() (*flight.FlightData, error)
	// broken is why the call itself failed, as opposed to its data.
	broken error
	// leftBytes is how much may still arrive before the next batch. Dictionaries could otherwise pile up.
	leftBytes int
	// limit is what leftBytes starts from.
	limit int
}

func (m *putMessages) Retain()  {}
func (m *putMessages) Release() {}

func (m *putMessages) Message() (_ *ipc.Message, err error) {
	data := m.first
	// A message may hold only a descriptor, or only the application's metadata.
	for m.first = nil; len(data.GetDataHeader())+len(data.GetDataBody()) == 0; {
		if data, err = m.receive(); err != nil {
			if err != io.EOF {
				m.broken = err
			}
			return nil, err
		}
	}
	header, body := data.GetDataHeader(), data.GetDataBody()
	m.leftBytes -= len(header) + len(body)
	if m.leftBytes < 0 {
		return nil, m.tooLarge()
	}
	framed := append(binary.LittleEndian.AppendUint32([]byte(safeipc.MessageMark), uint32(len(header))), header...)
	if _, err := io.CopyN(io.Discard, safeipc.Stream(bytes.NewReader(framed)), int64(len(framed))); err != nil {
		return nil, errors.New("a message's header is damaged") // Not err, which may be io.EOF.
	}
	message := ipc.NewMessage(memory.NewBufferBytes(header), memory.NewBufferBytes(body))
	if message.BodyLen() > int64(len(body)) {
		return nil, errors.New("a message's body is cut short")
	}
	return message, nil
}

func (m *putMessages) tooLarge() error {
	return errs.Invalidf("a batch holds at most %d rows and %d MB, with its dictionaries", arrowwire.MaxRows, m.limit>>20)
}

// putRows yields the batches of a put, each checked and within the limits of one message.
type putRows struct {
	*ipc.Reader
	messages  *putMessages
	allocator safeipc.Allocator
	err       error
}

func newPutRows(messages *putMessages) (*putRows, error) {
	r := &putRows{messages: messages}
	return r, r.guard(func() (err error) {
		r.Reader, err = ipc.NewReaderFromMessageReader(messages, ipc.WithAllocator(&r.allocator))
		return err
	})
}

// guard runs one step of Arrow's reader on a new allowance of memory, and classes its error.
func (r *putRows) guard(step func() error) (err error) {
	r.allocator = safeipc.Allocator{Limit: r.messages.limit, Total: true}
	r.messages.leftBytes = r.messages.limit
	defer func() {
		if r.messages.broken != nil {
			err = r.messages.broken
		} else if err != nil {
			err = errs.Invalidf("the Arrow data cannot be read: %s", err.Error())
		}
	}()
	defer safeipc.CatchDamage(&err)
	return step()
}

func (r *putRows) Next() (more bool) {
	if r.err != nil {
		return false
	}
	r.err = r.guard(func() error {
		more = r.Reader.Next()
		if !more {
			return r.Reader.Err()
		}
		return r.messages.check(r.RecordBatch())
	})
	return more && r.err == nil
}

func (r *putRows) Err() error { return r.err }

func (m *putMessages) check(batch arrow.RecordBatch) error {
	if rows := batch.NumRows(); rows < 0 || rows > arrowwire.MaxRows || util.TotalRecordSize(batch) > int64(m.limit) {
		return m.tooLarge()
	}
	for i := range int(batch.NumCols()) {
		if err := safeipc.CheckColumn(batch, i); err != nil {
			return err
		}
	}
	return nil
}
