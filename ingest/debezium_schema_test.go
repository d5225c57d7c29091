package ingest

import (
	"strings"
	"testing"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

// typed returns an insert whose schema has the column id and these others.
func typed(fields, after string) string { return withSchema(fields, event("c", "null", after, 1, 2)) }

func applyEvents(table *tarn.Table, events ...string) error {
	return applyAs(table, ChangeFormat{}, "", events...)
}

func applyAs(table *tarn.Table, format ChangeFormat, source string, events ...string) error {
	format.Debezium = true
	_, err := load(table, strings.Join(events, ""), FileOptions{Changes: &format}, tarn.LoadOptions{Source: source})
	return err
}

func createFrom(t *testing.T, events ...string) (*tarn.Table, error) {
	db, files := openFolder(t), opened(strings.Join(events, ""), asEvents)
	defer func() { check(files.Close()) }()
	if _, err := files.Create(ctx, db, "t", tarn.TableSpec{Key: []string{"id"}}, tarn.LoadOptions{NoTier: true}); err != nil {
		return nil, err
	}
	return db.Table(ctx, "t")
}

const intA = `{"type":"int32","field":"a"}`

func TestEventsNameTheirColumnsExactly(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id int, zipcode int", tarn.TableSpec{})
	check(applyEvents(table, typed(`{"type":"int32","field":"zipcode"},{"type":"int32","field":"zip_code"},{"type":"int32","field":"_id"}`,
		`{"id":1,"zipcode":2,"zip_code":3,"_id":4}`)))
	wantRows(t, table, "1 2 3 4")
	expect.Error(t, applyEvents(table, event("c", "null", `{"id":1,"ZipCode":9}`, 1, 2)), tarn.ErrInvalid, `no column "ZipCode"`)
	expect.Error(t, applyEvents(table, event("c", "null", `{"id":1,"id":2}`, 1, 2)), tarn.ErrInvalid, "two values")
}

func TestIgnoredColumnsOfEventsAreNotRead(t *testing.T) {
	t.Parallel()
	table := must(createFrom(t, typed(intA, `{"id":1,"a":1}`)))
	events := typed(`{"type":"string","field":"a"},{"type":"int32","optional":false,"field":"b"}`, `{"id":1,"a":"x","b":2}`) +
		event("u", "null", `{"id":2,"b":`+unchanged+"}", 1, 2)
	must(load(table, events, FileOptions{Changes: asEvents.Changes, IgnoreColumns: []string{"a", "b"}}, tarn.LoadOptions{Evolve: true}))
	wantRows(t, table, "1 1", "2 null")
}

func TestAChangeOfTypeIsRefusedWithAWayOn(t *testing.T) {
	t.Parallel()
	const decimal = `"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":`
	for _, c := range []struct{ was, wasValue, is, isValue, newType, want string }{
		{`"type":"int32"`, "7", `"type":"string"`, `"0042"`, "string", `"0042"`},
		{`"type":"double"`, "7", `"type":"string"`, `"NA"`, "string", `"NA"`},
		{`"type":"string"`, `"x"`, `"type":"bytes"`, `"AQ=="`, "binary", `"01"`},
		{`"type":"int32"`, "7", `"type":"int32","name":"io.debezium.time.Date"`, "1", "date", `"1970-01-02"`},
		{`"type":"array","items":{"type":"int32"}`, "[7]", `"type":"array","items":{"type":"string"}`, `["08"]`, "list<string>", `["08"]`},
		{decimal + `{"scale":"1","connect.decimal.precision":"4"}`, `"Cw=="`, decimal + `{"scale":"3","connect.decimal.precision":"6"}`, `"Cw=="`, "decimal(6,3)", "0.011"},
		{`"type":"struct","fields":[` + intA + "]", `{"a":1}`, `"type":"struct","fields":[` + intA + `,{"type":"int32","field":"b"}]`, `{"a":1,"b":2}`, "struct<a int, b int>", `{"a":1,"b":2}`},
	} {
		old, changed := typed("{"+c.was+`,"field":"v"}`, `{"id":1,"v":`+c.wasValue+"}"), typed("{"+c.is+`,"field":"v"}`, `{"id":2,"v":`+c.isValue+"}")
		table := must(createFrom(t, old))
		expect.Error(t, applyEvents(table, old, changed), tarn.ErrInvalid, `line 2, column "v"`, "tarn alter t rename v v_old && tarn alter t add 'v "+c.newType+"'")
		check(table.RenameColumn(ctx, "v", "v_old"))
		check(table.AddColumn(ctx, tarn.Column{Name: "v", Type: c.newType}))
		check(applyEvents(table, old, changed))
		must(table.DeleteWhere(ctx, "id = 1", tarn.WhereOptions{NoTier: true}))
		wantRows(t, table, "2 null "+c.want)
	}
}

func TestOlderRowsGetTheLiteralDefaultOfARequiredColumn(t *testing.T) {
	t.Parallel()
	const added = `,{"type":"string","optional":false,"default":"it's","field":"s"},{"type":"int32","name":"io.debezium.time.Date","optional":false,"default":31,"field":"d"}`
	old, later := typed(intA, `{"id":1,"a":1}`), typed(intA+added, `{"id":2,"a":2,"s":"x","d":1}`)
	want := []string{`1 1 "it's" "1970-02-01"`, `2 2 "x" "1970-01-02"`}
	wantRows(t, must(createFrom(t, old, later)), want...)
	inBothPlaces(t, func(t *testing.T, db *tarn.DB) {
		table := create(db, "id int, a int", tarn.TableSpec{})
		check(applyEvents(table, old))
		check(applyEvents(table, later))
		wantRows(t, table, want...)
	})
}

func TestAnAddedColumnWhoseOlderValuesAreUnknownStops(t *testing.T) {
	t.Parallel()
	old := typed(intA, `{"id":1,"a":1}`)
	table := must(createFrom(t, old))
	for field, phrases := range map[string][]string{
		`"type":"int32","optional":true,"default":5`:                                      {"may be null", "add 'b int'\n", "add 'b int' --default=5"},
		`"type":"int64","optional":false,"default":0,"name":"io.debezium.time.Timestamp"`: {"now()", "add 'b timestamp' --default=VALUE"},
		`"type":"boolean","optional":false,"default":false`:                               {"stand-in", "--default=false"},
		`"type":"string","optional":false,"default":""`:                                   {"stand-in", "--default=''"},
		`"type":"int32","optional":false`:                                                 {"no default"},
		`"type":"array","optional":true,"items":{"type":"string"}`:                        {"does not report"},
	} {
		later := typed(intA+",{"+field+`,"field":"b"}`, `{"id":2,"a":2}`)
		expect.Error(t, applyEvents(table, later), tarn.ErrInvalid, phrases...)
		_, err := createFrom(t, old, later)
		expect.Error(t, err, tarn.ErrInvalid, "line 2", "tarn create t --key id")
		// A table with no rows has nothing to get wrong.
		check(applyEvents(create(openFolder(t), "id int", tarn.TableSpec{}), later))
	}
	expect.Equal(t, "the columns", columnsText(table), "id int not null, a int")
}

func TestARenameIsNotGuessed(t *testing.T) {
	t.Parallel()
	first, second, renamed := typed(intA, `{"id":1,"a":1}`), typed(intA, `{"id":2,"a":2}`), typed(`{"type":"int32","field":"b"}`, `{"id":3,"b":3}`)
	inBothPlaces(t, func(t *testing.T, db *tarn.DB) {
		table := create(db, "id int, a int", tarn.TableSpec{})
		check(applyEvents(table, first))
		for _, events := range []string{renamed, second + renamed} {
			expect.Error(t, applyEvents(table, events), tarn.ErrInvalid, "tarn alter t rename a b", "tarn alter t drop a && tarn alter t add 'b int'")
		}
		check(table.RenameColumn(ctx, "a", "b"))
		check(applyEvents(table, second, renamed))
		wantRows(t, table, "1 1", "2 2", "3 3")
	})

	table := must(createFrom(t, first))
	check(table.DropColumn(ctx, "a"))
	check(table.AddColumn(ctx, tarn.Column{Name: "b", Type: "int"}))
	expect.Error(t, applyEvents(table, second), tarn.ErrInvalid, "--ignore-columns a")
	check(applyEvents(table, second, renamed))
	wantRows(t, table, "1 null", "2 null", "3 3")

	// The old name is used again at once.
	_, err := createFrom(t, first, typed(`{"type":"int32","field":"b"},`+intA, `{"id":2,"b":2,"a":2}`))
	expect.Error(t, err, tarn.ErrInvalid, "under a new name")

	// A column that went earlier is no candidate.
	kept := `{"type":"int32","field":"k"}`
	table = must(createFrom(t, typed(kept+","+intA, `{"id":1,"k":1,"a":1}`), typed(kept, `{"id":2,"k":2}`), typed(kept+`,{"type":"int32","field":"b"}`, `{"id":3,"k":3,"b":3}`)))
	wantRows(t, table, "1 1 1 null", "2 2 null null", "3 3 null 3")
}

func TestARenameIsNotGuessedWithoutSchemas(t *testing.T) {
	t.Parallel()
	const source = `"connector":"mysql"`
	events := from(source, "c", "null", `{"id":1,"a":1}`) + from(source, "c", "null", `{"id":2,"b":2}`)
	_, err := createFrom(t, events)
	expect.Error(t, err, tarn.ErrInvalid, "line 2", "tarn alter t rename a b", "tarn create t")
	table := create(openFolder(t), "id long, a long", tarn.TableSpec{})
	check(table.RenameColumn(ctx, "a", "b"))
	check(applyEvents(table, events))
	wantRows(t, table, "1 1", "2 2")
}

func TestANameThatIsUsedAgainIsANewColumn(t *testing.T) {
	t.Parallel()
	const kept = `{"type":"int32","field":"k"}`
	at := func(lsn int, fields, after string) string {
		return withSchema(fields, event("c", "null", after, lsn, lsn+1))
	}
	old, without, again := at(10, kept+","+intA, `{"id":1,"a":1}`), at(20, kept, `{"id":2}`), at(30, kept+","+intA, `{"id":3,"a":3}`)

	table := must(createFrom(t, old))
	check(applyEvents(table, old, without, old, without)) // A replay brings no column back.
	expect.Error(t, applyEvents(table, old, without, again), tarn.ErrInvalid, "line 3", "tarn alter t drop a")
	check(table.DropColumn(ctx, "a"))
	check(applyEvents(table, old, without, again))
	wantRows(t, table, "1 null null", "2 null null", "3 null 3")

	table = create(openFolder(t), "id int, k int, a int", tarn.TableSpec{})
	check(table.RenameColumn(ctx, "a", "a_old"))
	check(applyEvents(table, old, without, again))
	wantRows(t, table, "1 null 1 null", "2 null null null", "3 null null 3")

	renamed := at(20, kept+`,{"type":"int32","field":"b"}`, `{"id":2,"b":2}`) + at(30, kept+`,{"type":"int32","field":"b"},`+intA, `{"id":3,"b":3,"a":4}`)
	table = create(openFolder(t), "id int, k int, a int", tarn.TableSpec{})
	check(table.RenameColumn(ctx, "a", "b"))
	check(applyEvents(table, old, renamed))
	wantRows(t, table, "1 null 1 null", "2 null 2 null", "3 null 3 4")
}

func TestALoadCountsWhatItAdjusted(t *testing.T) {
	t.Parallel()
	const field = `{"type":"int64","name":"io.debezium.time.NanoTimestamp","field":"v"}`
	events := typed(field, `{"id":1,"v":9223372036854775807}`) + typed(field, `{"id":2,"v":1}`) + typed(field, `{"id":3,"v":2}`)
	files := opened(events, FileOptions{Changes: &ChangeFormat{Debezium: true, RoundNanos: true}})
	defer func() { check(files.Close()) }()
	must(files.Create(ctx, openFolder(t), "t", tarn.TableSpec{Key: []string{"id"}}, tarn.LoadOptions{NoTier: true}))
	infinite, rounded := files.Adjusted()
	expect.Equal(t, "the counts", [2]int64{infinite, rounded}, [2]int64{1, 2})
}
