package read

import (
	"fmt"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/util"

	"github.com/tarn-db/tarn/dv"
	"github.com/tarn-db/tarn/engine/table"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/expr"
	"github.com/tarn-db/tarn/unionread"
)

type emitRows = func(arrow.RecordBatch, []ids.RowID) error

// TailCache keeps pieces of changelog tails as Arrow. The changelog has whole
// rows, so else a read of a few columns would decode them all, each time.
type TailCache struct {
	mu         sync.Mutex
	size, used int64
	// pieces has the oldest first.
	pieces []*tailPiece
}

// mostTailPieces bounds the search for one.
const mostTailPieces = 256

type tailKey struct {
	table          *table.Table
	bucket, schema int
	// version is in the key because a recovery that uses offsets again changes it.
	version int
	from    ids.Offset
	fields  string
}

// tailPiece has no batches until it is asked for again: most are read once.
type tailPiece struct {
	tailKey
	to ids.Offset
	// masked is what had been retracted when the rows were read, and is not among them.
	masked  dv.LogDV
	batches []arrow.RecordBatch
	rowIDs  [][]ids.RowID
	bytes   int64
}

// NewTailCache returns a cache for all of a process's tables.
func NewTailCache(bytes int64) *TailCache { return &TailCache{size: bytes} }

func (p *tailPiece) release() {
	for _, batch := range p.batches {
		batch.Release()
	}
}

// read emits the rows that decode would.
func (c *TailCache) read(t *table.Table, schemaID int, tail unionread.Tail, emit emitRows, decode func(emitRows) error) error {
	piece := &tailPiece{tailKey: tailKey{table: t, bucket: tail.Bucket, schema: schemaID, version: t.Definition().Version, from: tail.From}, to: tail.To, masked: tail.Masked}
	for _, f := range tail.Fields {
		piece.fields += fmt.Sprint(f.ID, ",")
	}
	known := c.find(piece)
	if known == nil {
		c.keep(piece)
		return decode(emit)
	}
	defer known.release()
	if known.batches != nil && tail.Masked.Covers(known.masked) {
		return known.replay(tail.Masked, emit)
	}
	room := c.roomFor(piece)
	err := decode(func(batch arrow.RecordBatch, rowIDs []ids.RowID) error {
		piece.bytes += util.TotalRecordSize(batch) + 8*int64(len(rowIDs))
		if piece.bytes <= room {
			batch.Retain()
			piece.batches, piece.rowIDs = append(piece.batches, batch), append(piece.rowIDs, slices.Clone(rowIDs))
		}
		return emit(batch, rowIDs)
	})
	if err != nil || piece.bytes > room {
		piece.release()
	} else {
		c.keep(piece)
	}
	return err
}

func (p *tailPiece) replay(masked dv.LogDV, emit emitRows) error {
	unchanged := masked.Count() == p.masked.Count()
	for i, batch := range p.batches {
		rowIDs := p.rowIDs[i]
		if unchanged {
			batch.Retain()
		} else {
			var live []int32
			rowIDs = make([]ids.RowID, 0, len(rowIDs))
			for at, id := range p.rowIDs[i] {
				if !masked.Contains(id) {
					live, rowIDs = append(live, int32(at)), append(rowIDs, id)
				}
			}
			if len(live) == 0 {
				continue
			} else if len(live) < int(batch.NumRows()) {
				batch = expr.Take(batch, live)
			} else {
				batch.Retain()
			}
		}
		if err := emit(batch, rowIDs); err != nil {
			return err
		}
	}
	return nil
}

// find returns the piece with the same bounds, or nil. The caller releases it.
func (c *TailCache) find(like *tailPiece) *tailPiece {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.pieces {
		if p.tailKey == like.tailKey && p.to == like.to {
			for _, batch := range p.batches {
				batch.Retain()
			}
			return p
		}
	}
	return nil
}

// roomFor does not let a piece displace others of its own read. A tail too long
// for the cache would else push out each piece just before it is wanted again.
func (c *TailCache) roomFor(piece *tailPiece) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	room := c.size
	for _, p := range c.pieces {
		if p.table == piece.table && p.fields == piece.fields && p.schema == piece.schema && p.tailKey != piece.tailKey {
			room -= p.bytes
		}
	}
	return min(room, c.size/4)
}

func (c *TailCache) keep(piece *tailPiece) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used += piece.bytes
	count := len(c.pieces)
	c.dropIf(func(p *tailPiece) bool {
		count--
		return p.tailKey == piece.tailKey || c.used > c.size || count >= mostTailPieces
	})
	c.pieces = append(c.pieces, piece)
}

// Forget drops a table's pieces, once no new read will ask for them.
func (c *TailCache) Forget(t *table.Table) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropIf(func(p *tailPiece) bool { return p.table == t })
}

func (c *TailCache) dropIf(unwanted func(*tailPiece) bool) {
	c.pieces = slices.DeleteFunc(c.pieces, func(p *tailPiece) bool {
		if !unwanted(p) {
			return false
		}
		c.used -= p.bytes
		p.release()
		return true
	})
}
