package engine

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/change"
	"github.com/tarn-db/tarn/internal/data/conform"
)

// evolution returns the versions that lead from v to one that has the input's
// columns. A change stream declares its types, so it also widens columns.
func (t *Table) evolution(v *catalog.Version, input *arrow.Schema) (versions []*catalog.Version, err error) {
	fields := slices.DeleteFunc(input.Fields(), change.MarkField.Equal)
	if len(fields) < input.NumFields() {
		if versions, err = t.widenings(v, fields); err != nil {
			return nil, err
		} else if len(versions) > 0 {
			v = versions[len(versions)-1]
		}
	}
	next, err := t.evolved(v, arrow.NewSchema(fields, nil))
	if next != v {
		versions = append(versions, next)
	}
	return versions, err
}

func (t *Table) widenings(v *catalog.Version, input []arrow.Field) (versions []*catalog.Version, err error) {
	columns := v.Schema().Fields
	matcher := conform.NewMatcher(columns)
	for _, f := range input {
		at := matcher.Index(f.Name)
		given, err := conform.Fields(arrow.NewSchema([]arrow.Field{f}, nil))
		if at < 0 || err != nil || !conform.Widens(columns[at].Type, given[0].Type) {
			continue
		}
		if v, err = t.following(v, catalog.WidenColumn(columns[at].Name, given[0].Type)); err != nil {
			return nil, err
		}
		versions = append(versions, v)
	}
	return versions, nil
}

func (t *Table) installAll(ctx context.Context, versions []*catalog.Version) error {
	if len(versions) == 0 {
		return nil
	}
	t.steady.Lock()
	defer t.steady.Unlock()
	for _, v := range versions {
		if err := t.install(ctx, v); err != nil {
			return err
		}
	}
	return nil
}
