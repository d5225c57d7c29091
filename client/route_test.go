package client

import (
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"google.golang.org/grpc"

	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// routedTable is a table of a cluster whose bucket i holds the ids that leave i when divided by 3.
func routedTable() (*Table, *route) {
	spec := api.Description{
		Columns: []api.Column{{Name: "region", Type: "string"}, {Name: "id", Type: "long"}}, Key: []string{"region", "id"}, BucketKey: "id", Buckets: 3,
	}
	d := must(catalog.Define(must(catalog.ParseName("t")), "uuid", spec))
	remainder := func(schema.Type, int) func([]byte) int {
		return func(plain []byte) int { return int(plain[0]+plain[7]) % 3 }
	}
	c := &Client{nodes: &nodes{}}
	c.learnRoute(&tarnv1.DescribeTableResponse{
		Table: "t", Placement: &tarnv1.Placement{Coordinator: "c", Owners: []string{"a", "b", "a"}},
		Nodes: []*tarnv1.Node{{Id: "a", Address: "a:1"}, {Id: "b", Address: "b:1"}, {Id: "c", Address: "c:1"}},
	})
	return &Table{serverReader: serverReader{client: c, name: "t"}, buckets: must(catalog.NewVersion(d, remainder))}, c.routeOf("default.t")
}

func TestAKeyGoesToItsOwner(t *testing.T) {
	t.Parallel()
	table, r := routedTable()
	for _, c := range []struct {
		key  []any
		want string
	}{
		{[]any{"north", 3}, "a:1"}, {[]any{"north", "4"}, "b:1"},
		{[]any{"north"}, "c:1"}, {[]any{"north", "four"}, "c:1"}, {[]any{"north", 4, 5}, "c:1"},
	} {
		if got := r.address([]grpc.CallOption{table.ownerOfKey(c.key)}); got != c.want {
			t.Errorf("%v goes to %s, want %s", c.key, got, c.want)
		}
	}
}

func TestABatchGoesToItsOwnerOnlyIfItHasOneBucket(t *testing.T) {
	t.Parallel()
	table, r := routedTable()
	columns := schema.ArrowSchema(must(schema.ParseColumns("id long, unknown int, region string")))
	for keys, want := range map[string]string{"1 4 7": "b:1", "0 3": "a:1", "1 4 0": "c:1", "0 2": "c:1", "1 null": "c:1"} {
		var rows []string
		for id := range strings.FieldsSeq(keys) {
			rows = append(rows, `{"region": "north", "id": `+id+"}")
		}
		batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, columns, strings.NewReader("["+strings.Join(rows, ",")+"]"))
		if err != nil {
			t.Fatal(err)
		}
		if got := r.address([]grpc.CallOption{table.ownerOfAll(batch)}); got != want {
			t.Errorf("the ids %s go to %s, want %s", keys, got, want)
		}
	}
}
