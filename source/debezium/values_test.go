package debezium_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/source/debezium"
)

func TestEncodings(t *testing.T) {
	t.Parallel()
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
	out := stream{}.gives(t, "1 "+strings.Join(want, " "), typed(strings.Join(fields, ","), `{"id":1,`+strings.Join(values, ",")+"}"))
	expect.Equal(t, "the columns", out.columns, "id int, "+strings.Join(columns, ", "))

	for value, cause := range map[string]string{
		`"c10":1001`: "--round-nanos", `"c8":9223372036825200001`: "out of range", `"c0":"*"`: "not base64", `"c0":"f/////8="`: "out of range",
	} {
		stream{}.refuses(t, typed(strings.Join(fields, ","), `{"id":2,`+value+"}"), "topic message 1, column", cause)
	}
}

func TestEventsWithoutASchemaAreReadByTheTablesTypes(t *testing.T) {
	t.Parallel()
	s := stream{columns: "id long, price decimal(9,2), day date, at timestamp, raw binary"}
	s.refuses(t, insert(`{"id":1,"at":86400000}`), "--time-unit")
	s.refuses(t, insert(`{"id":1,"price":"1234"}`), "--decimals")
	s.refuses(t, insert(`{"id":1,"more":1}`), "--evolve")
	s.refuses(t, insert(`{"id":1,"price":"BNI="}`), "--decimals base64", "scale")
	s.refuses(t, insert(`{"id":"007"}`), "is a string")
	s.refuses(t, insert(`{"id":1,"day":"NA"}`), "not a date")
	s.Decimals = "base64"
	s.gives(t, `1 12.34 "2022-01-08" "2023-11-14T22:13:20" "01"|2 5.00 null "1970-01-02T00:00:00" null`,
		insert(`{"id":1,"price":"BNI=","day":19000,"at":1700000000000000,"raw":"AQ=="}`), insert(`{"id":2,"at":86400000000,"price":{"scale":0,"value":"BQ=="}}`))
	s.Decimals, s.TimeUnit = "text", "ms"
	s.gives(t, `3 1234.00 null "1970-01-02T00:00:00" null`, insert(`{"id":3,"at":86400000,"price":"1234"}`))
}

func TestDecimalsSentAsText(t *testing.T) {
	t.Parallel()
	const field = `{"type":"string","field":"v"}`
	s := stream{columns: "id int, v decimal(6,2)"}
	s.refuses(t, typed(field, `{"id":1,"v":"1.50"}`), "--decimals text")
	s.Decimals = "text"
	s.gives(t, "1 1.50", typed(field, `{"id":1,"v":"1.50"}`))
	s.refuses(t, typed(field, `{"id":1,"v":"NAN"}`), "no decimal is NAN", "add 'v string'")
}

func TestStringsFillUUIDsAndJSONFillsStructs(t *testing.T) {
	t.Parallel()
	const id = `"0a0b0c0d-0000-4000-8000-000000000001"`
	stream{columns: "id int, u uuid, j struct<a int>"}.gives(t, "1 "+id+` {"a":2}`,
		typed(`{"type":"string","field":"u"},{"type":"string","name":"io.debezium.data.Json","field":"j"}`, `{"id":1,"u":`+id+`,"j":"{\"a\":2}"}`))
}

func TestAWordForNullMakesAColumnAString(t *testing.T) {
	t.Parallel()
	out := stream{}.gives(t, `1 "2024-01-02" "2024-01-02"|2 "NA" ""`, `{"id":1,"a":"2024-01-02","b":"2024-01-02"}`, `{"id":2,"a":"NA","b":""}`)
	expect.Equal(t, "the columns", out.columns, "id long, a string, b string")
}

func TestAMapKeepsTheTypeOfItsKeys(t *testing.T) {
	t.Parallel()
	out := stream{}.gives(t, `1 {"-7":"01","3":null}`,
		typed(`{"type":"map","keys":{"type":"int64"},"values":{"type":"bytes"},"field":"m"}`, `{"id":1,"m":[[-7,"AQ=="],[3,null]]}`))
	expect.Equal(t, "the columns", out.columns, "id int, m map<long, binary>")
}

