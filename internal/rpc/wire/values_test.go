package wire_test

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// A field that is added to one of these values and not to its message fails here.
func TestEveryValueComesBack(t *testing.T) {
	roundTrip[api.Description, tarnv1.TableSpec](t)
	roundTrip[api.WriteResult, tarnv1.WriteCounts](t)
	roundTrip[api.LoadRequest, tarnv1.LoadRequest](t)
	roundTrip[api.LoadResult, tarnv1.LoadResult](t)
	roundTrip[api.TransactionRequest, tarnv1.TransactRequest](t)
	roundTrip[api.TransactionResult, tarnv1.TransactionResult](t)
	roundTrip[api.Query, tarnv1.Query](t)
	roundTrip[api.Status, tarnv1.GetStatusResponse](t)
	roundTrip[api.File, tarnv1.DataFile](t)
	roundTrip[api.Snapshot, tarnv1.Snapshot](t)
	roundTrip[api.Usage, tarnv1.Usage](t)
	roundTrip[api.KeyTrace, tarnv1.TraceKeyResponse](t)
	roundTrip[api.TierResult, tarnv1.TierResponse](t)
	roundTrip[api.CompactOptions, tarnv1.CompactRequest](t)
	roundTrip[api.CompactResult, tarnv1.CompactResponse](t)
	roundTrip[api.CheckpointResult, tarnv1.CheckpointResponse](t)
	roundTrip[api.GCOptions, tarnv1.CollectGarbageRequest](t)
	roundTrip[api.KeptItems, tarnv1.CollectGarbageResponse](t)
	roundTrip[api.VerifyOptions, tarnv1.VerifyRequest](t)
	roundTrip[api.Finding, tarnv1.Finding](t)
	roundTrip[api.RecoverOptions, tarnv1.RecoverRequest](t)
	roundTrip[api.Cluster, tarnv1.GetClusterResponse](t)
}

func TestALoadKeepsItsModeAndWhetherItTiers(t *testing.T) {
	for mode := api.Upsert; mode <= api.Update; mode++ {
		sent := api.LoadRequest{LoadOptions: api.LoadOptions{NoTier: mode%2 == 0}}
		sent.SetMode(mode)
		message, sending := wire.LoadRequest(sent)
		got, receiving := wire.LoadRequestOf(message)
		if err := errors.Join(sending, receiving); err != nil || got.Mode() != mode || !reflect.DeepEqual(got, sent) {
			t.Errorf("%+v came back as %+v: %v", sent, got, err)
		}
	}
	if _, err := wire.LoadRequestOf(&tarnv1.LoadRequest{Mode: 4}); !errors.Is(err, errs.ErrInvalid) {
		t.Errorf("an unknown mode gave %v", err)
	}
}

func TestToExpectNoPositionIsNotToExpectNothing(t *testing.T) {
	for _, expected := range []*[]byte{nil, new([]byte), new([]byte("a"))} {
		message, sending := wire.To[tarnv1.Position](api.Position{Expected: expected})
		encoded, encoding := proto.Marshal(message)
		decoding := proto.Unmarshal(encoded, message)
		got, receiving := wire.From[api.Position](message)
		err := errors.Join(sending, encoding, decoding, receiving)
		if err != nil || (got.Expected == nil) != (expected == nil) || expected != nil && string(*got.Expected) != string(*expected) {
			t.Errorf("%v came back as %v: %v", expected, got.Expected, err)
		}
	}
}

func TestAQueryForTheYearOneIsNotForThePresent(t *testing.T) {
	query, err := wire.QueryOf(&tarnv1.Query{AsOf: timestamppb.New(time.Time{}), Limit: api.NoRows})
	if err != nil || query.AsOf.IsZero() || query.Limit != 0 {
		t.Errorf("got %+v: %v", query, err)
	}
}

func TestAHugeGCFitsAStockClient(t *testing.T) {
	const stockLimit = 4 << 20
	items := slices.Repeat([]api.StoredItem{{Kind: "data", Name: strings.Repeat("p", 1024)}}, 30_000)
	sent := api.GCResult{Removed: items, Kept: []api.KeptItems{{Rule: "readable", Meaning: "in use", Items: items}, {Rule: "gc.grace", Items: items[:1]}}}
	var got api.GCResult
	err := wire.SendGCResult(sent, func(message *tarnv1.CollectGarbageResponse) error {
		if size := proto.Size(message); size > stockLimit {
			return fmt.Errorf("a message has %d bytes", size)
		}
		return wire.AddToGCResult(&got, message)
	})
	if err != nil || !reflect.DeepEqual(got, sent) {
		t.Errorf("%d items were removed and %d rules keep some: %v", len(got.Removed), len(got.Kept), err)
	}
}
