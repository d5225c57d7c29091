package catalog

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
)

var transforms = []schema.Transform{schema.Identity, schema.Year, schema.Month, schema.Day, schema.Hour, schema.Truncate}

// definePartitions leaves it to the lake format to say which types a transform takes.
func (d *Definition) definePartitions(terms []string) error {
	for _, term := range terms {
		partition, err := parsePartition(strings.TrimSpace(term), d.Schema())
		if err != nil {
			return errs.Invalidf("partition %q: %w", term, err)
		}
		if slices.Contains(d.Partitions, partition) {
			return errs.Invalidf("partition %q is given twice", term)
		}
		d.Partitions = append(d.Partitions, partition)
	}
	return nil
}

// parsePartition reads COLUMN, day(COLUMN), and truncate with its width on
// either side of the column or in brackets, as engines variously spell it.
func parsePartition(term string, columns *schema.Schema) (schema.Partition, error) {
	f, err := columns.Find(unquote(term))
	name, arguments, isCall := strings.Cut(strings.TrimSuffix(term, ")"), "(")
	if err == nil || !isCall || !strings.HasSuffix(term, ")") {
		return schema.Partition{FieldID: f.ID, Transform: schema.Identity}, err
	}
	name, width, _ := strings.Cut(strings.TrimSuffix(strings.TrimSpace(name), "]"), "[")
	p := schema.Partition{Transform: schema.Transform(strings.TrimSuffix(strings.ToLower(name), "s"))}
	if p.Transform == "bucket" {
		return p, errs.Invalidf("buckets are set by the table's number of buckets and its bucket key")
	} else if !slices.Contains(transforms, p.Transform) {
		return p, errs.Invalidf("use a column, year(), month(), day(), hour() or truncate(WIDTH, COLUMN)")
	}
	if p.Transform == schema.Truncate {
		if parts := schema.SplitList(arguments); width == "" && len(parts) == 2 {
			width, arguments = parts[0], parts[1]
			if strings.Trim(width, "-0123456789") != "" {
				width, arguments = arguments, width
			}
		}
		if p.Width, err = strconv.Atoi(width); err != nil || p.Width < 1 || p.Width > math.MaxInt32 {
			return p, errs.Invalidf("truncate needs a positive width, as in truncate(10, COLUMN)")
		}
	}
	f, err = columns.Find(unquote(strings.TrimSpace(arguments)))
	p.FieldID = f.ID
	return p, err
}

func unquote(name string) string {
	if len(name) > 1 && name[0] == '"' && name[len(name)-1] == '"' {
		return strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
	}
	return name
}

// PartitionTerms returns the partitions as Spec.PartitionBy spells them.
func (d *Definition) PartitionTerms() []string {
	terms := make([]string, len(d.Partitions))
	for i, p := range d.Partitions {
		switch name := schema.QuoteName(d.Field(p.FieldID).Name); p.Transform {
		case schema.Identity:
			terms[i] = name
		case schema.Truncate:
			terms[i] = fmt.Sprintf("truncate(%d, %s)", p.Width, name)
		default:
			terms[i] = fmt.Sprintf("%s(%s)", p.Transform, name)
		}
	}
	return terms
}
