package cluster

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// transact writes the keys 1 to 4 with a value, which is also the transaction's id and the position of the source s.
func transact(e *engine.Engine, value string) api.TransactionResult {
	rows := strings.ReplaceAll(`[{"id":1,"v":"V"},{"id":2,"v":"V"},{"id":3,"v":"V"},{"id":4,"v":"V"}]`, "V", value)
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, must(e.Table(ctx, "t")).Version().Decoder.Schema(), strings.NewReader(rows))
	check(err)
	end := error(nil)
	request := api.TransactionRequest{ID: value, Positions: []api.Position{{Source: "s", Value: []byte(value)}}}
	return must(e.Transact(ctx, request, func() (api.TableWrite, error) {
		defer func() { end = io.EOF }()
		return api.TableWrite{Table: "t", Rows: must(array.NewRecordReader(batch.Schema(), []arrow.RecordBatch{batch}))}, end
	}))
}

// folderWith returns a disk with a table that has had a transaction for each value.
func folderWith(t *testing.T, values ...string) *vfs.MemFS {
	fsys := vfs.NewMem()
	folder := engine.Open(configOn(t, fsys, 1))
	columns := []api.Column{{Name: "id", Type: "long"}, {Name: "v", Type: "string"}, {Name: "w", Type: "string"}}
	must(folder.Create(ctx, "t", api.Description{Columns: columns, Key: []string{"id"}}))
	for _, value := range values {
		transact(folder, value)
	}
	check(folder.Close())
	return fsys
}

func wantValue(tt *testing.T, t *engine.Table, value string) {
	tt.Helper()
	if got, want := scan(t, api.Query{}), strings.ReplaceAll("1V 2V 3V 4V", "V", value+array.NullValueStr); got != want {
		tt.Fatalf("the rows are %s, want %s", got, want)
	}
}

func TestANewClusterInheritsIDsAndPositions(tt *testing.T) {
	// So many that the first have been archived.
	var values []string
	for i := range 600 {
		values = append(values, fmt.Sprint("v", i))
	}
	n, t := startNode(configOn(tt, folderWith(tt, values...), 2))
	defer func() { check(n.Close()) }()
	if position := string(must(n.Position(ctx, "", "s"))); position != "v599" {
		tt.Errorf("the position is %q", position)
	}
	for _, id := range []string{"v0", "v598"} {
		if !transact(n.Engine, id).AlreadyCommitted {
			tt.Errorf("%s has been applied again", id)
		}
	}
	wantValue(tt, t, "v599")
}

// spoilLast damages the newest object of changes in a folder whose path has this text.
func spoilLast(fsys *vfs.MemFS, text string) {
	objects := store.NewFolder(fsys, "/data/objects", env.System())
	var keys []string
	check(objects.Walk(ctx, "", func(key string, _ store.Entry) error {
		if strings.Contains(key, text) && bytes.HasPrefix(must(objects.Get(ctx, key)), []byte("tarn changes")) {
			keys = append(keys, key)
		}
		return nil
	}))
	data := must(objects.Get(ctx, slices.Max(keys)))
	data[len(data)-1] ^= 1
	check(objects.Put(ctx, slices.Max(keys), data))
}

func TestAClusterRecoversFromDamageAroundItsCommitLog(tt *testing.T) {
	for _, c := range []struct {
		damaged, part, loss string
		idStays             bool
	}{
		{"/transactions/log/", "transactions", "Namespace default loses records", false},
		{"/0/objects/", "changelog", "Bucket 0 loses whatever was written from offset 4 on", true},
	} {
		fsys := folderWith(tt, "a")
		n, _ := startNode(configOn(tt, fsys, 2))
		transact(n.Engine, "b") // Its rows lie in its record alone.
		check(n.Close())
		spoilLast(fsys, c.damaged)

		n, _ = startNode(configOn(tt, fsys, 3))
		if findings := must(n.Verify(ctx, "t", api.VerifyOptions{})); len(findings) != 1 || findings[0].Part != c.part {
			tt.Fatalf("verify finds %v", findings)
		}
		if refused := must(n.Recover(ctx, "t", api.RecoverOptions{})); refused.Done || !strings.Contains(fmt.Sprint(refused.Losses), c.loss) {
			tt.Fatalf("without consent: %+v", refused)
		}
		if result := must(n.Recover(ctx, "t", api.RecoverOptions{AcceptLoss: true})); !result.Done {
			tt.Fatalf("with consent: %+v", result)
		}
		check(n.Close())

		n, t := startNode(configOn(tt, fsys, 4))
		wantValue(tt, t, "a")
		if committed := must(n.Settle(ctx, "", "b")).Committed; committed != c.idStays {
			tt.Errorf("after damage to the %s, the lost transaction has committed: %t", c.part, committed)
		}
		transact(n.Engine, "c")
		wantValue(tt, t, "c")
		check(n.Close())
	}
}
