package ingest

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/testing/expect"
)

var byOp = FileOptions{Changes: &ChangeFormat{OpColumn: "op"}}

func TestRowsWithAnOperation(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, v string not null, w int", tarn.TableSpec{})
	must(load(table, "Op;id;v;w\n+I;1;a;1\nc;2;b;2\nr;3;c;3\n-U;1;a;1\n+U;1;A;1\n-U;2;b;2\n+U;4;b;2\n-U;3;c;3\n", byOp, tarn.LoadOptions{}))
	wantRows(t, table, `1 "A" 1`, `3 "c" 3`, `4 "b" 2`)
	must(load(table, "op,id\n-D,3\nd,9\n", byOp, tarn.LoadOptions{}))
	_, err := load(table, "op,id,v\nu,1,x\n", byOp, tarn.LoadOptions{})
	expect.Error(t, err, tarn.ErrInvalid, `no column "w"`, "--partial")
	must(load(table, `{"op":"u","id":1,"w":7}`, byOp, tarn.LoadOptions{Partial: true}))
	must(load(table, `{"op":"u","id":4,"v":"B"}{"op":"d","id":5,"w":0}`, byOp, tarn.LoadOptions{}))
	wantRows(t, table, `1 "A" 7`, `4 "B" null`)
}

func TestPositionsOfBucketsAndOfAColumn(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, n long", sums)
	const header = "op,_bucket,_offset,_rowid,id,n\n"
	must(load(table, header+"+I,0,0,0,1,1\n+I,0,1,1,1,2\n", byOp, tarn.LoadOptions{Source: "log"}))
	must(load(table, header+"+I,0,1,1,1,2\n+I,1,0,0,1,4\n+I,0,2,2,1,8\n", byOp, tarn.LoadOptions{Source: "log"}))
	wantRows(t, table, "1 15")
	bySeq := FileOptions{Changes: &ChangeFormat{OpColumn: "op", PositionColumn: "seq"}}
	must(load(table, "op,seq,id,n\nc,-1,2,1\nc,5,2,2\n", bySeq, tarn.LoadOptions{Source: "seq"}))
	must(load(table, "op,seq,id,n\nc,5,2,2\nc,5,2,4\nc,6,2,8\n", bySeq, tarn.LoadOptions{Source: "seq"}))
	wantRows(t, table, "1 15", "2 15")
}

func TestASourcesPositionCanBeReadBack(t *testing.T) {
	t.Parallel()
	inBothPlaces(t, func(t *testing.T, db *tarn.DB) {
		table := create(db, "id long, n long", sums)
		bySeq := FileOptions{Changes: &ChangeFormat{OpColumn: "op", PositionColumn: "seq"}}
		expect.Equal(t, "the position of a new source", must(table.SourcePosition(ctx, "s", 0)), nil)
		must(load(table, "op,seq,id,n\nc,-9,1,1\nc,-7,2,2\n", bySeq, tarn.LoadOptions{Source: "s"}))
		_, err := load(table, "op,seq,id,n\nc,8,1,1\nc,9,2,9223372036854775807\n", bySeq, tarn.LoadOptions{Source: "s"})
		expect.Error(t, err, tarn.ErrInvalid)
		expect.Equal(t, "the position", must(table.SourcePosition(ctx, "s", 0)).Column, -7)

		const changes = "_op,_bucket,_offset,_rowid,_commit_time,_transaction,id,n\n+I,3,41,41,2026-01-01 00:00:00,x,1,4\n"
		must(load(table, changes, FileOptions{Changes: &ChangeFormat{OpColumn: "_op"}}, tarn.LoadOptions{Source: "log", Evolve: true}))
		expect.Equal(t, "the position in a changelog", must(table.SourcePosition(ctx, "log", 3)).Column, 41)
		wantRows(t, table, "1 5", "2 2")
	})
}

// applyStream loads each chunk of a stream that comes a byte at a time.
func applyStream(table *tarn.Table, content string, files FileOptions, options tarn.LoadOptions) (lines int64, err error) {
	files.Stdin, options.NoTier = iotest.OneByteReader(strings.NewReader(content)), true
	s := must(OpenStream("-", files))
	defer func() { check(s.Close()) }()
	for err == nil {
		var chunk *Files
		if chunk, err = s.Next(ctx, 0); err == nil {
			_, err = chunk.Load(ctx, table, options)
		}
	}
	return s.Lines(), err
}

