package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// Want says which of a table's columns a Read is for, by field id.
type Want struct {
	// Required columns must be in every file. A row or a file that lacks any
	// other column has a null there, as has a JSON row that lacks one of these.
	Required []int
	// MarkAbsent adds schema.AbsentField, which tells those nulls from given ones.
	MarkAbsent bool
	// Only, if set, limits the read to these columns and Optional. The input's
	// other columns are ignored, whether the table has them or not.
	Only     []int
	Optional []int
	// Key has the columns whose values conform.MaxKeyBytes limits.
	Key []int
	// Reject hears of each row that is skipped. Its error ends the read.
	Reject func(*RowError) error

	// op is the operation column, or 0.
	op int
}

// ErrMissingColumn is wrapped by the error for input that lacks a required column.
var ErrMissingColumn = errors.New("missing column")

// A plan maps the columns of any file to those of the batches.
type plan struct {
	in    *Input
	table []schema.Field
	// matcher helps to find a header, and folders finds the columns of partitions.
	matcher, folders *conform.Matcher
	want             Want
	// gaps lists what the rows of the batch being read lack, if that is wanted.
	gaps []gap
	// present marks the table's columns that the batches have.
	present []bool
	// changes is set for a change stream, and lacking then says which files lack columns.
	changes *Changes
	lacking map[*file]error
	// refused has the rows to locate, and taken counts the rows so far.
	refused map[int64]error
	taken   int64
	// origins has one for each row of the batch being read, if it has an operation column. rejected counts the rows skipped so far.
	origins  []origin
	rejected int64
}

// An origin is a row's line or number in its file, and how many rows were rejected before it.
type origin struct {
	file             *file
	number, rejected int64
}

func (p *plan) note(f *file, number int64) {
	if p.want.op != 0 {
		p.origins = append(p.origins, origin{f, number, p.rejected})
	}
}

// supplied marks the table's columns that a file has, itself or in its path.
func (p *plan) supplied(f *file, places []int) []bool {
	has := make([]bool, len(p.table))
	for _, part := range f.partitions {
		places = append(slices.Clip(places), p.place(part.name))
	}
	for _, at := range places {
		if at != ignored {
			has[at] = true
		}
	}
	return has
}

func (in *Input) emptyPlan(read Read) *plan {
	return &plan{
		in: in, table: read.Table, matcher: conform.NewHeaderMatcher(read.Table), folders: conform.NewCaseMatcher(read.Table),
		want: read.Want, changes: read.Changes, lacking: map[*file]error{},
	}
}

func (in *Input) newPlan(ctx context.Context, read Read) (*plan, error) {
	table, want := read.Table, read.Want
	p := in.emptyPlan(read)
	if in.opt.Debezium != nil {
		p.present = slices.Repeat([]bool{true}, len(table))
		return p, nil
	}
	whole := p.changes != nil && !p.changes.Partial
	var first *file
	for _, f := range in.files {
		has, err := in.columnsOf(ctx, f, p)
		if err == nil && has != nil {
			if err = p.checkPresent(has); whole {
				p.planChanges(in, f, has)
			}
		}
		switch {
		case err != nil:
			return nil, f.blame(err)
		case has == nil:
		case first == nil:
			first, p.present = f, has
		default:
			for at := range has {
				p.present[at] = p.present[at] || has[at]
			}
		}
	}
	if first == nil {
		p.present = make([]bool, len(table))
		for at, f := range table {
			p.present[at] = p.requires(f) || len(want.Required) == 0 && p.reads(at)
		}
	}
	for at, f := range table {
		p.present[at] = p.present[at] || whole && f.ID > 0
	}
	return p, nil
}

func (p *plan) requires(f schema.Field) bool { return slices.Contains(p.want.Required, f.ID) }

func (p *plan) checkPresent(has []bool) error {
	missing := make([]bool, len(p.table))
	for at, f := range p.table {
		missing[at] = !has[at] && p.requires(f)
	}
	switch names := p.list(missing); {
	case strings.Contains(names, `", "`):
		return errs.Newf(ErrMissingColumn, "the columns %s are missing", names)
	case names != "":
		return errs.Newf(ErrMissingColumn, "the column %s is missing", names)
	case !slices.Contains(has, true):
		return errs.Newf(ErrMissingColumn, "it has none of the columns to read")
	default:
		return nil
	}
}

func (p *plan) list(marked []bool) string {
	var names []string
	for at, f := range p.table {
		if marked[at] {
			names = append(names, strconv.Quote(f.Name))
		}
	}
	return strings.Join(names, ", ")
}

// columnsOf marks the table's columns that a file has. It returns nil for JSON
// with no rows, which says nothing about columns.
func (in *Input) columnsOf(ctx context.Context, f *file, p *plan) ([]bool, error) {
	if f.format.hasSchema() {
		b, err := openBatches(ctx, f)
		if err != nil {
			return nil, err
		}
		defer func() { _ = b.Close() }()
		places, err := p.places(f, columnNames(b.schema()))
		return p.supplied(f, places), err
	}
	r, err := in.openRows(ctx, f, p.matcher)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	if f.format == formatJSON {
		return in.membersOf(ctx, f, p, r)
	}
	places, err := p.places(f, r.names())
	if err == nil {
		err = p.checkPresent(p.supplied(f, places))
	}
	isKnown := func(name string) bool { return p.matcher.Index(name) >= 0 }
	if err != nil && !in.opt.NoHeader && (slices.ContainsFunc(r.names(), readsAsData) || !slices.ContainsFunc(r.names(), isKnown)) {
		err = fmt.Errorf("%w %s", endSentence(err), noHeaderAdvice)
	}
	return p.supplied(f, places), err
}

func (p *plan) wantsMore(has []bool) bool {
	for at := range p.table {
		if !has[at] && p.reads(at) {
			return true
		}
	}
	return false
}

// membersOf reads rows until later ones can add nothing.
func (in *Input) membersOf(ctx context.Context, f *file, p *plan, r rows) (has []bool, err error) {
	var places []int
	for more := true; more; {
		if _, err := in.nextWellFormed(r); err == io.EOF {
			break
		} else if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		if has == nil || len(r.names()) > len(places) {
			if places, err = p.places(f, r.names()); err != nil {
				return nil, f.rowError(r.number(), "", err)
			}
			has = p.supplied(f, places)
			more = p.wantsMore(has)
		}
	}
	return has, nil
}
