package main

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
)

const (
	keyColumn = "o_orderkey"

	// Days since 1970, and spans in days, as TPC-H sets them.
	firstOrderDay = 8035 // 1992-01-01
	orderDays     = 2406
	currentDay    = 9298 // 1995-06-17
	shippingDays  = 121

	minCommentBytes, maxCommentBytes = 19, 78
)

// Columns are nullable because most writers of Parquet make them so, and that costs readers time.
var ordersSchema = arrow.NewSchema([]arrow.Field{
	{Name: keyColumn, Type: arrow.PrimitiveTypes.Int64},
	{Name: "o_custkey", Type: arrow.PrimitiveTypes.Int64, Nullable: true},
	{Name: "o_orderstatus", Type: arrow.BinaryTypes.String, Nullable: true},
	{Name: "o_totalprice", Type: &arrow.Decimal128Type{Precision: 15, Scale: 2}, Nullable: true},
	{Name: "o_orderdate", Type: arrow.FixedWidthTypes.Date32, Nullable: true},
	{Name: "o_orderpriority", Type: arrow.BinaryTypes.String, Nullable: true},
	{Name: "o_clerk", Type: arrow.BinaryTypes.String, Nullable: true},
	{Name: "o_shippriority", Type: arrow.PrimitiveTypes.Int32, Nullable: true},
	{Name: "o_comment", Type: arrow.BinaryTypes.String, Nullable: true},
}, nil)

var (
	priorities = []string{"1-URGENT", "2-HIGH", "3-MEDIUM", "4-NOT SPECIFIED", "5-LOW"}
	words      = strings.Fields(`the and for with after before until near behind parcel pallet crate
		carton invoice courier driver customer warehouse harbour gate dock ledger receipt refund
		sample label ribbon barrel basket morning evening weekend holiday winter summer fragile heavy
		spare damp sealed missing extra late early urgent partial wooden frozen signed unpaid deliver
		collect weigh stack return confirm inspect repack forward hold call leave count wrap gently
		twice promptly never always perhaps upstairs outside tomorrow today again please, thanks.`)
)

// orderMaker builds rows shaped like TPC-H orders. A row depends only on its index, its
// version and the table's size, so a change file needs no copy of the table.
type orderMaker struct {
	builder   *array.RecordBuilder
	source    *rand.PCG
	random    *rand.Rand
	customers int
	clerks    []string
	comment   []byte
}

func newOrderMaker(tableRows int) *orderMaker {
	source := rand.NewPCG(0, 0)
	m := &orderMaker{
		builder:   array.NewRecordBuilder(memory.DefaultAllocator, ordersSchema),
		source:    source,
		random:    rand.New(source),
		customers: tableRows / 10,
	}
	for i := range max(1000, tableRows/1500) {
		m.clerks = append(m.clerks, fmt.Sprintf("Clerk#%09d", i+1))
	}
	return m
}

// orderKey uses eight of every 32 keys, as TPC-H does.
func orderKey(index int) int64 {
	n := int64(index) + 1
	return n/8*32 + n%8
}

func orderIndex(key int64) int { return int(key/32*8+key%32) - 1 }

// batch makes one version of the rows at the indexes. Versions differ in status, price and comment.
func (m *orderMaker) batch(indexes []int, version int) arrow.RecordBatch {
	b := m.builder
	b.Reserve(len(indexes))
	for _, index := range indexes {
		m.seed(index, -1)
		day := firstOrderDay + m.random.IntN(orderDays)
		b.Field(0).(*array.Int64Builder).Append(orderKey(index))
		b.Field(1).(*array.Int64Builder).Append(m.customer())
		b.Field(4).(*array.Date32Builder).Append(arrow.Date32(day))
		b.Field(5).(*array.StringBuilder).Append(m.pick(priorities))
		b.Field(6).(*array.StringBuilder).Append(m.pick(m.clerks))
		b.Field(7).(*array.Int32Builder).Append(0)

		m.seed(index, version)
		status, cents := m.lineItems(day)
		b.Field(2).(*array.StringBuilder).Append(status)
		b.Field(3).(*array.Decimal128Builder).Append(decimal128.FromI64(cents))
		b.Field(8).(*array.StringBuilder).BinaryBuilder.Append(m.nextComment())
	}
	return b.NewRecordBatch()
}

// seed spreads its inputs with large odd multipliers, so that neighbouring rows are unrelated.
func (m *orderMaker) seed(index, version int) {
	m.source.Seed(uint64(version)*0xd1342543de82ef95, uint64(index)*0x9e3779b97f4a7c15+uint64(version))
}

func (m *orderMaker) pick(texts []string) string { return texts[m.random.IntN(len(texts))] }

// customer leaves every third customer without orders.
func (m *orderMaker) customer() int64 {
	for {
		if id := 1 + m.random.IntN(m.customers); id%3 != 0 {
			return int64(id)
		}
	}
}

// lineItems derives status and price from one to seven items, which gives both their distributions.
func (m *orderMaker) lineItems(day int) (status string, cents int64) {
	items, shipped := 1+m.random.IntN(7), 0
	for range items {
		quantity, unitCents := 1+m.random.Int64N(50), 90_000+m.random.Int64N(120_000)
		discountPercent, taxPercent := m.random.Int64N(11), m.random.Int64N(9)
		cents += quantity * unitCents * (100 - discountPercent) * (100 + taxPercent) / 10_000
		if day+1+m.random.IntN(shippingDays) <= currentDay {
			shipped++
		}
	}
	switch shipped {
	case items:
		return "F", cents
	case 0:
		return "O", cents
	}
	return "P", cents
}

// nextComment returns bytes that are valid until its next call.
func (m *orderMaker) nextComment() []byte {
	length := minCommentBytes + m.random.IntN(maxCommentBytes-minCommentBytes+1)
	m.comment = m.comment[:0]
	for len(m.comment) < length {
		m.comment = append(append(m.comment, m.pick(words)...), ' ')
	}
	return m.comment[:length]
}

// ordersFields returns the columns as a new table of Tarn's has them.
func ordersFields() []schema.Field {
	fields, err := conform.Fields(ordersSchema)
	if err != nil {
		panic(err) // The schema is a constant.
	}
	fields, _ = schema.AssignIDs(fields, 0)
	return fields
}
