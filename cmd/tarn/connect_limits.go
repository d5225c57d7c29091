package main

import (
	"slices"
	"strings"

	"github.com/tarn-db/tarn"
	"github.com/tarn-db/tarn/internal/data/schema"
)

// engineLimit is a kind of table from which some engines would get wrong rows, or none.
type engineLimit struct {
	engines []string
	applies func(tarn.Description, tarn.Column) bool
	// reason takes the table and the column.
	reason string
}

var engineLimits = []engineLimit{
	{[]string{"daft"}, func(d tarn.Description, _ tarn.Column) bool { return d.Options["iceberg.format-version"] != "2" },
		"Daft cannot read the deletes of %[1]s, which has Iceberg format version 3. Copy it to a table made with --set iceberg.format-version=2"},
	{[]string{"spark"}, isTime, "Spark cannot load %s, since its column %q is a time. Keep such values as a long or a string"},
	{[]string{"flink"}, isTime, "Flink would cut the times of %s, in column %q, to milliseconds. Keep such values as a long or a string"},
	{[]string{"spark", "trino", "flink"}, isFixedPartition,
		"Iceberg's Java cannot read the manifests of %s, since its partition column %q is a fixed. Make it a binary in a new table"},
	{[]string{"clickhouse"}, isTruncatedWideDecimal,
		"ClickHouse cannot read %s, whose partitions truncate column %q, a decimal of over 18 digits. Partition a new table in another way"},
	{[]string{"flink", "clickhouse"}, hasUnwrittenDefault, "this engine would read null in %s for the default of column %q. " + backfillAdvice},
	{[]string{"pyiceberg"}, func(d tarn.Description, c tarn.Column) bool { return hasUnwrittenDefault(d, c) && c.Type == "date" },
		"PyIceberg would miss rows of %s when it filters on the default of column %q. " + backfillAdvice},
}

const backfillAdvice = "Have it written into the files: tarn alter %[1]s set defaults.backfill=true, then tarn tier %[1]s"

func isTime(_ tarn.Description, c tarn.Column) bool { return c.Type == "time" }

func isFixedPartition(d tarn.Description, c tarn.Column) bool {
	return strings.HasPrefix(c.Type, "fixed") && slices.Contains(d.PartitionBy, schema.QuoteName(c.Name))
}

func isTruncatedWideDecimal(d tarn.Description, c tarn.Column) bool {
	t, err := schema.ParseType(c.Type)
	return err == nil && t.Precision > 18 && slices.ContainsFunc(d.PartitionBy, func(term string) bool {
		transform, rest, _ := strings.Cut(term, ", ")
		return strings.HasPrefix(transform, "truncate(") && rest == schema.QuoteName(c.Name)+")"
	})
}

func hasUnwrittenDefault(d tarn.Description, c tarn.Column) bool {
	return c.Default != nil && d.Options["defaults.backfill"] == "false"
}

// checkReadable says why an engine cannot be trusted with an Iceberg table.
func checkReadable(engine string, table tarn.Description) error {
	for _, limit := range engineLimits {
		for _, column := range table.Columns {
			if slices.Contains(limit.engines, engine) && limit.applies(table, column) {
				return badCallf(limit.reason, table.Name, column.Name)
			}
		}
	}
	return nil
}
