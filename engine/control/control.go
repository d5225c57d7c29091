// Package control is the logic of TableService. A server serves it, and an
// embedded database calls it in process, so the two cannot differ.
package control

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/tarn-db/tarn/engine"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/merge"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/internal/data/text"
	tarnv1 "github.com/tarn-db/tarn/proto/tarn/v1"
)

// Service implements tarnv1.TableServiceServer. Its errors have classes, not statuses.
type Service struct {
	tarnv1.UnimplementedTableServiceServer
	Warehouse *engine.Warehouse
}

func newColumn(c *tarnv1.Column) (catalog.NewColumn, error) {
	typ, err := schema.ParseType(c.GetType())
	if err != nil {
		return catalog.NewColumn{}, errs.Invalidf("column %q: %w", c.GetName(), err)
	}
	field := schema.Field{Name: c.GetName(), Type: typ, Required: c.GetRequired()}
	return catalog.NewColumn{Field: field, DefaultText: c.DefaultValue, Function: c.GetAggregate()}, nil
}

// CreateTable implements the RPC, as do the methods below.
func (s *Service) CreateTable(ctx context.Context, r *tarnv1.CreateTableRequest) (*tarnv1.CreateTableResponse, error) {
	given := r.GetSpec()
	spec := catalog.Spec{
		Key: given.GetKey(), Buckets: int(given.GetBuckets()), BucketKey: given.GetBucketKey(), PartitionBy: given.GetPartitionBy(),
		Merge: given.GetMerge(), Aggregates: map[string]string{}, Format: given.GetFormat(), Options: given.GetOptions(),
	}
	for _, c := range given.GetColumns() {
		column, err := newColumn(c)
		if err != nil {
			return nil, err
		} else if column.DefaultText != nil {
			return nil, errs.Invalidf("column %q has a default, which only an added column can have", column.Name)
		}
		if spec.Columns = append(spec.Columns, column.Field); column.Function != "" {
			spec.Aggregates[column.Name] = column.Function
		}
	}
	_, err := s.Warehouse.Create(ctx, r.GetTable(), spec)
	return &tarnv1.CreateTableResponse{}, err
}

func (s *Service) ListTables(ctx context.Context, _ *tarnv1.ListTablesRequest) (*tarnv1.ListTablesResponse, error) {
	names, err := s.Warehouse.List(ctx)
	response := &tarnv1.ListTablesResponse{}
	for _, name := range names {
		response.Tables = append(response.Tables, name.String())
	}
	return response, err
}

func (s *Service) DescribeTable(ctx context.Context, r *tarnv1.DescribeTableRequest) (*tarnv1.DescribeTableResponse, error) {
	d, err := s.Warehouse.Describe(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	stored, err := json.Marshal(d)
	return &tarnv1.DescribeTableResponse{Table: d.Name().String(), Spec: SpecOf(d), Definition: stored, LakeRoot: s.Warehouse.LakeRoot()}, err
}

// SpecOf describes a table.
func SpecOf(d *catalog.Definition) *tarnv1.TableSpec {
	spec := &tarnv1.TableSpec{
		Key: schema.Names(d.KeyFields()), Buckets: int32(d.Buckets), BucketKey: d.Field(d.BucketKey).Name,
		PartitionBy: d.PartitionTerms(), Merge: d.MergeText(), Format: d.Format, Options: d.AllOptions(),
	}
	for _, f := range d.Schema().Fields {
		column := &tarnv1.Column{Name: f.Name, Type: f.Type.String(), Required: f.Required}
		if f.Default != nil {
			column.DefaultValue = new(string(text.Append(nil, f.Type, f.DefaultValue())))
		}
		if d.Merge.Kind == merge.Aggregate && !slices.Contains(d.Key, f.ID) {
			column.Aggregate = string(d.Merge.Function(f.ID))
		}
		spec.Columns = append(spec.Columns, column)
	}
	return spec
}

func alteration(r *tarnv1.AlterTableRequest) (catalog.Alteration, error) {
	switch change := r.GetChange().(type) {
	case *tarnv1.AlterTableRequest_AddColumn:
		column, err := newColumn(change.AddColumn)
		return catalog.AddColumns(column), err
	case *tarnv1.AlterTableRequest_DropColumn:
		return catalog.DropColumn(change.DropColumn), nil
	case *tarnv1.AlterTableRequest_RenameColumn:
		return catalog.RenameColumn(change.RenameColumn.GetColumn(), change.RenameColumn.GetNewName()), nil
	case *tarnv1.AlterTableRequest_WidenColumn:
		wider, err := schema.ParseType(change.WidenColumn.GetNewType())
		return catalog.WidenColumn(change.WidenColumn.GetColumn(), wider), err
	case *tarnv1.AlterTableRequest_SetOptions:
		return catalog.SetOptions(change.SetOptions.GetOptions()), nil
	}
	return nil, errs.Invalidf("the request has no change")
}

func (s *Service) AlterTable(ctx context.Context, r *tarnv1.AlterTableRequest) (*tarnv1.AlterTableResponse, error) {
	change, err := alteration(r)
	if err != nil {
		return nil, err
	}
	table, err := s.Warehouse.Table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	return &tarnv1.AlterTableResponse{}, table.Alter(ctx, change)
}

func (s *Service) TruncateTable(ctx context.Context, r *tarnv1.TruncateTableRequest) (*tarnv1.TruncateTableResponse, error) {
	table, err := s.Warehouse.Table(ctx, r.GetTable())
	if err != nil {
		return nil, err
	}
	deleted, err := table.Truncate(ctx)
	return &tarnv1.TruncateTableResponse{Deleted: deleted}, err
}

func (s *Service) DropTable(ctx context.Context, r *tarnv1.DropTableRequest) (*tarnv1.DropTableResponse, error) {
	return &tarnv1.DropTableResponse{}, s.Warehouse.Drop(ctx, r.GetTable())
}
