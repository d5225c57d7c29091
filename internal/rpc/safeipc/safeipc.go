// Package safeipc guards Arrow's IPC reader against damaged input, which would
// otherwise make it panic later or allocate without limit.
package safeipc

import (
	"bufio"
	"fmt"
	"io"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Stream returns r, an IPC stream, with each message's metadata checked as it passes.
func Stream(r io.Reader) io.Reader { return &checkedStream{r: bufio.NewReader(r)} }

// CatchDamage, deferred, turns the panics of Arrow's decoders into an error.
func CatchDamage(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the file is damaged: %v", cause)
	}
}

// Allocator panics, for CatchDamage, rather than make a buffer past its limit.
type Allocator struct {
	memory.GoAllocator
	// Limit is the most bytes in one buffer or, if Total, in all of them.
	Limit int
	Total bool
	spent int
}

// Allocate implements memory.Allocator.
func (a *Allocator) Allocate(size int) []byte { return a.Reallocate(size, nil) }

// Reallocate implements memory.Allocator.
func (a *Allocator) Reallocate(size int, b []byte) []byte {
	if size > a.Limit-a.spent {
		panic(fmt.Sprintf("it asks for a buffer of %d bytes, and the limit is %d MB", size, a.Limit>>20))
	}
	if a.Total {
		a.spent += max(size-len(b), 0)
	}
	return a.GoAllocator.Reallocate(size, b)
}

// CheckColumn refuses a column whose buffers contradict one another.
func CheckColumn(batch arrow.RecordBatch, i int) error {
	if err := array.ValidateFull(batch.Column(i)); err != nil && !hasNullType(batch.Column(i).DataType()) {
		return fmt.Errorf("column %q is damaged: %w", batch.ColumnName(i), err)
	}
	return nil
}

// hasNullType reports whether the library's validation refuses every array of a
// type. Such an array is copied, never shared, so damage cannot travel on.
func hasNullType(t arrow.DataType) bool {
	if nested, ok := t.(arrow.NestedType); ok {
		return slices.ContainsFunc(nested.Fields(), func(f arrow.Field) bool { return hasNullType(f.Type) })
	}
	return t.ID() == arrow.NULL
}
