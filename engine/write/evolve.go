package write

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/conform"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// evolution returns a version that has the input's columns: v itself, if that does.
// A change stream declares its types, so it also widens columns.
func (w *Writer) evolution(v *catalog.Version, input *arrow.Schema) (_ *catalog.Version, err error) {
	fields := slices.DeleteFunc(input.Fields(), change.MarkField.Equal)
	if len(fields) < input.NumFields() {
		if v, err = w.widened(v, fields); err != nil {
			return nil, err
		}
	}
	return w.evolved(v, arrow.NewSchema(fields, nil))
}

func (w *Writer) widened(v *catalog.Version, input []arrow.Field) (*catalog.Version, error) {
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
	}
	return v, nil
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
