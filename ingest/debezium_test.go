package ingest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

var asEvents = FileOptions{Changes: &ChangeFormat{Debezium: true}}

const unchanged = `"__debezium_unavailable_value"`

// event returns a line without a schema. The commit before it has the LSN commit.
func event(op, before, after string, commit, lsn int) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"schema":"public","table":"t","sequence":"[\"%d\",\"%d\"]","lsn":%d},"op":%q,"ts_ms":1}`+"\n",
		before, after, commit, lsn, lsn, op)
}

func withSchema(fields, event string) string {
	return fmt.Sprintf(`{"schema":{"type":"struct","fields":[{"type":"struct","field":"after","fields":[{"type":"int32","field":"id"},%s]}]},"payload":%s}`+"\n",
		fields, strings.TrimSpace(event))
}

func TestAnUpdateThatMarksALargeColumnAsUnchangedKeepsIt(t *testing.T) {
	t.Parallel()
	inBothPlaces(t, func(t *testing.T, db *tarn.DB) {
		table := create(db, "id long, n int not null, body string not null, raw binary, tags list<string>", tarn.TableSpec{Buckets: 4})
		same := `"body":` + unchanged + `,"raw":"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==","tags":[ ` + unchanged + ` ]}`
		events := []string{
			event("r", "null", `{"id":1,"n":1,"body":"long","raw":"AQ==","tags":["a"]}`, 0, 10),
			event("u", "null", `{"id":1,"n":2,`+same, 11, 20),
			// Postgres changes a key by a delete, a tombstone and an insert.
			event("d", `{"id":1,"n":0,"body":""}`, "null", 21, 30) + "null\n" + event("c", "null", `{"id":2,"n":3,`+same, 21, 30),
			event("u", `{"id":2}`, `{"id":3,"n":4,`+same, 31, 40),
		}
		for n := range events {
			must(load(table, strings.Join(events[:n+1], ""), asEvents, tarn.LoadOptions{Source: "pg"}))
			wantRows(t, table, fmt.Sprintf(`%d %d "long" "01" ["a"]`, max(n, 1), n+1))
			must(table.Tier(ctx))
			if n == 1 { // This run ends half-way through the change of key.
				half, _, _ := strings.Cut(events[2], "null\n")
				must(load(table, half, asEvents, tarn.LoadOptions{Source: "pg"}))
				wantRows(t, table)
			}
		}
	})
}

func TestEachEventIsAppliedOnceByItsOwnPosition(t *testing.T) {
	t.Parallel()
	inBothPlaces(t, func(t *testing.T, db *tarn.DB) {
		table := create(db, "id long, n long", sums)
		row := func(id, n int) string { return fmt.Sprintf(`{"id":%d,"n":%d}`, id, n) }
		events := []string{
			event("r", "null", row(1, 1000), 0, 100), event("t", "null", "null", 101, 105),
			event("c", "null", row(1, 1), 106, 140), event("c", "null", row(1, 2), 106, 140), event("c", "null", row(2, 4), 106, 140),
			`{"ts_ms":5}` + "\n" + `{"schema":null,"payload":null}` + "\n" + `{"status":"END","id":"7:150","event_count":1,"data_collections":[]}` + "\n",
			event("u", "null", row(1, 8), 150, 110), // It began before the last transaction.
			event("d", `{"id":2}`, "null", 160, 170), event("c", "null", row(2, 16), 180, 190),
		}
		for n := range events {
			must(load(table, strings.Join(events[:n+1], ""), asEvents, tarn.LoadOptions{Source: "pg"}))
		}
		// A connector that resumes starts at another line.
		result := must(load(table, strings.Join(events[6:], "")+event("c", "null", row(1, 32), 200, 210), asEvents, tarn.LoadOptions{Source: "pg"}))
		expect.Equal(t, "the counts", result.WriteResult, tarn.WriteResult{Updated: 1, Replayed: 3})
		wantRows(t, table, "1 43", "2 16")
	})
}

func TestEventsEvolveTheTableOnlyIfAllAreValid(t *testing.T) {
	t.Parallel()
	inBothPlaces(t, func(t *testing.T, db *tarn.DB) {
		table := create(db, "id long, n int", tarn.TableSpec{})
		events := withSchema(`{"type":"int32","field":"n"}`, event("c", "null", `{"id":1,"n":1}`, 1, 2)) +
			withSchema(`{"type":"int64","field":"n"},{"type":"boolean","field":"ok"}`, event("c", "null", `{"id":2,"n":5000000000,"ok":true}`, 3, 4))
		_, err := load(table, events+event("c", "null", `{"id":null}`, 5, 6), asEvents, tarn.LoadOptions{})
		expect.Error(t, err, tarn.ErrInvalid, "line 3", `"id"`)
		expect.Equal(t, "the columns", columnsText(must(db.Table(ctx, "t"))), "id long not null, n int")
		must(load(table, events, asEvents, tarn.LoadOptions{}))
		wantRows(t, table, "1 1 null", "2 5000000000 true")
	})
}

func TestWhatIsNotThisTablesEventIsRefused(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long", tarn.TableSpec{})
	ours := event("c", "null", `{"id":1}`, 1, 2)
	theirs := strings.Replace(event("c", "null", `{"id":2}`, 1, 3), `"table":"t"`, `"table":"other"`, 1)
	for line, cause := range map[string]string{
		theirs:                              "--from-table",
		`{"id":3,"op":"c","__lsn":9}`:       "--op-column",
		`{"op":"c"}`:                        `no "after"`,
		`{"op":"d","before":null}`:          `no "before"`,
		`{"op":"x"}`:                        "not one of Debezium's operations",
		`{"op":"c","after":{"id":3}}`:       "needs the event's position",
		`{"op":"c","after":{"id":3},"sourc`: "ends in the middle",
	} {
		_, err := load(table, ours+line, asEvents, tarn.LoadOptions{Source: "pg"})
		expect.Error(t, err, tarn.ErrInvalid, "line 2", cause)
	}
	must(load(table, ours+theirs, FileOptions{Changes: &ChangeFormat{Debezium: true, Table: "public.other"}}, tarn.LoadOptions{}))
	wantRows(t, table, "2")
}