func TestAStreamIsCutBetweenRows(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, v string", tarn.TableSpec{})
	lines, err := applyStream(table, "\ufeffop,id,v\r\nc,1,\"two\n\"\"lines\"\"\"\r\n\r\nc,2,5\" nail\r\nc,3,x\r\nd,3,\r\n", byOp, tarn.LoadOptions{})
	expect.Equal(t, "the end", err, io.EOF)
	expect.Equal(t, "lines", lines, 7)
	wantRows(t, table, `1 "two\n\"lines\""`, `2 "5\" nail"`)
	for content, cause := range map[string]string{
		"op,id,v\nd,7,\n\nd,8,\nc,x,\n":                `line 5, column "id"`,
		"op,id,v\nd,7,\nc,9,cut sh":                    "line 3: the stream ends in the middle of a row",
		"{\"op\":\"d\",\"id\":7}\n\n{\"op\":\"d\",\"i": "line 3",
		"PAR1\x15\x00\x15":                             "CSV or JSON Lines",
	} {
		_, err := applyStream(table, content, byOp, tarn.LoadOptions{})
		expect.Error(t, err, tarn.ErrInvalid, cause)
	}
}

func TestAStreamCountsARunOfEqualPositionsAcrossChunks(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, n long", sums)
	var rows []string
	for _, n := range []string{"1", "2", "4", "8"} {
		rows = append(rows, event("r", "null", `{"id":1,"n":`+n+"}", 0, 100))
	}
	for _, content := range []string{strings.Join(rows[:3], ""), strings.Join(rows, "")} {
		_, err := applyStream(table, content, asEvents, tarn.LoadOptions{Source: "pg"})
		expect.Equal(t, "the end", err, io.EOF)
	}
	wantRows(t, table, "1 15")
}

func TestAStreamHoldsADeleteBackOnceAndLosesNothingToADeadline(t *testing.T) {
	t.Parallel()
	table := create(openFolder(t), "id long, body string", tarn.TableSpec{})
	r, w := io.Pipe()
	s := must(OpenStream("-", FileOptions{Stdin: r, Changes: asEvents.Changes}))
	defer func() { check(errors.Join(w.Close(), s.Close())) }()
	next := func(events string, wantLines int64) {
		must(io.WriteString(w, events))
		must(must(s.Next(ctx, time.Millisecond)).Load(ctx, table, tarn.LoadOptions{NoTier: true}))
		expect.Equal(t, "lines", s.Lines(), wantLines)
	}
	next(event("c", "null", `{"id":1,"body":"long"}`, 1, 2)+event("d", `{"id":1}`, "null", 3, 4)+"null\n", 1)
	must(io.WriteString(w, event("c", "null", `{"id":2,"body":`+unchanged+`}`, 3, 4)))
	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	_, err := s.Next(brief, time.Hour)
	expect.Error(t, err, context.DeadlineExceeded)
	next("", 4)
	wantRows(t, table, `2 "long"`)
	// The insert of a changed key may still come after its delete has been written.
	next(event("d", `{"id":2}`, "null", 5, 6), 5)
	wantRows(t, table)
	next(event("c", "null", `{"id":3,"body":`+unchanged+`}`, 5, 6), 6)
	wantRows(t, table, `3 "long"`)
}

type endless struct{}

func (endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = '{'
	}
	return len(p), nil
}

func TestALineThatNeverEndsIsRefusedAtTheLimit(t *testing.T) {
	t.Parallel()
	s := must(OpenStream("-", FileOptions{Stdin: endless{}, Changes: asEvents.Changes}))
	defer func() { check(s.Close()) }()
	_, err := s.Next(ctx, 0)
	expect.Error(t, err, tarn.ErrInvalid, "line 1", "limit of 16 MB")
	_, err = OpenFiles(ctx, []string{"-"}, FileOptions{Stdin: io.MultiReader(strings.NewReader("id,v\n1,"), endless{})})
	expect.Error(t, err, tarn.ErrInvalid, "standard input line 2", "limit of 16 MB")
}
