package iceberg

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
	"github.com/google/uuid"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake"
)

// The table properties that record the schema that Tarn last installed: Tarn's
// id for it, and Iceberg's.
const (
	schemaIDProperty        = "tarn.schema-id"
	icebergSchemaIDProperty = "tarn.iceberg-schema-id"
)

// metadata is the content of a metadata file.
type metadata struct {
	table.Metadata
	// laterFormat is the file's format version if that is above ours, and else 0.
	laterFormat int
	// exactSchemas holds, by id, the stored text of the schemas with defaults.
	// iceberg-go reads every number as a float64. Written back, that would round
	// a long, and turn 1.0 into 1, which Java refuses as a double.
	exactSchemas map[int]json.RawMessage
	// described is the head that this is, once somebody has asked.
	described atomic.Pointer[lake.Head]
}

// decodeMetadata reads a later format version as if it were ours, which is
// enough to say who changed what. Such metadata is never written back.
func decodeMetadata(data []byte) (*metadata, error) {
	var outline struct {
		Format  int               `json:"format-version"`
		Schemas []json.RawMessage `json:"schemas"`
	}
	if err := json.Unmarshal(data, &outline); err != nil {
		return nil, err
	}
	m := &metadata{exactSchemas: map[int]json.RawMessage{}}
	if outline.Format > newestVersion {
		m.laterFormat = outline.Format
		data = setNumber(data, "format-version", newestVersion)
	}
	for _, text := range outline.Schemas {
		var named struct {
			ID int `json:"schema-id"`
		}
		if bytes.Contains(text, []byte(`-default"`)) && json.Unmarshal(text, &named) == nil {
			m.exactSchemas[named.ID] = text
		}
	}
	return m, decoding(func() (err error) {
		m.Metadata, err = table.ParseMetadataBytes(data)
		return err
	})
}

func (m *metadata) encode() ([]byte, error) {
	// json.Marshal would scan the whole text once more, and it grows with every snapshot.
	data, err := m.Metadata.(json.Marshaler).MarshalJSON()
	if err != nil || len(m.exactSchemas) == 0 {
		return data, err
	}
	for _, s := range m.Schemas() {
		if exact, found := m.exactSchemas[s.ID]; found {
			rounded, err := json.Marshal(s)
			if err != nil {
				return nil, err
			}
			data = bytes.Replace(data, rounded, exact, 1)
		}
	}
	return data, nil
}

// setNumber changes a number in metadata's text. No string can match, since its quotes are escaped.
func setNumber(data []byte, name string, value int64) []byte {
	field := regexp.MustCompile(`"` + name + `"\s*:\s*\d+`)
	return field.ReplaceAllLiteral(data, fmt.Appendf(nil, "%q:%d", name, value))
}

// decoding runs one of iceberg-go's decoders, which panic on some damaged input.
func decoding(decode func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return decode()
}

// firstMetadata describes an empty table. Unlike table.NewMetadata, it keeps field ids.
func firstMetadata(layout catalog.Layout, columns *schema.Schema, location string, now time.Time) (*metadata, error) {
	id, err := uuid.Parse(layout.UUID)
	if err != nil {
		return nil, errs.Invalidf("%q is not a table UUID", layout.UUID)
	}
	formatVersion := cmp.Or(layout.Options.FormatVersion, newestVersion)
	builder, err := table.NewMetadataBuilder(formatVersion)
	if err != nil {
		return nil, err
	}
	if err := installSchema(builder, schemaAt(formatVersion, layout, columns), columns.ID); err != nil {
		return nil, err
	}
	spec := newSpec(layout, columns)
	// Spark's sorting rewrite fails unless the table also lists the empty order.
	err = errors.Join(declareOrder(builder, nil), builder.SetUUID(id), builder.SetLoc(location),
		builder.AddPartitionSpec(&spec, true), builder.SetDefaultSpecID(lastAdded),
		declareOrder(builder, keyOrder(layout, columns)), declareCompression(builder, nil, layout.Options.Compression))
	if err != nil {
		return nil, err
	}
	built, err := builder.Build()
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(built)
	if err != nil {
		return nil, err
	}
	// The builder takes no clock.
	return decodeMetadata(setNumber(data, "last-updated-ms", now.UnixMilli()))
}

// lastAdded stands for the schema, spec or sort order that a builder was given last.
const lastAdded = -1

func installSchema(builder *table.MetadataBuilder, s *ice.Schema, tarnID int) error {
	// The builder then numbers it as Java does, and so as a REST catalog will.
	s.ID = 0
	if err := builder.AddSchema(s); err != nil {
		return err
	}
	if err := builder.SetCurrentSchemaID(lastAdded); err != nil {
		return err
	}
	return builder.SetProperties(ice.Properties{
		schemaIDProperty:        strconv.Itoa(tarnID),
		icebergSchemaIDProperty: strconv.Itoa(builder.CurrentSchema().ID),
	})
}

// tarnSchema returns the schema that Tarn last installed, or nil if it is gone.
func (m *metadata) tarnSchema() *ice.Schema {
	id := m.Properties().GetInt(icebergSchemaIDProperty, -1)
	if current := m.CurrentSchema(); current.ID == id {
		return current
	}
	for _, s := range m.Schemas() {
		if s.ID == id {
			return s
		}
	}
	return nil
}
