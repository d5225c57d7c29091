package cluster

import (
	"context"
	"encoding"
	"fmt"
	"hash/crc32"
	reflect "reflect"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	nodev1 "github.com/tarn-db/tarn/proto/tarn/node/v1"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// A request or a result travels as the body of a nodev1.Request or Reply: in the field that is named after its Go type.

// requests has every request that another node may send, by bodyName.
var requests = map[string]decoder{}

func init() {
	for _, register := range []func(){
		serves[write], serves[lastWrite], serves[lookup], streams[prefix], serves[trace],
		serves[view], serves[masksFromSSTs], streams[liveRows], streams[batchHeaders], streams[changes], streams[versions],
		serves[findSpans], serves[offsetAt], serves[measure], serves[await], serves[forget], serves[writeCut], serves[advance],
		serves[status], serves[listFiles], serves[roll], serves[expireLog], serves[checkpoint],
		serves[examine], serves[restoreSST], serves[reopen], serves[serveCatalog], serves[lead],
		serves[commit], serves[claim], serves[findOutcome], serves[stage], serves[finish], serves[seal], serves[hold], serves[endHold], serves[owned],
	} {
		register()
	}
	wire.Register(dv.LogDV.Bytes, dv.ParseLogDV)
	wire.Register((*roaring.Bitmap).ToBytes, parseBitmap[roaring.Bitmap])
	wire.Register((*roaring64.Bitmap).ToBytes, parseBitmap[roaring64.Bitmap])
	wire.Register(encodeValue, decodeValue)
	// These have an element for each row, which is too many for reflection.
	wire.Register(convertAll[ids.RowID, uint64], convertAll[uint64, ids.RowID])
	wire.Register(convertAll[changelog.Op, byte], convertAll[byte, changelog.Op])
}

// decoder returns the request in a body, and how to run it.
type decoder func(body proto.Message) (request any, run func(context.Context, handler, func(result any) error) error, err error)

func serves[Q unary[R], R any]() {
	requests[bodyName(reflect.TypeFor[Q]().Name())] = func(body proto.Message) (any, func(context.Context, handler, func(any) error) error, error) {
		request, err := wire.From[Q](body)
		return request, func(ctx context.Context, h handler, emit func(any) error) error {
			result, err := request.handle(ctx, h)
			if err != nil {
				return err
			} else if pooled, is := any(result).(interface{ Release() }); is {
				defer pooled.Release()
			}
			return emit(result)
		}, err
	}
}

func streams[Q streaming[R], R any]() {
	requests[bodyName(reflect.TypeFor[Q]().Name())] = func(body proto.Message) (any, func(context.Context, handler, func(any) error) error, error) {
		request, err := wire.From[Q](body)
		return request, func(ctx context.Context, h handler, emit func(any) error) error {
			return request.Stream(ctx, h, func(result R) error { return emit(result) })
		}, err
	}
}

// bodyName is the same for a Go type and for its field.
func bodyName(name string) string { return strings.ToLower(name) }

// encode gives an envelope a body, and serializes it.
func encode(envelope proto.Message, body any) ([]byte, error) {
	message, name := envelope.ProtoReflect(), reflect.TypeOf(body).Name()
	fields := message.Descriptor().Oneofs().ByName("body").Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); strings.EqualFold(field.JSONName(), name) {
			if err := wire.Copy(message.Mutable(field).Message().Interface(), body); err != nil {
				return nil, err
			}
			return proto.Marshal(envelope)
		}
	}
	return nil, fmt.Errorf("a %s has no field for a %T", message.Descriptor().Name(), body)
}

// bodyOf returns no name for an envelope that has no body.
func bodyOf(envelope proto.Message) (name string, body proto.Message) {
	message := envelope.ProtoReflect()
	field := message.WhichOneof(message.Descriptor().Oneofs().ByName("body"))
	if field == nil {
		return "", nil
	}
	return bodyName(field.JSONName()), message.Get(field).Message().Interface()
}

// Release names this program's build, and the messages that it knows.
func Release() membership.Release {
	described := protodesc.ToFileDescriptorProto(nodev1.File_tarn_node_v1_node_proto)
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(described) // It has no field that can be invalid.
	return membership.Release{Version: env.Version(), Protocol: fmt.Sprintf("%08x", crc32.ChecksumIEEE(encoded))}
}

func convertAll[From, To ~uint8 | ~uint64](from []From) (to []To, _ error) {
	to = slices.Grow(to, len(from))
	for _, n := range from {
		to = append(to, To(n))
	}
	return to, nil
}

func parseBitmap[B any, P interface {
	*B
	encoding.BinaryUnmarshaler
}](portable []byte) (*B, error) {
	bitmap := new(B)
	return bitmap, P(bitmap).UnmarshalBinary(portable)
}

func encodeValue(value schema.Value) (*nodev1.Value, error) {
	encoded := new(nodev1.Value)
	switch v := value.(type) {
	case bool:
		encoded.Kind = &nodev1.Value_Boolean{Boolean: v}
	case int64:
		encoded.Kind = &nodev1.Value_Integer{Integer: v}
	case float64:
		encoded.Kind = &nodev1.Value_Real{Real: v}
	case string:
		encoded.Kind = &nodev1.Value_Text{Text: []byte(v)}
	case decimal128.Num:
		encoded.Kind = &nodev1.Value_Decimal_{Decimal: &nodev1.Value_Decimal{High: v.HighBits(), Low: v.LowBits()}}
	case nil:
	default:
		return nil, fmt.Errorf("a %T is not a column's value", value)
	}
	return encoded, nil
}

func decodeValue(encoded *nodev1.Value) (schema.Value, error) {
	switch v := encoded.GetKind().(type) {
	case *nodev1.Value_Boolean:
		return v.Boolean, nil
	case *nodev1.Value_Integer:
		return v.Integer, nil
	case *nodev1.Value_Real:
		return v.Real, nil
	case *nodev1.Value_Text:
		return string(v.Text), nil
	case *nodev1.Value_Decimal_:
		return decimal128.New(v.Decimal.GetHigh(), v.Decimal.GetLow()), nil
	}
	return nil, nil
}
