package ingest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tarn-db/tarn"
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

func TestDebeziumsEncodings(t *testing.T) {
	const decimal = `"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":`
	cases := []struct{ declared, value, columnType, want string }{
		{decimal + `{"scale":"2","connect.decimal.precision":"9"}`, `"+y4="`, "decimal(9,2)", "-12.34"},
		{decimal + `{"scale":"3"}`, `"AQ=="`, "decimal(38,3)", "0.001"},
		{decimal + `{"scale":"1"}`, `2.5`, "decimal(38,1)", "2.5"},
		{decimal + `{"scale":"0","connect.decimal.precision":"50"}`, `"AIA="`, "string", `"128"`},
		{`"type":"struct","name":"io.debezium.data.VariableScaleDecimal"`, `{"scale":4,"value":"MDk="}`, "string", `"1.2345"`},
		{`"type":"int32","name":"io.debezium.time.Date"`, `-1`, "date", `"1969-12-31"`},
		{`"type":"int32","name":"io.debezium.time.Time"`, `1500`, "time", `"00:00:01.500000"`},
		{`"type":"int64","name":"io.debezium.time.MicroTime"`, `47100000001`, "time", `"13:05:00.000001"`},
		{`"type":"int64","name":"io.debezium.time.Timestamp"`, `-1`, "timestamp", `"1969-12-31T23:59:59.999000"`},
		{`"type":"int64","name":"io.debezium.time.MicroTimestamp"`, `1700000000123456`, "timestamp", `"2023-11-14T22:13:20.123456"`},
		{`"type":"int64","name":"io.debezium.time.NanoTimestamp"`, `1000`, "timestamp", `"1970-01-01T00:00:00.000001"`},
		{`"type":"string","name":"io.debezium.time.ZonedTimestamp"`, `"2024-03-01T12:00:00+02:00"`, "timestamptz", `"2024-03-01T10:00:00Z"`},
		{`"type":"string","name":"io.debezium.time.IsoDate"`, `"2024-03-01Z"`, "date", `"2024-03-01"`},
		{`"type":"string","name":"io.debezium.data.Json"`, `"{\"a\": 1}"`, "string", `"{\"a\": 1}"`},
		{`"type":"string"`, `"NA"`, "string", `"NA"`},
		{`"type":"bytes"`, `"/wA="`, "binary", `"ff00"`},
		{`"type":"array","items":{"type":"int32","name":"io.debezium.time.Date"}`, `[1, null]`, "list<date>", `["1970-01-02",null]`},
		{`"type":"map","keys":{"type":"string"},"values":{"type":"string"}`, `{"k":"v"}`, "map<string, string>", `{"k":"v"}`},
		{`"type":"struct","fields":[{"type":"double","field":"x"},{"type":"bytes","field":"wkb"}]`, `{"x":1.5,"wkb":"AQ=="}`, "struct<x double, wkb binary>", `{"x":1.5,"wkb":"01"}`},
	}
	var fields, values, columns, want []string
	for i, c := range cases {
		fields, values = append(fields, fmt.Sprintf(`{%s,"field":"c%d"}`, c.declared, i)), append(values, fmt.Sprintf(`"c%d":%s`, i, c.value))
		columns, want = append(columns, fmt.Sprintf("c%d %s", i, c.columnType)), append(want, c.want)
	}
	db := openFolder(t)
	files := opened(withSchema(strings.Join(fields, ","), event("c", "null", `{"id":1,`+strings.Join(values, ",")+"}", 1, 2)), asEvents)
	must(files.Create(ctx, db, "t", tarn.TableSpec{Key: []string{"id"}}, tarn.LoadOptions{NoTier: true}))
	check(files.Close())
	table := must(db.Table(ctx, "t"))
	wantEqual(t, "the columns", columnsText(table), "id int not null, "+strings.Join(columns, ", "))
	wantRows(t, table, "1 "+strings.Join(want, " "))

	for value, cause := range map[string]string{
		`"c10":1001`: "--round-nanos", `"c8":9223372036825200001`: "out of range", `"c0":"*"`: "not base64", `"c0":"f/////8="`: "out of range",
	} {
		_, err := load(table, withSchema(strings.Join(fields, ","), event("c", "null", `{"id":2,`+value+"}", 1, 2)), asEvents, tarn.LoadOptions{})
		wantError(t, err, tarn.ErrInvalid, "line 1, column", cause)
	}
}

