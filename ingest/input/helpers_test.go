package input

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/source"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func tableOf(columns string) []schema.Field {
	fields, _ := schema.AssignIDs(must(schema.ParseColumns(columns)), 0)
	return fields
}

func wantAll(table []schema.Field) Want {
	var want Want
	for _, f := range table {
		want.Required = append(want.Required, f.ID)
	}
	return want
}

// inFolder writes pairs of a name and a content into a new working folder.
func inFolder(t testing.TB, files ...string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for i := 0; i < len(files); i += 2 {
		if err := errors.Join(os.MkdirAll(filepath.Dir(files[i]), 0o755), os.WriteFile(files[i], []byte(files[i+1]), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

// A load is one use of an Input. With no table, it infers one.
type load struct {
	paths []string
	opt   Options
	table string
	want  *Want
	exact []string
	// each sees every batch.
	each func(arrow.RecordBatch)
}

// run returns the columns read, and the rows as lines of JSON values.
func (l load) run(t testing.TB) (columns, rows string, err error) {
	t.Helper()
	in, err := Open(t.Context(), l.paths, l.opt)
	if err != nil {
		return "", "", err
	}
	defer func() { err = errors.Join(err, in.Close()) }()
	return l.read(t, in)
}

func (l load) read(t testing.TB, in *Input) (columns, rows string, err error) {
	t.Helper()
	if l.table == "" {
		fields, err := in.Infer(t.Context(), l.exact...)
		if err != nil {
			return "", "", err
		}
		l.table = schema.FormatColumns(fields)
	}
	table := tableOf(l.table)
	if l.want == nil {
		l.want = new(wantAll(table))
	}
	r, err := in.Read(t.Context(), Read{Columns: source.Columns{Fields: table}, Want: *l.want})
	if err != nil {
		return "", "", err
	}
	defer r.Release()
	var fields []schema.Field
	for _, f := range table {
		if r.Schema().HasField(f.Name) {
			fields = append(fields, f)
		}
	}
	var out []byte
	for r.Next() {
		batch := r.RecordBatch()
		if l.each != nil {
			l.each(batch)
			continue
		}
		for row := range int(batch.NumRows()) {
			for i, f := range fields {
				out = append(text.AppendJSON(out, f.Type, batch.Column(i), row), ' ')
			}
			out[len(out)-1] = '\n'
		}
	}
	return schema.FormatColumns(fields), strings.TrimSpace(string(out)), r.Err()
}

// of makes the load read one file with this content.
func (l load) of(t testing.TB, content string) load {
	t.Helper()
	// The path of t.TempDir has the test's name, which a check of a message could then find, or a load take for a partition.
	dir := must(os.MkdirTemp("", "tarn-test-"))
	t.Cleanup(func() { must(0, os.RemoveAll(dir)) })
	l.paths = []string{filepath.Join(dir, "in")}
	must(0, os.WriteFile(l.paths[0], []byte(content), 0o644))
	return l
}

func (l load) gives(t *testing.T, wantRows string) (columns string) {
	t.Helper()
	columns, rows, err := l.run(t)
	if err != nil || rows != wantRows {
		t.Fatalf("got error %v and rows\n%.2000s\nwant\n%.2000s", err, rows, wantRows)
	}
	return columns
}

func (l load) infers(t *testing.T, wantColumns, wantRows string) {
	t.Helper()
	if columns := l.gives(t, wantRows); columns != wantColumns {
		t.Fatalf("got columns %s, want %s", columns, wantColumns)
	}
}

func (l load) refuses(t *testing.T, phrases ...string) error {
	t.Helper()
	_, rows, err := l.run(t)
	if !errors.Is(err, errs.ErrInvalid) {
		t.Fatalf("got error %v and rows %.200s, want a refusal with %q", err, rows, phrases)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Fatalf("got %q, want it to say %q", err, phrase)
		}
	}
	return err
}
