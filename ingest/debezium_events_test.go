package ingest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

// from returns an event whose source has these members.
func from(source, op, before, after string) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"source":{%s},"op":%q}`+"\n", before, after, source, op)
}

func TestFlattenedRows(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, status string, ddl string, ts_ms long", tarn.TableSpec{})
	check(applyEvents(table,
		`{"id":1,"status":"END","ts_ms":5}`, `{"ts_ms":5}`, `{"id":2,"ddl":"long"}`, `{"id":3,"__op":"c","__source_ts_ms":1}`,
		`{"status":"BEGIN","id":"9","event_count":null,"data_collections":null,"ts_ms":5}`,
		`{"source":{},"ts_ms":5,"databaseName":"d","ddl":"drop table x","tableChanges":[]}`,
		`{"id":2,"status":"paid","ddl":`+unchanged+`,"__deleted":"false"}`, `{"id":3,"__op":"d"}`, "null",
		`{"id":4,"__deleted":false}`, `{"id":4,"status":"","__deleted":true}`, `{"schema":null,"payload":null}`))
	wantRows(t, table, `1 "END" null 5`, `2 "paid" "long" null`)
	for _, tombstone := range []string{"\nnull\n", "\n" + `{"schema":null,"payload":null}`} {
		expect.Error(t, applyEvents(table, `{"id":5}`, tombstone), tarn.ErrInvalid, "line 2", "delete.tombstone.handling.mode")
		expect.Error(t, applyEvents(table, tombstone, `{"id":5}`), tarn.ErrInvalid, "delete.tombstone.handling.mode")
		check(applyEvents(table, tombstone, `{"id":5,"__deleted":true}`))
	}
	expect.Error(t, applyEvents(table, `{"ts_ms":5,"what":"else"}`), tarn.ErrInvalid, `no column "what"`)

	const flat = `{"schema":{"type":"struct","fields":[{"type":"int32","field":"id"},{"type":"int32","name":"io.debezium.time.Date","field":"day"},` +
		`{"type":"string","field":"__deleted"},{"type":"int64","field":"__lsn"}]},"payload":{"id":1,"day":%d,"__deleted":"false","__lsn":%[1]d}}`
	table = must(createFrom(t, fmt.Sprintf(flat, 1)))
	check(applyAs(table, ChangeFormat{}, "s", fmt.Sprintf(flat, 2), fmt.Sprintf(flat, 3)))
	check(applyAs(table, ChangeFormat{}, "s", fmt.Sprintf(flat, 2)))
	wantRows(t, table, `1 "1970-01-04"`)
}

func TestMongoDBsEvents(t *testing.T) {
	t.Parallel()
	document := func(op string, ord int, before, after string) string {
		source := fmt.Sprintf(`"connector":"mongodb","db":"d","collection":"c","ts_ms":9000,"ord":%d`, ord)
		return strings.ReplaceAll(from(source, op, fmt.Sprintf("%q", before), fmt.Sprintf("%q", after)), `:"",`, ":null,")
	}
	first := document("r", -1, "", `{"_id": {"$oid": "a1"},"n": {"$numberLong": "9007199254740993"},"at": {"$date": 1500},"tags": [{"$numberInt": "2"}]}`)
	table := must(createFrom(t, first))
	wantRows(t, table, `"a1" 9007199254740993 "1970-01-01T00:00:01.500000Z" [2]`)
	events := []string{
		first, document("c", 1, "", `{"_id": {"$oid": "b2"},"n": 1}`), document("u", 2, "", `{"_id": {"$oid": "a1"},"n": 2}`),
		document("d", 3, `{"_id": {"$oid": "b2"},"n": 1}`, ""),
	}
	check(applyAs(table, ChangeFormat{}, "s", events...))
	check(applyAs(table, ChangeFormat{}, "s", events[:2]...))
	wantRows(t, table, `"a1" 2 null null`)
	expect.Error(t, applyEvents(table, document("d", 4, "", "")), tarn.ErrInvalid, "pre_image")
	expect.Error(t, applyEvents(table, document("u", 4, "", "")), tarn.ErrInvalid, "capture.mode")
}

func TestFillerIsNeverAVersion(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, v long not null", tarn.TableSpec{Merge: "versioned:v"})
	must(load(table, "id,v\n1,5\n2,5\n3,5\n4,5\n5,5\n", FileOptions{}, tarn.LoadOptions{}))
	const version = `{"type":"int64","optional":false,"default":3,"field":"v"}`
	check(applyEvents(table,
		withSchema(version, event("d", `{"id":1,"v":3}`, "null", 1, 2)), withSchema(version, event("d", `{"id":2,"v":0}`, "null", 1, 3)),
		event("d", `{"id":3,"v":3}`, "null", 1, 4),
		// These two are real, and older than the stored rows.
		withSchema(version, event("d", `{"id":4,"v":4}`, "null", 1, 5)), from(`"connector":"mysql"`, "d", `{"id":5,"v":3}`, "null")))
	wantRows(t, table, "4 5", "5 5")
}

func TestFillerIsNeverAKey(t *testing.T) {
	t.Parallel()
	inBothPlaces(t, func(t *testing.T, db *tarn.DB) {
		table := create(db, "id long, mail string", tarn.TableSpec{})
		const rows = "id,mail\n0,zero\n7,seven\n"
		must(load(table, rows, FileOptions{}, tarn.LoadOptions{}))
		// The source's replica identity is an index of mail.
		expect.Error(t, applyEvents(table, event("d", `{"id":0,"mail":"seven"}`, "null", 1, 2)), tarn.ErrInvalid, "line 1", "filler", "REPLICA IDENTITY FULL")
		expect.Error(t, applyEvents(table, event("d", `{"id":null,"mail":"seven"}`, "null", 1, 2)), tarn.ErrInvalid, "REPLICA IDENTITY FULL")
		check(applyEvents(table, event("u", `{"id":0,"mail":"seven"}`, `{"id":7,"mail":"new"}`, 1, 2)))
		wantRows(t, table, `0 "zero"`, `7 "new"`)
		for _, before := range []string{`{"id":0,"mail":"zero"}`, `{"id":0,"mail":""}`} {
			must(load(table, rows, FileOptions{}, tarn.LoadOptions{}))
			check(applyEvents(table, event("d", before, "null", 1, 2)))
			wantRows(t, table, `7 "seven"`)
		}
	})
}

func TestAnUnchangedValueThatTheTableLacksIsRefused(t *testing.T) {
	t.Parallel()
	inBothPlaces(t, func(t *testing.T, db *tarn.DB) {
		table := create(db, "id long, body string", tarn.TableSpec{Buckets: 2})
		keep := func(op string, id int) string {
			return event(op, "null", fmt.Sprintf(`{"id":%d,"body":%s}`, id, unchanged), 3, 4)
		}
		insert := event("c", "null", `{"id":1,"body":"long"}`, 1, 2) + event("c", "null", `{"id":2,"body":null}`, 1, 2)
		for _, id := range []int{2, 3} {
			expect.Error(t, applyEvents(table, insert, keep("u", id)), tarn.ErrInvalid, "line 3", fmt.Sprintf(`key (%d), column "body"`, id), "tarn upsert")
			wantRows(t, table)
		}
		must(load(table, insert+keep("u", 3)+keep("u", 1), withSkip(asEvents), tarn.LoadOptions{}))
		for _, old := range []string{`{"id":8}`, `{"id":2}`} {
			rekey := event("c", "null", `{"id":7,"body":"x"}`, 1, 2) + event("d", old, "null", 3, 4) + keep("c", 9)
			expect.Error(t, applyEvents(table, rekey), tarn.ErrInvalid, "line 3", "key (9)", "old key")
			wantRows(t, table, `1 "long"`, "2 null")
		}
		must(load(table, event("d", `{"id":8}`, "null", 3, 4)+keep("c", 9)+keep("u", 9), withSkip(asEvents), tarn.LoadOptions{}))
		// The key changes, and is then updated.
		check(applyEvents(table, event("d", `{"id":1}`, "null", 3, 4), keep("c", 5), keep("u", 5)))
		wantRows(t, table, "2 null", `5 "long"`)
	})
}

func TestUnchangedArraysOfFloats(t *testing.T) {
	t.Parallel()
	const field = `{"type":"array","items":{"type":"double"},"field":"v"}`
	update := func(before, v string) string {
		return withSchema(field, event("u", before, `{"id":1,"v":`+v+"}", 3, 4))
	}
	table := must(createFrom(t, typed(field, `{"id":1,"v":[2.5]}`)))
	check(applyAs(table, ChangeFormat{Placeholder: "dn"}, "", update("null", "[100.0, 110.0]")))
	expect.Error(t, applyEvents(table, update("null", "null")), tarn.ErrInvalid, `key (1), column "v"`, "--trust-nulls")
	wantRows(t, table, "1 [2.5]")
	for _, null := range []func() error{
		func() error { return applyEvents(table, update(`{"id":1,"v":[2.5]}`, "null")) },
		func() error { return applyAs(table, ChangeFormat{TrustNulls: true}, "", update("null", "null")) },
	} {
		check(applyEvents(table, update("null", "[2.5]")))
		check(null())
		check(applyEvents(table, update("null", "null")))
		wantRows(t, table, "1 null")
	}
}

func TestAnEventThatIsBehindYetLaterIsAFailover(t *testing.T) {
	t.Parallel()
	binlog := func(file, pos, ms, n int) string {
		return from(fmt.Sprintf(`"connector":"mysql","file":"bin.%06d","pos":%d,"ts_ms":%d`, file, pos, ms), "u", "null", fmt.Sprintf(`{"id":1,"n":%d}`, n))
	}
	inBothPlaces(t, func(t *testing.T, db *tarn.DB) {
		table := create(db, "id long, n long", tarn.TableSpec{})
		// A slow statement is logged after one that began later.
		old, moved := binlog(31, 100, 5000, 1)+binlog(31, 200, 4000, 2), binlog(2, 100, 6000, 3)
		check(applyAs(table, ChangeFormat{}, "s", old))
		check(applyAs(table, ChangeFormat{}, "s", old))
		expect.Error(t, applyAs(table, ChangeFormat{}, "s", moved), tarn.ErrInvalid, "line 1", "failover")
		expect.Error(t, applyAs(table, ChangeFormat{}, "s", old, moved), tarn.ErrInvalid, "line 3", "failover")
		wantRows(t, table, "1 2")
		check(applyAs(table, ChangeFormat{}, "next", moved))
		wantRows(t, table, "1 3")
	})
}

// snapshot returns the rows of one that was read at a time, each with n 1. commit is "null" unless it is a blocking one.
func snapshot(commit string, lsn, ms int, finished bool, ids ...int) (events string) {
	for i, id := range ids {
		marker := "true"
		if finished && i == len(ids)-1 {
			marker = "last"
		} else if i == 0 {
			marker = "first"
		}
		source := fmt.Sprintf(`"connector":"postgresql","snapshot":%q,"sequence":"[%s,%d]","lsn":%[3]d,"ts_ms":%d`, marker, commit, lsn, ms)
		events += from(source, "r", "null", fmt.Sprintf(`{"id":%d,"n":1}`, id))
	}
	return events
}

func logged(commit, lsn, ms, id, n int) string {
	return from(fmt.Sprintf(`"connector":"postgresql","sequence":"[%d,%d]","lsn":%[2]d,"ts_ms":%d`, commit, lsn, ms), "u", "null", fmt.Sprintf(`{"id":%d,"n":%d}`, id, n))
}

func TestANewSnapshotAfterAnUnfinishedOneLeavesNoStaleRow(t *testing.T) {
	t.Parallel()
	cut := snapshot("null", 100, 1000, false, 1, 2, 3, 4)
	for _, lsn := range []int{100, 200} {
		again := snapshot("null", lsn, 2000, true, 4, 5) + logged(210, 220, 3000, 6, 1)
		for _, inputs := range [][]string{{cut, again, again, cut + again}, {cut + again, cut + again}, strings.SplitAfter(cut, "\n")[:1]} {
			inBothPlaces(t, func(t *testing.T, db *tarn.DB) {
				table := create(db, "id long, n long", sums)
				for _, events := range append(inputs, cut+again) {
					check(applyAs(table, ChangeFormat{}, "s", events))
				}
				wantRows(t, table, "4 1", "5 1", "6 1")
			})
		}
	}
}

func TestANewSnapshotNeverEmptiesATableThatHasMoreUnasked(t *testing.T) {
	t.Parallel()
	again := snapshot("null", 200, 2000, true, 2, 3)
	for name, prepare := range map[string]func(*tarn.Table){
		"finished": func(table *tarn.Table) {
			check(applyAs(table, ChangeFormat{}, "s", snapshot("null", 100, 1000, true, 1, 2)))
		},
		"rows before": func(table *tarn.Table) {
			must(load(table, "id,n\n1,1\n", FileOptions{}, tarn.LoadOptions{}))
			check(applyAs(table, ChangeFormat{}, "s", snapshot("null", 100, 1000, false, 2)))
		},
		"rows since": func(table *tarn.Table) {
			check(applyAs(table, ChangeFormat{}, "s", snapshot("null", 100, 1000, false, 2)))
			check(applyAs(table, ChangeFormat{}, "other", snapshot("null", 100, 1000, false, 1)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			for choice, want := range map[string][]string{"merge": {"1 1", "2 1", "3 1"}, "replace": {"2 1", "3 1"}, "": {"2 1", "3 1"}} {
				table := create(openFolder(t), "id long, n long", tarn.TableSpec{Buckets: 2})
				prepare(table)
				expect.Error(t, applyAs(table, ChangeFormat{}, "s", again), tarn.ErrInvalid, "line 1", "--resnapshot")
				if choice == "" {
					must(table.Truncate(ctx))
				}
				check(applyAs(table, ChangeFormat{Resnapshot: choice}, "s", again))
				wantRows(t, table, want...)
			}
		})
	}
	table := create(openFolder(t), "id long, n long", tarn.TableSpec{})
	expect.Error(t, applyEvents(table, snapshot("null", 100, 1000, false, 1), again), tarn.ErrInvalid, "line 2", "--source")
}

func TestABlockingSnapshotDoesNotMoveThePosition(t *testing.T) {
	t.Parallel()
	events := []string{logged(100, 110, 1000, 1, 5), snapshot("100", 150, 2000, true, 1, 2), logged(100, 120, 1000, 3, 7), logged(130, 140, 3000, 2, 9)}
	table := create(openFolder(t), "id long, n long", tarn.TableSpec{Buckets: 2})
	for _, input := range append(events, strings.Join(events, ""), events[1]) {
		check(applyAs(table, ChangeFormat{}, "s", input))
	}
	wantRows(t, table, "1 1", "2 9", "3 7")
}

func TestNoRepeatIsAddedTwiceToASum(t *testing.T) {
	t.Parallel()
	a, b, c, next := logged(10, 20, 1, 1, 1), logged(10, 20, 1, 1, 2), logged(10, 20, 1, 1, 4), logged(30, 40, 2, 2, 8)
	table := create(openFolder(t), "id long, n long", sums)
	result := must(load(table, a+a+b+a+b+c+next+b+c+next, asEvents, fromSource))
	expect.Equal(t, "passed over", result.Replayed, 6)
	wantRows(t, table, "1 7", "2 8")

	table = create(openFolder(t), "id long, n long", sums)
	check(applyAs(table, ChangeFormat{}, "s", a, b))
	expect.Error(t, applyAs(table, ChangeFormat{}, "s", b, c), tarn.ErrInvalid, "line 1", "counted twice")
	expect.Error(t, applyAs(table, ChangeFormat{}, "s", snapshot("10", 25, 5, true, 1)), tarn.ErrInvalid, "counted twice")
	check(applyAs(table, ChangeFormat{}, "s", a, b, c))
	wantRows(t, table, "1 7")
}
