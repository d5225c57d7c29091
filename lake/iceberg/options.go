package iceberg

import (
	"errors"
	"slices"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// This file tells other engines how Tarn writes the table, so that they write it alike.

// The format versions that Tarn writes. Only the later has deletion vectors, row lineage and defaults.
const (
	oldestVersion  = 2
	vectorsVersion = 3
	newestVersion  = 3
)

// compressionProperty records the codec of Tarn's option. Until that changes, a user may declare another.
const compressionProperty = "tarn.compression"

// schemaAt returns the columns as a table of this format version holds them.
func schemaAt(formatVersion int, layout catalog.Layout, columns *schema.Schema) *ice.Schema {
	if formatVersion < vectorsVersion {
		columns = &schema.Schema{ID: columns.ID, Fields: withoutDefaults(columns.Fields)}
	}
	return toIcebergSchema(layout, columns)
}

func withoutDefaults(fields []schema.Field) []schema.Field {
	fields = slices.Clone(fields)
	for i := range fields {
		fields[i].Default, fields[i].Type.Fields = nil, withoutDefaults(fields[i].Type.Fields)
	}
	return fields
}

// declareCompression keeps Java from falling back on gzip when it rewrites files.
func declareCompression(builder *table.MetadataBuilder, before ice.Properties, codec string) error {
	_, declared := before[table.ParquetCompressionKey]
	switch last := before[compressionProperty]; {
	case codec == "" || declared && last == codec:
		return nil
	case declared && last == "":
		return builder.SetProperties(ice.Properties{compressionProperty: codec})
	}
	return builder.SetProperties(ice.Properties{table.ParquetCompressionKey: codec, compressionProperty: codec})
}

// keyOrder returns the order of the rows in each file that Tarn writes. It ends before
// a uuid, since engines disagree on the order of those, so it may have no field.
func keyOrder(layout catalog.Layout, columns *schema.Schema) (fields []table.SortField) {
	for _, id := range layout.Key {
		if columns.Fields[columns.Index(id)].Type.Kind == schema.UUID {
			break
		}
		fields = append(fields, table.SortField{SourceIDs: []int{id}, Transform: ice.IdentityTransform{}, Direction: table.SortASC, NullOrder: table.NullsFirst})
	}
	return fields
}

// declareOrder makes fields the table's sort order.
func declareOrder(builder *table.MetadataBuilder, fields []table.SortField) (err error) {
	order := table.UnsortedSortOrder
	if len(fields) > 0 {
		if order, err = table.NewSortOrder(table.InitialSortOrderID, fields); err != nil {
			return err
		}
	}
	return errors.Join(builder.AddSortOrder(&order), builder.SetDefaultSortOrderID(lastAdded))
}

// neverSorted reports whether nobody has ever given the table a sort order.
func (m *metadata) neverSorted() bool {
	return !slices.ContainsFunc(m.SortOrders(), func(order table.SortOrder) bool { return !order.IsUnsorted() })
}

// orderID returns the id that the table has for a sort order, or nil.
func (m *metadata) orderID(fields []table.SortField) *int {
	for _, order := range m.SortOrders() {
		if same, err := table.NewSortOrder(order.OrderID(), fields); err == nil && len(fields) > 0 && order.Equals(same) {
			return new(order.OrderID())
		}
	}
	return nil
}