func timeField(name string) string {
	return fmt.Sprintf(`{"type":"int64","name":"io.debezium.time.%s","field":"v"}`, name)
}

func TestDatesAndTimesAtTheirLimits(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, value, want string
		infinite, rounded int64
	}{
		{"Date", "-735160", "-0043-03-15", 0, 0},
		{"Date", "3789392", "+12345-01-02", 0, 0},
		{"Date", "-2147472692", "9999-12-31", 1, 0},
		{"Date", "-625821272", "0001-01-01", 1, 0},
		{"MicroTimestamp", "-63517820400000000", "-0043-03-15T01:00:00", 0, 0},
		{"MicroTimestamp", "-9223372036832400000", "0001-01-01T00:00:00", 1, 0},
		{"Timestamp", "9223372036825200", "9999-12-31T23:59:59.999999", 1, 0},
		{"ZonedTimestamp", `"infinity"`, "9999-12-31T23:59:59.999999Z", 1, 0},
		{"ZonedTimestamp", `"2030-01-01T00:00:00.1234567+01:00"`, "2029-12-31T23:00:00.123456Z", 0, 1},
		{"NanoTimestamp", "-1", "1969-12-31T23:59:59.999999", 0, 1},
		{"NanoTime", "86399999999900", "23:59:59.999999", 0, 1},
	} {
		var s stream
		message := typed(timeField(c.name), `{"id":1,"v":`+c.value+"}")
		if c.rounded > 0 {
			s.refuses(t, message, "--round-nanos")
		}
		s.RoundNanos = true
		out := s.gives(t, `1 "`+c.want+`"`, message)
		expect.Equal(t, "the counts", out.state.Adjusted, debezium.Adjusted{Infinite: c.infinite, Rounded: c.rounded})
		if c.infinite+c.rounded > 0 {
			s.key = "v"
			s.refuses(t, message, "a key")
		}
	}
}

func TestATimePastADayNeedsAString(t *testing.T) {
	t.Parallel()
	long, negative := typed(timeField("MicroTime"), `{"id":1,"v":108000000001}`), typed(timeField("MicroTime"), `{"id":2,"v":-60000000}`)
	stream{}.refuses(t, long, "30:00:00.000001", "'v string'")
	stream{columns: "id int, v string"}.gives(t, `1 "30:00:00.000001"|2 "-00:01:00"`, long, negative)
}

func TestAUnitIsProvedOrAskedFor(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ connector, kind, count, want string }{
		{"postgresql", "timestamp", "900000000000", ""},
		{"postgresql", "timestamp", "1900000000000000", "2030-03-17T17:46:40"},
		{"sqlserver", "timestamp", "1900000000000000", ""},
		{"sqlserver", "timestamp", "1900000000000000000", "2030-03-17T17:46:40"},
		{"mysql", "time", "3600000000", "01:00:00"},
		{"mysql", "time", "3600000", ""},
	} {
		s, message := stream{columns: "id int, v " + c.kind}, event(c.connector, "c", "null", `{"id":1,"v":`+c.count+"}")
		if c.want == "" {
			s.refuses(t, message, "--time-unit")
		} else {
			s.gives(t, `1 "`+c.want+`"`, message)
		}
	}
	stream{columns: "id int, v time"}.refuses(t, event("mysql", "c", "null", `{"id":1,"v":108000000000}`), "30:00:00")
}

func TestAChangeOfKeyTakesUnchangedValuesAlong(t *testing.T) {
	t.Parallel()
	out := stream{columns: "id long, body string"}.gives(t, "1 null|2 null|1 null|3 null",
		event("postgresql", "d", `{"id":1}`, "null"), insert(`{"id":2,"body":"__debezium_unavailable_value"}`), event("postgresql", "d", `{"id":3}`, "null"))
	want := []change.Mark{{Op: change.Origin}, {Op: change.Arrive, Unchanged: change.Names("").With("body")}, {Op: change.Delete}, {Op: change.Delete}}
	if !slices.Equal(out.marks, want) {
		t.Fatalf("got the marks %+v, want %+v", out.marks, want)
	}
}
