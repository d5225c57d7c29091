package cluster

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/cockroachdb/pebble/v2/vfs"
	gocmp "github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"

	"github.com/tarn-db/tarn/cluster/membership"
	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/rpc/wire"
	"github.com/tarn-db/tarn/internal/testing/wiretest"
	"github.com/tarn-db/tarn/lake"
	nodev1 "github.com/tarn-db/tarn/proto/tarn/node/v1"
	"github.com/tarn-db/tarn/snapshot"
	"github.com/tarn-db/tarn/tablet"
	"github.com/tarn-db/tarn/tablet/changelog"
)

func TestEveryRequestHasAFieldAndAHandler(t *testing.T) {
	fields := new(nodev1.Request).ProtoReflect().Descriptor().Oneofs().ByName("body").Fields()
	var names []string
	for i := range fields.Len() {
		names = append(names, bodyName(fields.Get(i).JSONName()))
	}
	slices.Sort(names)
	if served := slices.Sorted(maps.Keys(requests)); !slices.Equal(names, served) {
		t.Errorf("a Request can carry %v, and a node serves %v", names, served)
	}
}

// survives gives every field of a V a value, and sends it as the body of an envelope.
func survives[V any](t *testing.T, envelope proto.Message) {
	t.Helper()
	masked := must(dv.ParseLogDV(must(roaring64.BitmapOf(7, 1<<40).ToBytes())))
	sent := wiretest.Filled[V]("text", masked, roaring.BitmapOf(3), roaring64.BitmapOf(5), time.Second)
	encoded := must(encode(envelope.ProtoReflect().New().Interface(), sent))
	received := envelope.ProtoReflect().New().Interface()
	check(proto.Unmarshal(encoded, received))
	_, body := bodyOf(received)
	sameBitmaps := gocmp.Options{
		gocmp.Comparer(func(a, b dv.LogDV) bool { return slices.Equal(a.RowIDs(), b.RowIDs()) }),
		gocmp.Comparer(func(a, b *roaring.Bitmap) bool { return a == b || a.Equals(b) }),
		gocmp.Comparer((*roaring64.Bitmap).Equals), gocmp.Exporter(func(reflect.Type) bool { return true }),
	}
	if difference := gocmp.Diff(sent, must(wire.From[V](body)), sameBitmaps); difference != "" {
		t.Errorf("a %T changes on its way: %s", sent, difference)
	}
}

func TestEveryFieldSurvivesTheWire(t *testing.T) {
	for _, test := range []func(*testing.T, proto.Message){
		survives[write], survives[lastWrite], survives[lookup], survives[prefix], survives[trace], survives[view],
		survives[masksFromSSTs], survives[liveRows], survives[batchHeaders], survives[changes], survives[versions], survives[findSpans], survives[offsetAt],
		survives[measure], survives[await], survives[forget], survives[writeCut], survives[advance], survives[status], survives[listFiles],
		survives[roll], survives[expireLog], survives[checkpoint], survives[examine], survives[restoreSST], survives[reopen],
		survives[serveCatalog], survives[lead], survives[commit], survives[claim], survives[findOutcome], survives[stage],
		survives[finish], survives[seal], survives[hold], survives[endHold], survives[owned],
	} {
		test(t, new(nodev1.Request))
	}
	for _, test := range []func(*testing.T, proto.Message){
		survives[empty], survives[api.WriteResult], survives[table.WriterState], survives[table.Found], survives[rows], survives[table.Traced],
		survives[dv.Masks], survives[changelog.Batch], survives[records], survives[spans], survives[extent], survives[writtenFiles], survives[table.TabletState],
		survives[table.TabletFiles], survives[expired], survives[api.CheckpointResult], survives[table.Examination], survives[lake.Metadata],
		survives[tablet.Commits], survives[outcome], survives[tablet.Staged], survives[tablet.Held], survives[answer],
	} {
		test(t, new(nodev1.Reply))
	}
}

func TestEveryKindOfValueSurvivesTheWire(t *testing.T) {
	values := []schema.Value{nil, false, true, int64(math.MinInt64), math.Inf(-1), "", "not \xff text", decimal128.New(-2, 5)}
	sent := writtenFiles{[]snapshot.WrittenFile{{DataFile: lake.DataFile{Partition: values, Stats: map[int]schema.Stats{1: {Max: int64(0)}}}}}}
	reply := new(nodev1.Reply)
	check(proto.Unmarshal(must(encode(new(nodev1.Reply), sent)), reply))
	if got := must(wire.From[writtenFiles](reply.GetWrittenFiles())); !reflect.DeepEqual(got, sent) {
		t.Errorf("got %+v, want %+v", got, sent)
	}
}

func TestANodeRefusesAnotherReleaseByName(t *testing.T) {
	own := membership.Release{Version: "v2.0.0", Protocol: "aa"}
	registry := membership.NewMemory()
	member := membership.NewMember(registry, membership.Node{ID: "n1", Token: "1", Release: own}, time.Minute)
	check(member.Join(ctx))
	n := Open(configOn(t, vfs.NewMem(), 1), Config{Member: member})
	defer func() { check(n.Close()) }()
	for other, refusal := range map[membership.Release]string{
		own:                                 "",
		{Protocol: "aa"}:                    "",
		{Version: "v1.0.0", Protocol: "aa"}: "release v1.0.0 (protocol aa)",
		{Protocol: "bb"}:                    "release (devel) (protocol bb)",
		{}:                                  "an older release",
	} {
		request := must(encode(must(wire.To[nodev1.Request](requestHeader{Sender: "n2", Release: other, Table: "t"})), roll{}))
		reply := new(nodev1.Reply)
		check(n.Serve(ctx, request, func(encoded []byte) error { return proto.Unmarshal(encoded, reply) }))
		joining := membership.NewMember(registry, membership.Node{ID: "n2", Token: "2", Release: other}, time.Minute)
		called, joined := failureIn(reply), joining.Join(ctx)
		check(joining.Leave(ctx))
		if refusal == "" && (!errors.Is(called, errs.ErrNotFound) || joined != nil) {
			t.Errorf("%v is refused: its call gives %v, and its joining %v", other, called, joined)
		}
		for _, err := range []error{called, joined} {
			if text := fmt.Sprint(err); refusal != "" && (!strings.Contains(text, "node n2 runs "+refusal) || !strings.Contains(text, "node n1 runs release v2.0.0")) {
				t.Errorf("%v gets the error %v", other, err)
			}
		}
	}
}
