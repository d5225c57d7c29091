package write

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// evolution returns the versions that lead from v to one that has the input's
// columns. A change stream declares its types, so it also widens columns.
func (w *Writer) evolution(v *catalog.Version, input *arrow.Schema) (versions []*catalog.Version, err error) {
	fields := slices.DeleteFunc(input.Fields(), change.MarkField.Equal)
	if len(fields) < input.NumFields() {
		if versions, err = w.widenings(v, fields); err != nil {
			return nil, err
		} else if len(versions) > 0 {
			v = versions[len(versions)-1]
		}
	}
	next, err := w.evolved(v, arrow.NewSchema(fields, nil))
	if next != v {
		versions = append(versions, next)
	}
	return versions, err
}

func (w *Writer) widenings(v *catalog.Version, input []arrow.Field) (versions []*catalog.Version, err error) {
	columns := v.Schema().Fields
	matcher := conform.NewMatcher(columns)
	for _, f := range input {
		at := matcher.Index(f.Name)
		given, err := conform.Fields(arrow.NewSchema([]arrow.Field{f}, nil))
		if at < 0 || err != nil || !conform.Widens(columns[at].Type, given[0].Type) {
			continue
		}
		if v, err = w.table.Following(v, catalog.WidenColumn(columns[at].Name, given[0].Type)); err != nil {
			return nil, err
		}
		versions = append(versions, v)
	}
	return versions, nil
}

// evolved returns the version that also has the input's new columns: v itself, if there are none.
func (w *Writer) evolved(v *catalog.Version, input *arrow.Schema) (*catalog.Version, error) {
	unknown := slices.DeleteFunc(input.Fields(), func(f arrow.Field) bool {
		_, err := conform.Match([]string{f.Name}, v.Schema().Fields)
		return err == nil || schema.MarksAbsent(f)
	})
	if len(unknown) == 0 {
		return v, nil
	}
	fields, err := conform.Fields(arrow.NewSchema(unknown, nil))
	if err != nil {
		return nil, err
	}
	columns := make([]catalog.NewColumn, len(fields))
	for i, f := range fields {
		f.Required = false
		columns[i].Field = f
		if value, given := unknown[i].Metadata.GetValue(change.DefaultKey); given {
			columns[i].DefaultText = &value
		}
	}
	return w.table.Following(v, catalog.AddColumns(columns...))
}

func (l *load) installAll(ctx context.Context, versions []*catalog.Version) error {
	if len(versions) == 0 {
		return nil
	}
	l.table.SchemaLock.Lock()
	defer l.table.SchemaLock.Unlock()
	for _, v := range versions {
		if err := l.term.Install(ctx, v); err != nil {
			return err
		}
	}
	return nil
}
