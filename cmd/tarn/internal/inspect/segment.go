package inspect

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tarn-db/tarn/engine/datadir"
	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/data/text"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/tablet/changelog"
)

// segment prints a file of a changelog, of a row store or of a commit log.
func (in *inspection) segment() error {
	rows := sync.OnceValue(in.findTable)
	header := func(base ids.Offset) {
		in.printf("log segment from offset %d, %d bytes\n", base, in.size)
	}
	return changelog.Inspect(in.file, in.path, header, func(at int64, b *changelog.Batch) error {
		if b == nil {
			in.printf("byte %d: sync mark\n", at)
		} else if !in.commitRecords(at, b) {
			in.batch(at, b, rows())
		}
		return cmp.Or(in.ctx.Err(), in.out.Flush())
	})
}

func (in *inspection) batch(at int64, b *changelog.Batch, rows rowPrinter) {
	in.printf("byte %d: batch of %s", at, b.Time.UTC().Format(time.RFC3339Nano))
	if b.Writer != "" {
		in.printf(", writer %q, sequence %d", b.Writer, b.Sequence)
	}
	if b.Emptied {
		in.printf(", ends a truncate")
	}
	if b.Share != nil {
		in.share(b.Share)
	}
	in.printf("\n")
	made, retracted := 0, 0
	for i, op := range b.Ops {
		if offset := b.Base + ids.Offset(i); op.Retracts() {
			in.printf("  %d %s of rowid %d %s\n", offset, op, b.Retracted[retracted], rows.text(b.Images[retracted]))
			retracted++
		} else {
			in.printf("  %d %s %s\n", offset, op, rows.text(b.Rows[made]))
			made++
		}
	}
	for _, r := range b.Tombstones {
		in.printf("  tombstone %s\n", rows.text(r))
	}
	for _, r := range b.Revived {
		in.printf("  revived %s\n", rows.text(r))
	}
}

func (in *inspection) share(s *changelog.Share) {
	if s.ID != "" {
		in.printf(", transaction %q", s.ID)
	}
	in.printf(", branch %d from offset %d, commit log %d", s.Branch, s.Start(), s.Log)
	if !s.Timed {
		in.printf(", staged before its commit")
	}
}

// commitRecords prints a batch of a commit log, and reports whether it was one.
func (in *inspection) commitRecords(at int64, b *changelog.Batch) bool {
	if len(b.Rows) == 0 || len(b.Rows) != len(b.Ops) || slices.ContainsFunc(b.Rows, func(r []byte) bool { return !bytes.HasPrefix(r, []byte(`{"`)) || !json.Valid(r) }) {
		return false
	}
	in.printf("byte %d: records of a commit log, of %s\n", at, b.Time.UTC().Format(time.RFC3339Nano))
	for i, record := range b.Rows {
		var indented bytes.Buffer
		_ = json.Indent(&indented, record, "  ", "  ") // It is valid.
		in.printf("  %d %s\n", b.Base+ids.Offset(i), &indented)
	}
	return true
}

// rowPrinter spells stored rows as JSON, in the table's newest columns. Without a codec it gives their bytes.
type rowPrinter struct {
	codec   *row.Codec
	decoder *row.Decoder
}

// findTable looks for the definition that the file's rows need, by where the file lies.
func (in *inspection) findTable() rowPrinter {
	location := in.path
	if absolute, err := filepath.Abs(location); err == nil && !store.IsURL(location) {
		location = filepath.ToSlash(absolute)
	}
	for parts := strings.Split(location, "/"); len(parts) > 3; parts = parts[:len(parts)-1] {
		if d := in.definitionAt(parts); d != nil {
			codec := row.NewCodec(d.Schemas, d.Key)
			return rowPrinter{codec, codec.NewDecoder(d.Schema().Fields)}
		}
	}
	in.printf("The table's definition is not beside this file, so rows are in hexadecimal.\n")
	return rowPrinter{}
}

// definitionAt returns nil unless a path's parts are DIR/changelog/NS/T.UUID, DIR/state/NS/T.UUID or LAKE/_tarn/NS/T.
func (in *inspection) definitionAt(parts []string) *catalog.Definition {
	last := len(parts) - 1
	table, uuid, local := strings.Cut(parts[last], ".")
	name, err := catalog.ParseName(parts[last-1] + "." + table)
	location := strings.Join(parts[:last-2], "/") + "/"
	if err != nil || !local && parts[last-2] != "_tarn" {
		return nil
	} else if local && !store.IsURL(location) {
		if location, err = datadir.FindLake(in.ctx, filepath.Clean(location), ""); err != nil {
			return nil
		}
	}
	lake, err := store.OpenURL(in.ctx, location, env.System())
	if err != nil {
		return nil
	}
	d, _ := catalog.Catalog{Store: lake}.Newest(in.ctx, name)
	if d == nil || len(d.Schemas) == 0 || local && d.UUID != uuid {
		return nil
	}
	return d
}

func (p rowPrinter) text(stored []byte) (spelled string) {
	// The decoder trusts its rows, and this file may have come from another table.
	defer func() {
		if recover() != nil {
			spelled = hex.EncodeToString(stored)
		}
	}()
	if p.codec == nil || !p.codec.KnowsAll([][]byte{stored}) {
		return hex.EncodeToString(stored)
	}
	batch := p.decoder.Decode([][]byte{p.codec.Upgrade(stored)})
	defer batch.Release()
	object := []byte{'{'}
	for i, f := range p.codec.Schema.Fields {
		object = append(text.AppendJSON(append(text.AppendJSONString(object, f.Name), ':'), f.Type, batch.Column(i), 0), ',')
	}
	object[len(object)-1] = '}'
	return string(object)
}
