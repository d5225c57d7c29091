package tarn_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// batch stands in for wherever a program gets its Arrow data.
func batch(columns, rows string) arrow.RecordBatch {
	parsed, _, err := array.RecordFromJSON(memory.DefaultAllocator, must(tarn.ParseSchema(columns)), strings.NewReader(rows))
	return must(parsed, err)
}

func printRows(rows array.RecordReader) {
	defer rows.Release()
	for rows.Next() {
		must(0, array.RecordToJSON(rows.RecordBatch(), os.Stdout))
	}
	must(0, rows.Err())
}

func scratchDB() (db *tarn.DB, remove func()) {
	dir := must(os.MkdirTemp("", "tarn-example-"))
	db = must(tarn.Open(dir))
	return db, func() {
		must(0, db.Close())
		must(0, os.RemoveAll(dir))
	}
}

func Example() {
	ctx := context.Background()
	db, remove := scratchDB()
	defer remove()

	const columns = "id long, status string"
	orders := must(db.CreateTable(ctx, "orders", tarn.TableSpec{Schema: must(tarn.ParseSchema(columns)), Key: []string{"id"}}))
	must(orders.Upsert(ctx, batch(columns, `[{"id": 1, "status": "open"}, {"id": 2, "status": "open"}, {"id": 3, "status": "open"}]`)))
	must(orders.Tier(ctx)) // Other engines now see three rows.

	must(orders.Upsert(ctx, batch(columns, `[{"id": 2, "status": "paid"}]`)))
	must(orders.Delete(ctx, batch("id long", `[{"id": 3}]`)))
	printRows(must(orders.Scan(ctx, tarn.Query{}))) // Tarn's own reads are always fresh.
	// Output:
	// {"id":1,"status":"open"}
	// {"id":2,"status":"paid"}
}

func ExampleWithSequence() {
	ctx := context.Background()
	db, remove := scratchDB()
	defer remove()

	const columns = "page string, hits long"
	pages := must(db.CreateTable(ctx, "pages", tarn.TableSpec{
		Schema: must(tarn.ParseSchema(columns)), Key: []string{"page"},
		Merge: "aggregate", Aggregates: map[string]string{"hits": "sum"},
	}))
	visit := batch(columns, `[{"page": "/", "hits": 1}]`)
	for _, sequence := range []uint64{1, 2, 2} { // The second batch is sent twice.
		must(pages.Upsert(ctx, visit, tarn.WithSequence("web-1", sequence)))
	}
	row := must(pages.Get(ctx, "/"))
	defer row.Release()
	fmt.Println(row.Column(1))
	// Output: [2]
}

func ExampleWithPartial() {
	ctx := context.Background()
	db, remove := scratchDB()
	defer remove()

	const columns = "id long, name string"
	users := must(db.CreateTable(ctx, "users", tarn.TableSpec{Schema: must(tarn.ParseSchema(columns)), Key: []string{"id"}}))
	must(users.Upsert(ctx, batch(columns, `[{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]`)))
	must(0, users.AddColumn(ctx, tarn.Column{Name: "plan", Type: "string", Default: new("free")}))
	must(users.Upsert(ctx, batch("id long, plan string", `[{"id": 2, "plan": "pro"}]`), tarn.WithPartial()))
	printRows(must(users.Scan(ctx, tarn.Query{})))
	// Output:
	// {"id":1,"name":"a","plan":"free"}
	// {"id":2,"name":"b","plan":"pro"}
}

func ExampleDB_Begin() {
	ctx := context.Background()
	db, remove := scratchDB()
	defer remove()

	const orderColumns, stockColumns = "id long, item string", "item string, count long"
	orders := must(db.CreateTable(ctx, "orders", tarn.TableSpec{Schema: must(tarn.ParseSchema(orderColumns)), Key: []string{"id"}}))
	stock := must(db.CreateTable(ctx, "stock", tarn.TableSpec{
		Schema: must(tarn.ParseSchema(stockColumns)), Key: []string{"item"},
		Merge: "aggregate", Aggregates: map[string]string{"count": "sum"},
	}))
	must(stock.Upsert(ctx, batch(stockColumns, `[{"item": "lamp", "count": 5}]`)))

	for range 2 { // The id makes the second commit harmless.
		tx := db.Begin(tarn.TransactionOptions{ID: "order-7"})
		tx.Upsert(orders, batch(orderColumns, `[{"id": 7, "item": "lamp"}]`))
		tx.Upsert(stock, batch(stockColumns, `[{"item": "lamp", "count": -1}]`))
		tx.SetPosition(tarn.Position{Source: "queue", Value: []byte("1042")})
		fmt.Println("already committed:", must(tx.Commit(ctx)).AlreadyCommitted)
	}
	printRows(must(stock.Scan(ctx, tarn.Query{})))
	fmt.Printf("%s\n", must(db.Position(ctx, "", "queue")))
	// Output:
	// already committed: false
	// already committed: true
	// {"count":4,"item":"lamp"}
	// 1042
}
