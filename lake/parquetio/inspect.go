package parquetio

import (
	"fmt"
	"io"
	"strings"
)

// PrintFooter prints the footer for people. w keeps its own errors.
func (f *File) PrintFooter(w io.Writer) {
	checked := "has no checksum"
	if f.checksummed {
		checked = "matches its checksum"
	}
	_, _ = fmt.Fprintf(w, "Parquet file of %d rows, by %q. The footer %s.\n", f.footer.Rows, f.footer.CreatedBy, checked)
	for i, group := range f.footer.RowGroups {
		_, _ = fmt.Fprintf(w, "row group %d: %d rows from position %d\n", i, group.Rows, f.groups[i].FirstRow)
		for _, column := range group.Columns {
			c := &column.Chunk
			_, _ = fmt.Fprintf(w, "  %q: %s, %v, %s, %d bytes (%d raw) at byte %d\n",
				strings.Join(c.Path, "."), c.Physical, c.Encodings, c.Codec, c.CompressedBytes, c.RawBytes, c.Start())
		}
	}
}
