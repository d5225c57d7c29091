package server

import (
	"os"
	"runtime"
	"runtime/debug"

	"github.com/tarn-db/tarn/internal/rpc/arrowwire"
)

// PaceCollector makes the whole process keep to a server's memory budget, and
// use it: each collection empties the pools of buffers that writes reuse.
func PaceCollector(memoryBytes int) {
	// The rest of the budget is the program itself, mapped files, and what the runtime has not yet given back.
	debug.SetMemoryLimit(int64(memoryBytes) / 10 * 8)
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(300)
	}
}

// pieceBytes is about what a read holds for each row group or stretch of changelog that it has under way.
const pieceBytes = 24 << 20

// scanWorkers leaves room for several scans at once, however many cores there are.
func (s *Server) scanWorkers() int {
	const scansAtOnce = 6
	return min(max(s.config.MemoryBytes/4/scansAtOnce/pieceBytes-1, 1), runtime.GOMAXPROCS(0))
}

// scanBytes is about what a whole scan holds.
func (s *Server) scanBytes() int64 { return int64(s.scanWorkers()+1) * pieceBytes }

// writeCopies is how many times over a write holds its rows: as Arrow, as rows,
// as the rows that they replace, and as a frame of both.
const writeCopies = 6

// messageLimit is how large a client's message may be once it is decompressed.
func (s *Server) messageLimit() arrowwire.Limit {
	return min(arrowwire.Limit(s.config.MemoryBytes/8), arrowwire.MaxExpanded)
}

// loadBytes is about the most that a load holds: its spool, its batches and its count of keys.
func (s *Server) loadBytes() int64 { return int64(min(s.config.MemoryBytes/9, 224<<20)) }
