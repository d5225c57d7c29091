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
	"github.com/tarn-db/tarn/source"
	"github.com/tarn-db/tarn/source/debezium"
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
	// Reject hears of each row that is skipped. Its error ends the read.
	Reject func(*source.RowError) error
}

// ErrMissingColumn is wrapped by the error for input that lacks a required column.
var ErrMissingColumn = errors.New("missing column")

// A plan is the state of one read. It maps the columns of any file to those of the batches.
type plan struct {
	Read
	in *Input
	// matcher helps to find a header, and folders finds the columns that folders name.
	matcher, folders *conform.Matcher
	// present marks the table's columns that the batches have.
	present []bool
	// gaps lists what the rows of the batch being read lack, if that is wanted.
	gaps []gap
	// rejected counts the rows skipped so far.
	rejected int64

	// For rows with an operation column: lacking has the error for each file that lacks
	// columns, and traces has one for each row of the batch being read.
	lacking map[*file]error
	traces  []rowTrace
	// For Debezium's events: the state after the last file that was read.
	events debezium.State
	// For Locate: the rows to find, and how many rows the read has yielded.
	refused map[int64]error
	yielded int64
}

// A gap is the rows [from, to) of a batch, which lack the table's column at.
type gap struct{ at, from, to int }

// A rowTrace is a row's line or number in its file, and how many rows were rejected before it.
type rowTrace struct {
	file             *file
	number, rejected int64
}

func (p *plan) trace(f *file, number int64) {
	if p.opID != 0 {
		p.traces = append(p.traces, rowTrace{f, number, p.rejected})
	}
}

// supplied marks the table's columns that a file has, itself or in its path.
func (p *plan) supplied(f *file, indexes []int) []bool {
	has := make([]bool, len(p.Fields))
	for _, part := range f.partitions {
		indexes = append(slices.Clip(indexes), p.folderIndex(part.name))
	}
	for _, at := range indexes {
		if at != ignored {
			has[at] = true
		}
	}
	return has
}

func (in *Input) emptyPlan(read Read) *plan {
	return &plan{
		Read: read, in: in, matcher: conform.NewHeaderMatcher(read.Fields), folders: conform.NewCaseMatcher(read.Fields),
		lacking: map[*file]error{}, events: in.before.events,
	}
}

func (in *Input) newPlan(ctx context.Context, read Read) (*plan, error) {
	p := in.emptyPlan(read)
	if in.opt.debezium != nil {
		p.present = slices.Repeat([]bool{true}, len(p.Fields))
		return p, nil
	}
	p.present = make([]bool, len(p.Fields))
	whole := p.Changes != nil && !p.Changes.Partial
	for _, f := range in.files {
		has, err := p.columnsOf(ctx, f)
		if err == nil && has != nil {
			err = p.checkPresent(has)
			if whole {
				p.noteLacking(f, has)
			}
		}
		if err != nil {
			return nil, f.classify(err)
		}
		for at := range has {
			p.present[at] = p.present[at] || has[at]
		}
	}
	noRows := !slices.Contains(p.present, true) // checkPresent refuses any other file without a column.
	for at, f := range p.Fields {
		assumed := noRows && (p.requires(f) || len(p.Want.Required) == 0 && p.reads(at))
		p.present[at] = p.present[at] || assumed || whole && f.ID > 0
	}
	return p, nil
}

// mayLack reports whether a row can do without a column that cannot be null.
func (p *plan) mayLack(at int) bool { return p.Want.MarkAbsent && !p.requires(p.Fields[at]) }

func (p *plan) inPath(f *file, at int) bool {
	return slices.ContainsFunc(f.partitions, func(part partition) bool { return p.folderIndex(part.name) == at })
}

func (p *plan) requires(f schema.Field) bool { return slices.Contains(p.Want.Required, f.ID) }

func (p *plan) checkPresent(has []bool) error {
	var missing []string
	for at, f := range p.Fields {
		if !has[at] && p.requires(f) {
			missing = append(missing, strconv.Quote(f.Name))
		}
	}
	switch {
	case len(missing) > 1:
		return errs.Newf(ErrMissingColumn, "the columns %s are missing", strings.Join(missing, ", "))
	case len(missing) == 1:
		return errs.Newf(ErrMissingColumn, "the column %s is missing", missing[0])
	case !slices.Contains(has, true):
		return errs.Newf(ErrMissingColumn, "it has none of the columns to read")
	default:
		return nil
	}
}

// columnsOf marks the table's columns that a file has. It returns nil for JSON
// with no rows, which says nothing about columns.
func (p *plan) columnsOf(ctx context.Context, f *file) ([]bool, error) {
	if f.format.hasSchema() {
		b, err := openBatches(ctx, f)
		if err != nil {
			return nil, err
		}
		defer func() { _ = b.Close() }()
		indexes, err := p.indexes(f, conform.Names(b.Schema().Fields()))
		return p.supplied(f, indexes), err
	}
	r, err := p.in.openRows(ctx, f, p.matcher)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	if f.format == formatJSON {
		return p.membersOf(ctx, f, r)
	}
	indexes, err := p.indexes(f, r.names())
	if err == nil {
		err = p.checkPresent(p.supplied(f, indexes))
	}
	isKnown := func(name string) bool { return p.matcher.Index(name) >= 0 }
	if err != nil && !p.in.opt.NoHeader && (slices.ContainsFunc(r.names(), readsAsData) || !slices.ContainsFunc(r.names(), isKnown)) {
		err = fmt.Errorf("%w %s", endSentence(err), noHeaderAdvice)
	}
	return p.supplied(f, indexes), err
}

func (p *plan) wantsMore(has []bool) bool {
	for at := range p.Fields {
		if !has[at] && p.reads(at) {
			return true
		}
	}
	return false
}

// membersOf reads rows until later ones can add nothing.
func (p *plan) membersOf(ctx context.Context, f *file, r rows) (has []bool, err error) {
	var indexes []int
	for more := true; more; {
		if _, err := p.in.nextWellFormed(r); err == io.EOF {
			break
		} else if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		if has == nil || len(r.names()) > len(indexes) {
			if indexes, err = p.indexes(f, r.names()); err != nil {
				return nil, f.at(r.number()).Fault("", err)
			}
			has = p.supplied(f, indexes)
			more = p.wantsMore(has)
		}
	}
	return has, nil
}
