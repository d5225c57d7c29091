package ingest

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

var (
	byPosition = FileOptions{Changes: &ChangeFormat{OpColumn: "op", PositionColumn: "pos"}}
	fromSource = tarn.LoadOptions{Source: "s"}
)

func withSkip(options FileOptions) FileOptions {
	options.Reject = func(Rejection) error { return nil }
	return options
}

func TestInputsThatDifferSlightlyAreBothApplied(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, v double", tarn.TableSpec{})
	for _, v := range []string{"1234567.01", "1234567.02", "1234567.125", "1234567.1"} {
		must(load(table, "op,id,v\nc,1,"+v, byOp, fromSource))
		wantRows(t, table, "1 "+v)
	}
	for _, content := range []string{`{"op":"u","id":1}`, `{"op":"u","id":1,"v":null}`} {
		must(load(table, content, byOp, tarn.LoadOptions{Source: "s", Partial: true}))
	}
	wantRows(t, table, "1 null")

	must(load(table, "op,pos,id,v\nc,7,1,1.5\nc,7,2,2.5\n", byPosition, fromSource))
	must(load(table, "op,pos,id,v\nu,7,1,9.5\nc,7,3,3.5\n", byPosition, fromSource))
	wantRows(t, table, "1 9.5", "2 2.5", "3 3.5")
}

func TestAPositionThatFallsIsRefusedUnlessItsEventIsARepeat(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, n long", sums)
	_, err := load(table, "op,pos,id,n\nc,5,1,1\nc,3,2,1\n", byPosition, fromSource)
	expect.Error(t, err, tarn.ErrInvalid, `line 3, column "pos"`, "below")
	first, second, third := event("c", "null", `{"id":1,"n":1}`, 10, 20), event("c", "null", `{"id":1,"n":2}`, 30, 40), event("c", "null", `{"id":1,"n":4}`, 50, 60)
	_, err = load(table, first+third+second, withSkip(asEvents), fromSource)
	expect.Error(t, err, tarn.ErrInvalid, "line 3", "partition")
	wantRows(t, table)
	_, err = applyStream(table, first+second+first+second+third, asEvents, fromSource)
	expect.Equal(t, "the end", err, io.EOF)
	wantRows(t, table, "1 7")
}

func TestOtherRowsOfAnIncrementalSnapshotMayFollowARepeatedEvent(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long", tarn.TableSpec{Buckets: 1})
	for _, row := range []string{`{"id":2}`, `{"id":3}`} {
		read := strings.Replace(event("r", "null", row, 10, 30), `"lsn":30`, `"snapshot":"incremental"`, 1)
		must(load(table, event("c", "null", `{"id":1}`, 10, 20)+read, asEvents, fromSource))
	}
	wantRows(t, table, "1", "2", "3")
}

func TestTwoSpellingsOfAKeyAreNoChangeOfKey(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id decimal(9,2), v string", tarn.TableSpec{})
	must(load(table, event("u", `{"id":1.0}`, `{"id":1.00,"v":"b"}`, 1, 2), asEvents, tarn.LoadOptions{}))
	wantRows(t, table, `1.00 "b"`)
}

func TestARejectedRowKeepsItsPlace(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, n long", tarn.TableSpec{})
	must(load(table, "op,id,n\n+I,1,1\n-U,1,1\n+U,1,bad\n-U,2,bad\n+U,2,2\n", withSkip(byOp), tarn.LoadOptions{}))
	wantRows(t, table, "1 1", "2 2")

	table = create(openFolder(t), "id long, n long", sums)
	for _, n := range []string{"x", "10"} {
		must(load(table, "op,pos,id,n\nc,7,1,1\nc,7,1,"+n+"\nc,7,1,100\n", withSkip(byPosition), fromSource))
		wantRows(t, table, "1 101")
	}
}

func TestASumRefusesRowsThatItCannotTellFromThoseItHad(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, n long", sums)
	const header, start, rest = "op,pos,id,n\n", "c,7,1,1\n", "c,7,2,10\nc,7,3,100\n"
	must(load(table, header+start, byPosition, fromSource))
	_, err := load(table, header+rest, byPosition, fromSource)
	expect.Error(t, err, tarn.ErrInvalid, "line 2", "counted twice")
	must(load(table, header+start+rest, byPosition, fromSource))
	wantRows(t, table, "1 1", "2 10", "3 100")
}

func TestABatchOfAStreamIsReadInTheLightOfEarlierOnes(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, v double, day date", tarn.TableSpec{})
	r, w := io.Pipe()
	s := must(OpenStream("-", FileOptions{Stdin: r, Changes: byPosition.Changes}))
	defer func() { check(s.Close()); check(w.Close()) }()
	next := func(rows string) error {
		must(io.WriteString(w, rows))
		_, err := must(s.Next(ctx, time.Millisecond)).Load(ctx, table, tarn.LoadOptions{Source: "s", NoTier: true})
		return err
	}
	check(next("op,pos,id,v,day\n+I,1,1,\"1.234,5\",25/03/2024\n"))
	check(next("-U,1,1,,\n"))
	check(next("+U,1,2,1.234,03/04/2024\n"))
	wantRows(t, table, `2 1234 "2024-04-03"`)
	check(next("-U,2,2,,\n"))
	expect.Error(t, next("+U,1,2,,\n"), tarn.ErrInvalid, "line 6", "below")
}

func TestARepeatedHeaderIsNoRow(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id string, v string", tarn.TableSpec{})
	_, err := load(table, "id,v\n1,a\n\ufeffid,v\r\n2,b\n", FileOptions{}, tarn.LoadOptions{})
	expect.Error(t, err, tarn.ErrInvalid, "line 3", "repeats the header")
	must(load(table, "id,v\n1,a\n\"id\",v\n", FileOptions{}, tarn.LoadOptions{}))
	wantRows(t, table, `"1" "a"`, `"id" "v"`)
}
