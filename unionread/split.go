package unionread

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/internal/api"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/lake"
)

var splitFormat = checksummed.Format{Kind: "split", Version: 1}

// Split is a part of a plan, with its masks, that any process can read while the plan's lease lasts.
type Split struct {
	TableUUID string         `json:"table_uuid"`
	SchemaID  int            `json:"schema_id"`
	Snapshot  ids.SnapshotID `json:"snapshot"`
	Past      bool           `json:"past,omitempty"`
	Columns   []string       `json:"columns"`
	Where     string         `json:"where"`
	RowID     bool           `json:"rowid"`
	Files     []splitFile    `json:"files"`
	Tails     []splitTail    `json:"tails"`
}

type splitFile struct {
	Path   string `json:"path"`
	LakeDV []byte `json:"lake_dv,omitempty"`
}

type splitTail struct {
	Bucket int        `json:"bucket"`
	From   ids.Offset `json:"from"`
	To     ids.Offset `json:"to"`
	LogDV  []byte     `json:"log_dv"`
}

// Release ends the lease of a plan that is not read here.
func (p *Plan) Release() { p.release() }

// Splits partitions the plan's files and tails into at most n parts, and at least one, of about equal rows.
func (p *Plan) Splits(n int) (encoded [][]byte, err error) {
	splits := slices.Repeat([]Split{{
		TableUUID: p.table.Layout.UUID, SchemaID: p.table.Columns.ID, Snapshot: p.snapshot, Past: p.past,
		Columns: p.query.Columns, Where: p.query.Where, RowID: p.query.RowID,
	}}, max(min(n, len(p.files)+len(p.tails)), 1))
	rows := make([]int64, len(splits))
	lightest := func(more int64) *Split {
		i := slices.Index(rows, slices.Min(rows))
		rows[i] += more
		return &splits[i]
	}
	for _, tail := range p.tails {
		masked, err := tail.Masked.Bytes()
		if err != nil {
			return nil, err
		}
		s := lightest(tail.liveRows)
		s.Tails = append(s.Tails, splitTail{tail.Bucket, tail.From, tail.To, masked})
	}
	for _, file := range p.files {
		described := splitFile{Path: file.Path}
		if file.lakeDV != nil {
			if described.LakeDV, err = file.lakeDV.ToBytes(); err != nil {
				return nil, err
			}
		}
		s := lightest(file.Rows)
		s.Files = append(s.Files, described)
	}
	encoded = make([][]byte, len(splits))
	for i, s := range splits {
		if encoded[i], err = splitFormat.EncodeJSON(s); err != nil {
			return nil, err
		}
	}
	return encoded, nil
}

// ParseSplit reads one of the results of Splits, for the table with this UUID.
func ParseSplit(encoded []byte, tableUUID string) (s Split, err error) {
	payload, err := splitFormat.Decode("the split", encoded)
	if err == nil {
		err = json.Unmarshal(payload, &s)
	}
	if err != nil {
		return Split{}, errs.Invalidf("%s", err.Error())
	} else if s.TableUUID != tableUUID {
		return Split{}, errs.Invalidf("the split belongs to another table")
	}
	return s, nil
}

// Plan returns the plan of the split alone. table must have the split's schema.
// Paths are only looked up in the snapshot, so a split cannot name other files.
func (s Split) Plan(ctx context.Context, table Table) (*Plan, error) {
	p, err := parseQuery(table, api.Query{Columns: s.Columns, Where: s.Where, RowID: s.RowID})
	if err != nil {
		return nil, err
	}
	p.snapshot, p.past = s.Snapshot, s.Past
	for _, tail := range s.Tails {
		masked, err := dv.ParseLogDV(tail.LogDV)
		if err != nil || tail.To < tail.From || tail.To-tail.From > longestTail {
			return nil, errs.Invalidf("the split's tail of bucket %d is damaged", tail.Bucket)
		}
		p.tails = append(p.tails, plannedTail{Tail: Tail{Bucket: tail.Bucket, From: tail.From, To: tail.To, Masked: masked}})
	}
	if len(s.Files) == 0 {
		return p, nil
	}
	files, err := p.listFiles(ctx)
	if err != nil {
		return nil, err
	}
	byPath := make(map[string]lake.DataFile, len(files))
	for _, file := range files {
		byPath[file.Path] = file
	}
	for _, described := range s.Files {
		file, found := byPath[described.Path]
		planned := plannedFile{DataFile: file}
		if described.LakeDV != nil {
			planned.lakeDV = roaring.New()
			found = found && planned.lakeDV.UnmarshalBinary(described.LakeDV) == nil && planned.lakeDV.Validate() == nil
		}
		if !found {
			return nil, errs.Invalidf("the split's file %s is not in snapshot %d, or its mask is damaged", described.Path, s.Snapshot)
		}
		p.files = append(p.files, planned)
	}
	return p, nil
}

// longestTail bounds the tasks that a split can ask for.
const longestTail = 1 << 36
