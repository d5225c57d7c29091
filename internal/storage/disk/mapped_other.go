//go:build !unix

package disk

import "github.com/cockroachdb/pebble/v2/vfs"

// WithMapped reports false: only Unix systems map files.
func WithMapped(vfs.File, int64, int64, func(data []byte)) bool { return false }
