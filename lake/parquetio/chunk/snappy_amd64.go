//go:build !purego

package chunk

// expandShort is expandShortPortably, in half the instructions, and also for elements of up to 64 bytes.
//
//go:noescape
func expandShort(dst, src []byte, in, out int) (int, int)
