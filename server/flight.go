package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/flight"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/rpc/safeipc"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	"github.com/tarn-db/tarn/server/admission"
)

// flightService lets any Arrow Flight client read and write. docs/clients.md describes it.
type flightService struct {
	flight.BaseFlightServer
	*Server
}

// parseObject reads one JSON object. It refuses an unknown member, lest a misspelt filter be ignored.
func parseObject(what string, text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return errs.Invalidf(`the %s must be JSON such as {"table": "orders"}: %.200s`, what, err.Error())
	} else if _, err := decoder.Token(); err != io.EOF {
		return errs.Invalidf("the %s has more text after its JSON object", what)
	}
	return nil
}

type scanTicket struct {
	Table    string   `json:"table"`
	Columns  []string `json:"columns,omitempty"`
	Where    string   `json:"where,omitempty"`
	Limit    *int64   `json:"limit,omitempty"`
	LakeOnly bool     `json:"lake_only,omitempty"`
	RowID    bool     `json:"rowid,omitempty"`
	// SnapshotID may be quoted, since many JSON writers round so large a number.
	SnapshotID json.Number `json:"snapshot_id,omitempty"`
	AsOf       *time.Time  `json:"as_of,omitempty"`
	At         *string     `json:"at,omitempty"`
}

func parseTicket(text []byte) (t scanTicket, err error) {
	switch err = parseObject("ticket", text, &t); {
	case err != nil:
	case t.SnapshotID != "" && t.query().SnapshotID == 0:
		err = errs.Invalidf(`the ticket's "snapshot_id" is not the id of a snapshot`)
	case t.At != nil && *t.At == "":
		err = errs.Invalidf(`the ticket's "at" is empty. Give the id of a pin, or leave it out for the present rows`)
	case t.Limit != nil && *t.Limit < 0:
		err = errs.Invalidf(`the ticket's "limit" is negative. Leave it out for all rows`)
	case t.Columns != nil && len(t.Columns) == 0:
		err = errs.Invalidf(`the ticket's "columns" is empty. Leave it out for all columns`)
	}
	return t, err
}

func (t scanTicket) query() api.Query {
	query := api.Query{Columns: t.Columns, Where: t.Where, LakeOnly: t.LakeOnly, RowID: t.RowID}
	if t.AsOf != nil {
		query.AsOf = wire.GivenTime(*t.AsOf)
	}
	if t.At != nil {
		query.At = *t.At
	}
	if id, err := t.SnapshotID.Int64(); err == nil {
		query.SnapshotID = id
	}
	if t.Limit != nil {
		query.Limit = cmp.Or(*t.Limit, api.NoRows)
	}
	return query
}

// info describes the scan as one endpoint, on this server, of unknown size.
func (t scanTicket) info(descriptor *flight.FlightDescriptor, columns *arrow.Schema) (*flight.FlightInfo, error) {
	text, err := json.Marshal(t)
	return &flight.FlightInfo{
		FlightDescriptor: descriptor, Schema: flight.SerializeSchema(columns, memory.DefaultAllocator),
		Endpoint: []*flight.FlightEndpoint{{Ticket: &flight.Ticket{Ticket: text}}}, TotalRecords: -1, TotalBytes: -1,
	}, err
}

func tableAtPath(descriptor *flight.FlightDescriptor) (string, error) {
	if parts := len(descriptor.GetPath()); parts != 1 && parts != 2 {
		return "", errs.Invalidf("the call needs a descriptor: the path [table] or [namespace, table], or a command")
	}
	return strings.Join(descriptor.GetPath(), "."), nil
}

func (s *flightService) ListFlights(_ *flight.Criteria, stream flight.FlightService_ListFlightsServer) error {
	names, err := s.engine.List(stream.Context())
	if err != nil {
		return err
	}
	for _, name := range names {
		definition, err := s.engine.Definition(stream.Context(), name.String())
		if errors.Is(err, errs.ErrNotFound) {
			continue // It has just been dropped.
		} else if err != nil {
			return err
		}
		path := &flight.FlightDescriptor{Type: flight.DescriptorPATH, Path: []string{name.Namespace, name.Table}}
		info, err := scanTicket{Table: name.String()}.info(path, schema.ArrowSchema(definition.Schema().Fields))
		if err != nil {
			return err
		}
		if err := stream.Send(info); err != nil {
			return err
		}
	}
	return nil
}

// GetFlightInfo takes a table's path, or a ticket as a command.
func (s *flightService) GetFlightInfo(ctx context.Context, descriptor *flight.FlightDescriptor) (_ *flight.FlightInfo, err error) {
	var t scanTicket
	if descriptor.GetType() == flight.DescriptorCMD {
		t, err = parseTicket(descriptor.GetCmd())
	} else {
		t.Table, err = tableAtPath(descriptor)
	}
	if err != nil {
		return nil, err
	}
	noRows := t.query()
	noRows.Limit = api.NoRows
	var columns *arrow.Schema
	err = s.read(ctx, pieceBytes, func(*admission.Ticket) error {
		rows, err := s.scan(ctx, t.Table, noRows)
		if err == nil {
			columns = rows.Schema()
			rows.Release()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return t.info(descriptor, columns)
}

func (s *flightService) GetSchema(ctx context.Context, descriptor *flight.FlightDescriptor) (*flight.SchemaResult, error) {
	info, err := s.GetFlightInfo(ctx, descriptor)
	return &flight.SchemaResult{Schema: info.GetSchema()}, err
}

// An IPC stream puts a mark and a length before each header, and ends with a mark and a length of zero.
const ipcPrefixBytes = 8

func cutHeader(stream []byte) (header, rest []byte) {
	end := ipcPrefixBytes + binary.LittleEndian.Uint32(stream[len(safeipc.MessageMark):])
	return stream[ipcPrefixBytes:end], stream[end:]
}

func (s *flightService) DoGet(r *flight.Ticket, stream flight.FlightService_DoGetServer) error {
	ctx := stream.Context()
	t, err := parseTicket(r.GetTicket())
	if err != nil {
		return err
	}
	started := false
	// A scan has no dictionaries, so each message is a schema and at most one batch.
	return s.sendRows(ctx, s.scanBytes(), func() (array.RecordReader, error) { return s.scan(ctx, t.Table, t.query()) }, func(message []byte) error {
		columns, rest := cutHeader(message)
		if !started {
			started = true
			if err := stream.Send(&flight.FlightData{DataHeader: columns}); err != nil {
				return err
			}
		}
		header, rest := cutHeader(rest)
		if len(header) == 0 {
			return nil
		}
		return stream.Send(&flight.FlightData{DataHeader: header, DataBody: rest[:len(rest)-ipcPrefixBytes]})
	})
}
