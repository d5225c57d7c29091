//go:build !amd64 || purego

package chunk

var expandShort = expandShortPortably