func TestEventsWithoutASchemaAreReadByTheTablesTypes(t *testing.T) {
	table := create(openFolder(t), "id long, price decimal(9,2), day date, at timestamp, raw binary", tarn.TableSpec{})
	apply := func(format ChangeFormat, rows ...string) error {
		format.Debezium = true
		var events string
		for _, r := range rows {
			events += event("c", "null", "{"+r+"}", 1, 2)
		}
		_, err := load(table, events, FileOptions{Changes: &format}, tarn.LoadOptions{})
		return err
	}
	wantError(t, apply(ChangeFormat{}, `"id":1,"at":86400000`), tarn.ErrInvalid, "--time-unit")
	wantError(t, apply(ChangeFormat{}, `"id":1,"price":"1234"`), tarn.ErrInvalid, "--decimals")
	wantError(t, apply(ChangeFormat{}, `"id":1,"more":1`), tarn.ErrInvalid, "--evolve")
	wantError(t, apply(ChangeFormat{}, `"id":1,"price":"BNI="`), tarn.ErrInvalid, "--decimals base64", "scale")
	wantError(t, apply(ChangeFormat{}, `"id":"007"`), tarn.ErrInvalid, "is a string")
	wantError(t, apply(ChangeFormat{}, `"id":1,"day":"NA"`), tarn.ErrInvalid, "not a date")
	check(apply(ChangeFormat{Decimals: "base64"}, `"id":1,"price":"BNI=","day":19000,"at":1700000000000000,"raw":"AQ=="`, `"id":2,"at":86400000000,"price":{"scale":0,"value":"BQ=="}`))
	check(apply(ChangeFormat{TimeUnit: "ms", Decimals: "text"}, `"id":3,"at":86400000,"price":"1234"`))
	wantRows(t, table, `1 12.34 "2022-01-08" "2023-11-14T22:13:20" "01"`, `2 5.00 null "1970-01-02T00:00:00" null`, `3 1234.00 null "1970-01-02T00:00:00" null`)
}

func TestAnUpdateThatMarksALargeColumnAsUnchangedKeepsIt(t *testing.T) {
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
		wantEqual(t, "the counts", result.WriteResult, tarn.WriteResult{Updated: 1, Replayed: 3})
		wantRows(t, table, "1 43", "2 16")
	})
}

func TestEventsEvolveTheTableOnlyIfAllAreValid(t *testing.T) {
	inBothPlaces(t, func(t *testing.T, db *tarn.DB) {
		table := create(db, "id long, n int", tarn.TableSpec{})
		events := withSchema(`{"type":"int32","field":"n"}`, event("c", "null", `{"id":1,"n":1}`, 1, 2)) +
			withSchema(`{"type":"int64","field":"n"},{"type":"boolean","field":"ok"}`, event("c", "null", `{"id":2,"n":5000000000,"ok":true}`, 3, 4))
		_, err := load(table, events+event("c", "null", `{"id":null}`, 5, 6), asEvents, tarn.LoadOptions{})
		wantError(t, err, tarn.ErrInvalid, "line 3", `"id"`)
		wantEqual(t, "the columns", columnsText(must(db.Table(ctx, "t"))), "id long not null, n int")
		must(load(table, events, asEvents, tarn.LoadOptions{}))
		wantRows(t, table, "1 1 null", "2 5000000000 true")
	})
}

func TestWhatIsNotThisTablesEventIsRefused(t *testing.T) {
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
		wantError(t, err, tarn.ErrInvalid, "line 2", cause)
	}
	must(load(table, ours+theirs, FileOptions{Changes: &ChangeFormat{Debezium: true, Table: "public.other"}}, tarn.LoadOptions{}))
	wantRows(t, table, "2")
}
