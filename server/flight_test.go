package server

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/flight"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/storage/store"
)

const flightColumns = "id long, name string, n long"

var (
	flightPath    = &flight.FlightDescriptor{Type: flight.DescriptorPATH, Path: []string{"t"}}
	flightPartial = flightCommand(`{"table": "default.t", "mode": "partial"}`)
)

func flightCommand(text string) *flight.FlightDescriptor {
	return &flight.FlightDescriptor{Type: flight.DescriptorCMD, Cmd: []byte(text)}
}

func flightMust[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// flightRig is a server with the table t, and a client with gRPC's default limits.
type flightRig struct {
	*testing.T
	server *Server
	client flight.Client
}

func flightStart(t *testing.T) flightRig {
	r := flightServe(t, Config{})
	r.createTable()
	return r
}

func flightServe(t *testing.T, config Config) flightRig {
	config.Dir, config.Listen, config.Logger = t.TempDir(), "127.0.0.1:0", slog.New(slog.DiscardHandler)
	s := flightMust(Start(config))
	conn := flightMust(grpc.NewClient(s.Addr(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() {
		_ = conn.Close()
		if err := s.Shutdown(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return flightRig{t, s, flight.NewClientFromConn(conn, nil)}
}

func (r flightRig) createTable() {
	flightMust(r.server.engine.Create(r.Context(), "t", flightMust(catalog.FromSpec(api.TableSpec{Schema: schema.ArrowSchema(flightMust(schema.ParseColumns(flightColumns))), Key: []string{"id"}, Buckets: 1}))))
}

func flightBatch(columns, rows string) arrow.RecordBatch {
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema.ArrowSchema(flightMust(schema.ParseColumns(columns))), strings.NewReader(rows))
	return flightMust(batch, err)
}

type flightMessages []*flight.FlightData

func (m *flightMessages) Send(data *flight.FlightData) error {
	*m = append(*m, &flight.FlightData{DataHeader: bytes.Clone(data.DataHeader), DataBody: bytes.Clone(data.DataBody)})
	return nil
}

func flightEncode(batches []arrow.RecordBatch, options ...ipc.Option) (messages flightMessages) {
	w := flight.NewRecordWriter(&messages, append(options, ipc.WithSchema(batches[0].Schema()))...)
	for _, batch := range batches {
		flightMust(0, w.Write(batch))
	}
	flightMust(0, w.Close())
	return messages
}

func flightRows(columns, rows string) flightMessages {
	return flightEncode([]arrow.RecordBatch{flightBatch(columns, rows)})
}

func (r flightRig) begin(ctx context.Context, descriptor *flight.FlightDescriptor, messages flightMessages) flight.FlightService_DoPutClient {
	stream := flightMust(r.client.DoPut(ctx))
	for _, data := range append(flightMessages{{FlightDescriptor: descriptor}}, messages...) {
		_ = stream.Send(data) // A receive says why it failed.
	}
	return stream
}

func (r flightRig) put(descriptor *flight.FlightDescriptor, messages flightMessages) (counts string, err error) {
	stream := r.begin(r.Context(), descriptor, messages)
	flightMust(0, stream.CloseSend())
	result, err := stream.Recv()
	return string(result.GetAppMetadata()), err
}

// get returns a line of JSON for each row, sorted.
func (r flightRig) get(ticket string) ([]string, error) {
	rows, err := flight.NewRecordReader(flightMust(r.client.DoGet(r.Context(), &flight.Ticket{Ticket: []byte(ticket)})))
	if err != nil {
		return nil, err
	}
	defer rows.Release()
	var text strings.Builder
	for rows.Next() {
		flightMust(0, array.RecordToJSON(rows.RecordBatch(), &text))
	}
	return slices.Sorted(strings.FieldsSeq(text.String())), rows.Err()
}

func (r flightRig) expect(ticket string, want ...string) {
	r.Helper()
	if got, err := r.get(ticket); err != nil || !slices.Equal(got, want) {
		r.Errorf("%s gave %.80q, %v, want %.80q", ticket, got, err, want)
	}
}

func TestFlightWritesAndReads(t *testing.T) {
	t.Parallel()
	r := flightStart(t)
	r.expect(`{"table": "t"}`)
	for _, step := range []struct {
		descriptor          *flight.FlightDescriptor
		columns, rows, want string
	}{
		{flightPath, flightColumns, `[{"id":1,"name":"a","n":10}, {"id":2,"name":"b","n":20}, {"id":3}]`, `"inserted":3`},
		{flightPartial, "id long, n long", `[{"id":2,"n":21}]`, `"updated":1`},
		{flightCommand(`{"table": "t", "mode": "delete"}`), "id long", `[{"id":3}]`, `"deleted":1`},
	} {
		if counts, err := r.put(step.descriptor, flightRows(step.columns, step.rows)); !strings.Contains(counts, step.want) {
			t.Fatalf("%v: %s, %v, want %s", step.descriptor, counts, err, step.want)
		}
	}
	r.expect(`{"table": "t"}`, `{"id":1,"n":10,"name":"a"}`, `{"id":2,"n":21,"name":"b"}`)
	r.expect(`{"table": "t", "columns": ["name"], "where": "n > 10"}`, `{"name":"b"}`)
	r.expect(`{"table": "t", "columns": ["id"], "where": "id = 1", "rowid": true}`, `{"__rowid":0,"id":1}`)
	r.expect(`{"table": "t", "limit": 0}`)
	r.expect(`{"table": "t", "lake_only": true}`)
	r.expect(`{"table": "t$tablets", "columns": ["bucket"]}`, `{"bucket":0}`)

	listing := flightMust(r.client.ListFlights(t.Context(), &flight.Criteria{}))
	listed := flightMust(listing.Recv())
	if _, err := listing.Recv(); err != io.EOF || !slices.Equal(listed.FlightDescriptor.Path, []string{"default", "t"}) {
		t.Errorf("listed %v, then %v", listed.FlightDescriptor, err)
	}
	if got := flightMust(r.client.GetSchema(t.Context(), listed.FlightDescriptor)); !bytes.Equal(got.Schema, listed.Schema) {
		t.Error("GetSchema and ListFlights disagree")
	}
	info := flightMust(r.client.GetFlightInfo(t.Context(), flightCommand(`{"table": "t", "columns": ["n"], "where": "id = 2"}`)))
	if columns := flightMust(flight.DeserializeSchema(info.Schema, memory.DefaultAllocator)); columns.NumFields() != 1 {
		t.Errorf("one column was asked for: %s", columns)
	}
	r.expect(string(info.Endpoint[0].Ticket.Ticket), `{"n":21}`)
}

func TestFlightRefusesBadCalls(t *testing.T) {
	t.Parallel()
	r := flightStart(t)
	for _, ticket := range []string{
		``, `t`, `{}`, `{"table": "t"}}`, `{"table": "t", "were": "id = 1"}`, `{"table": "t", "limit": -1}`,
		`{"table": "t", "columns": []}`, `{"table": "t", "columns": ["x"]}`, `{"table": "t", "where": "id ="}`,
	} {
		if _, err := r.get(ticket); status.Code(err) != codes.InvalidArgument {
			t.Errorf("the ticket %s: %v", ticket, err)
		}
	}
	good := flightRows(flightColumns, `[{"id": 1, "name": "a"}]`)
	for _, descriptor := range []*flight.FlightDescriptor{
		nil, {Type: flight.DescriptorPATH, Path: []string{"a", "b", "t"}}, flightCommand(`{"table": "t", "mode": "append"}`), flightCommand(`{"table": "t", "evolve": true}`),
	} {
		if _, err := r.put(descriptor, good); status.Code(err) != codes.InvalidArgument {
			t.Errorf("the descriptor %v: %v", descriptor, err)
		}
	}
	header, body := good[1].DataHeader, good[1].DataBody
	tooMany := array.MakeArrayOfNull(memory.DefaultAllocator, arrow.PrimitiveTypes.Int8, 8<<20+1)
	ids := arrow.NewSchema([]arrow.Field{{Name: "id", Type: tooMany.DataType(), Nullable: true}}, nil)
	for want, messages := range map[string]flightMessages{
		"read message schema":  nil,
		"invalid message type": good[1:],
		"unexpected schema":    {good[0], good[1], good[0]},
		"header is damaged":    {good[0], good[1], {DataBody: body}},
		"body is cut short":    {good[0], good[1], {DataHeader: header, DataBody: body[:8]}},
		`"id"`:                 {good[0], good[1], flightRows(flightColumns, `[{"name": "no key"}]`)[1]},
		"at most 8388608 rows": flightEncode([]arrow.RecordBatch{array.NewRecordBatch(ids, []arrow.Array{tooMany}, -1)}, ipc.WithZstd()),
		"the limit is 256 MB":  flightBomb(),
	} {
		if _, err := r.put(flightPartial, messages); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	r.expect(`{"table": "t"}`)
}

// flightBomb returns a put whose first buffer claims to expand to a terabyte.
func flightBomb() flightMessages {
	messages := flightEncode([]arrow.RecordBatch{flightBatch("id long", `[{"id": 1}]`)}, ipc.WithZstd())
	copy(messages[1].DataBody, []byte{0, 0, 0, 0, 0, 1, 0, 0})
	return messages
}

// flightDictionaries returns a put of two batches, the second of which extends the first's dictionary.
func flightDictionaries(options ...ipc.Option) flightMessages {
	columns := arrow.NewSchema([]arrow.Field{
		{Name: "id", Type: arrow.PrimitiveTypes.Int64},
		{Name: "name", Type: &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: arrow.BinaryTypes.String}},
	}, nil)
	var batches []arrow.RecordBatch
	for _, rows := range []string{`[{"id":1,"name":"a"}]`, `[{"id":2,"name":"a"}, {"id":3,"name":"b"}]`} {
		batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, columns, strings.NewReader(rows))
		batches = append(batches, flightMust(batch, err))
	}
	return flightEncode(batches, options...)
}

func TestFlightTakesDictionaries(t *testing.T) {
	t.Parallel()
	for _, option := range []ipc.Option{ipc.WithDictionaryDeltas(true), ipc.WithLZ4()} {
		r := flightStart(t)
		flightMust(r.put(flightPartial, flightDictionaries(option)))
		r.expect(`{"table": "t", "columns": ["name"]}`, `{"name":"a"}`, `{"name":"a"}`, `{"name":"b"}`)
	}
}

func TestFlightSurvivesDamage(t *testing.T) {
	t.Parallel()
	r := flightStart(t)
	messages := flightDictionaries(ipc.WithDictionaryDeltas(true))
	flightMust(r.put(flightPartial, messages))
	refused := 0
	for i, message := range messages {
		for _, part := range [][]byte{message.DataHeader, message.DataBody} {
			for at := 3; at < len(part); at += 4 { // The high byte of each length and offset.
				part[at] ^= 0x7f
				if _, err := r.put(flightPartial, messages); status.Code(err) == codes.InvalidArgument {
					refused++
				} else if err != nil {
					t.Errorf("message %d, byte %d: %v", i, at, err)
				}
				part[at] ^= 0x7f
			}
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}

func TestR19APutIsKnownByItsID(t *testing.T) {
	t.Parallel()
	r := flightStart(t)
	named := flightCommand(`{"table": "t", "id": "x"}`)
	for _, already := range []bool{false, true} {
		want := fmt.Sprintf(`{"already_committed":%t,"deleted":0,"id":"x","ignored":0,"inserted":1,"unchanged":0,"updated":0}`, already)
		if got, err := r.put(named, flightRows(flightColumns, `[{"id": 1}]`)); got != want {
			t.Errorf("got %s, %v, want %s", got, err, want)
		}
	}
	for _, descriptor := range []*flight.FlightDescriptor{named, flightCommand(`{"table": "t", "id": ""}`), flightCommand(`{"table": "t", "id": 7}`)} {
		if _, err := r.put(descriptor, flightRows(flightColumns, `[{"id": 2}]`)); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%s gave %v", descriptor.GetCmd(), err)
		}
	}
	r.expect(`{"table": "t", "columns": ["id"]}`, `{"id":1}`)
}

func TestR17APutHasTheRowsThatItStates(t *testing.T) {
	t.Parallel()
	r := flightStart(t)
	rows := flightEncode([]arrow.RecordBatch{flightBatch(flightColumns, `[{"id": 1}]`), flightBatch(flightColumns, `[{"id": 2}]`)})
	for _, stated := range []int{-1, 0, 1, 3} {
		if _, err := r.put(flightCommand(fmt.Sprintf(`{"table": "t", "rows": %d}`, stated)), rows); status.Code(err) != codes.InvalidArgument {
			t.Errorf("two rows for %d gave %v", stated, err)
		}
	}
	r.expect(`{"table": "t"}`)
	flightMust(r.put(flightCommand(`{"table": "t", "rows": 2}`), rows))
	r.expect(`{"table": "t", "columns": ["id"]}`, `{"id":1}`, `{"id":2}`)
}

// cancelPut leaves a put once one of the servers is working on it, and returns when that has ended.
func (r flightRig) cancelPut(servers ...*Server) {
	awaitHolding := func(want bool) {
		holding := func(s *Server) bool { return s.writes.Used() > 0 }
		for deadline := time.Now().Add(time.Minute); slices.ContainsFunc(servers, holding) != want; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				r.Fatalf("that a write holds memory is still %t", !want)
			}
		}
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	r.begin(ctx, flightPath, flightRows(flightColumns, `[{"id": 1}]`))
	awaitHolding(true)
	cancel()
	awaitHolding(false)
}

func TestFlightPutThatIsCancelledWritesNothing(t *testing.T) {
	t.Parallel()
	r := flightStart(t)
	r.cancelPut(r.server)
	r.expect(`{"table": "t"}`)
}

func TestR17ANodeThatForwardsAPutDoesNotEndItForItsClient(t *testing.T) {
	t.Parallel()
	config := Config{Lake: t.TempDir(), Cluster: ClusterConfig{Changelog: store.NewMemory(env.System()), Registry: membership.NewMemory()}}
	var nodes [2]flightRig
	for i := range nodes {
		config.Cluster.NodeID = fmt.Sprint("n", i)
		nodes[i] = flightServe(t, config)
	}
	nodes[0].createTable()
	// One of them is not the coordinator.
	for _, r := range nodes {
		r.expect(`{"table": "t"}`)
		r.cancelPut(nodes[0].server, nodes[1].server)
		r.expect(`{"table": "t"}`)
	}
}

func TestFlightSplitsLargeBatches(t *testing.T) {
	t.Parallel()
	r := flightStart(t)
	var rows []string
	for id := range 10 {
		rows = append(rows, fmt.Sprintf(`{"id":%d,"name":"%s"}`, id, strings.Repeat("x", 600_000)))
	}
	flightMust(r.put(flightPartial, flightRows("id long, name string", "["+strings.Join(rows, ",")+"]")))
	r.expect(`{"table": "t", "columns": ["id", "name"]}`, rows...)
}
