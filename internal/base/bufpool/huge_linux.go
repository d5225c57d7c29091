package bufpool

import "syscall"

// adviseHuge asks for huge pages. A batch visits its rows in random order, and
// would otherwise miss the TLB on each, and fault on each 4 kB of a new buffer.
func adviseHuge(b []byte) {
	const hugePage = 2 << 20
	if len(b) >= hugePage {
		_ = syscall.Madvise(b, syscall.MADV_HUGEPAGE) // Small pages do as well.
	}
}
