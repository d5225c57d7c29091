package wire_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	"github.com/tarn-db/tarn/internal/testing/wiretest"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

type place struct {
	Bucket int
	Tiered ids.Offset
}

type trace struct {
	place
	Snapshot  ids.SnapshotID `wire:"snapshot_id"`
	Row       *struct{ RowID ids.RowID }
	Tombstone time.Time
	LakeRows  []struct{ RowID *ids.RowID }
	Local     func() `wire:"-"`
}

type age struct{ OlderThan *time.Duration }

func TestEveryKindOfFieldComesBack(t *testing.T) {
	type label string
	roundTrip[trace, tarnv1.TraceKeyResponse](t)
	roundTrip[age, tarnv1.CollectGarbageRequest](t)
	roundTrip[struct{ Summary map[label]label }, tarnv1.Snapshot](t)
	roundTrip[struct{ Time *time.Time }, tarnv1.Snapshot](t)
}

func TestAbsenceDiffersFromZero(t *testing.T) {
	if m, err := wire.To[tarnv1.TraceKeyResponse](trace{}); err != nil || m.Row != nil || m.Tombstone != nil || m.LakeRows != nil {
		t.Errorf("an empty value became %v: %v", m, err)
	}
	if got, err := wire.From[age]((*tarnv1.CollectGarbageRequest)(nil)); err != nil || got.OlderThan != nil {
		t.Errorf("no message became %v: %v", got, err)
	}
	if got, err := wire.From[age](&tarnv1.CollectGarbageRequest{OlderThan: durationpb.New(0)}); err != nil || got.OlderThan == nil {
		t.Errorf("an age of zero became %v: %v", got, err)
	}
}

func TestBytesAreShared(t *testing.T) {
	rows := []byte("rows")
	if m, err := wire.To[tarnv1.ScanResponse](struct{ ArrowIPC []byte }{rows}); err != nil || &m.ArrowIpc[0] != &rows[0] {
		t.Errorf("the bytes were copied: %v", err)
	}
}

func TestWhatDoesNotFitIsRefused(t *testing.T) {
	for name, err := range map[string]error{
		"a negative number": wire.Copy(new(tarnv1.TraceKeyResponse), place{Bucket: -1}),
		"a large number":    wire.Copy(new(tarnv1.TraceKeyResponse), place{Bucket: 1 << 32}),
		"a changed sign":    wire.Copy(new(struct{ Tiered int64 }), &tarnv1.TraceKeyResponse{Tiered: 1 << 63}),
		"a bad time":        wire.Copy(new(trace), &tarnv1.TraceKeyResponse{Tombstone: &timestamppb.Timestamp{Nanos: -1}}),
		"a bad duration":    wire.Copy(new(age), &tarnv1.CollectGarbageRequest{OlderThan: &durationpb.Duration{Seconds: 1, Nanos: -1}}),
	} {
		if !errors.Is(err, errs.ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAFieldThatTheMessageLacksIsAnError(t *testing.T) {
	type forgetful struct{ Row *struct{ Colour string } }
	_, sending := wire.To[tarnv1.TraceKeyResponse](forgetful{})
	_, receiving := wire.From[forgetful](&tarnv1.TraceKeyResponse{})
	for _, err := range []error{sending, receiving} {
		if err == nil || !strings.Contains(err.Error(), "no field for Colour") {
			t.Errorf("got %v", err)
		}
	}
}

// roundTrip gives every field of a V that travels a value of its own, sends it as a serialized M,
// and fails unless it comes back equal. samples has a value for each registered type in V.
func roundTrip[V, M any](t *testing.T, samples ...any) {
	t.Helper()
	sent := wiretest.Filled[V](samples...)
	message, err := wire.To[M](sent)
	if err != nil {
		t.Fatal(err)
	}
	encoded, err := proto.Marshal(any(message).(proto.Message))
	if err != nil {
		t.Fatal(err)
	}
	received := new(M)
	if err := proto.Unmarshal(encoded, any(received).(proto.Message)); err != nil {
		t.Fatal(err)
	}
	if got, err := wire.From[V](received); err != nil || !reflect.DeepEqual(got, sent) {
		t.Errorf("%T came back as\n%+v, not\n%+v: %v", sent, got, sent, err)
	}
}
