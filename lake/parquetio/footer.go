package parquetio

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strconv"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/schema"
	"github.com/tarn-db/tarn/lake/parquetio/wire"
)

// A file of Tarn's ends with:
//
//	CRC-32 of the footer | footerSumMagic | footer | size of the footer | magic
const (
	magic          = "PAR1"
	footerSumMagic = "TARNCRC1"
	footerSumBytes = 4 + len(footerSumMagic)
	trailerBytes   = 4 + len(magic)
	// chunkSumKey names the chunk property that has the chunk's CRC-32 in hexadecimal.
	chunkSumKey = "tarn.crc32"
	// uuidBoundsKey names the chunk property that has the least and the greatest UUID, together in hexadecimal.
	uuidBoundsKey = "tarn.uuid-bounds"

	maxFooterBytes = 256 << 20
)

func chunkSum(data []byte) wire.Property {
	return wire.Property{Key: chunkSumKey, Value: strconv.FormatUint(uint64(crc32.ChecksumIEEE(data)), 16)}
}

// uuidBounds keeps bounds where only Tarn looks for them, since other engines misread them as statistics.
func uuidBounds(stats schema.Stats) wire.Property {
	return wire.Property{Key: uuidBoundsKey, Value: hex.EncodeToString([]byte(stats.Min.(string) + stats.Max.(string)))}
}

// storedBounds returns a chunk's bounds as statistics hold them.
func storedBounds(c *wire.Chunk) (lowest, highest []byte) {
	for _, p := range c.Properties {
		if p.Key == uuidBoundsKey {
			both, _ := hex.DecodeString(p.Value) // A bound of the wrong length is not used.
			return both[:len(both)/2], both[len(both)/2:]
		}
	}
	return c.Statistics.Min, c.Statistics.Max
}

// encodeTail returns what follows a file's last row group.
func encodeTail(footer *wire.Footer) ([]byte, error) {
	encoded, err := wire.Marshal(footer)
	if err != nil {
		return nil, err
	}
	if len(encoded) > maxFooterBytes {
		return nil, errs.Invalidf("the file has too many row groups: %d", len(footer.RowGroups))
	}
	le := binary.LittleEndian
	tail := append(le.AppendUint32(nil, crc32.ChecksumIEEE(encoded)), footerSumMagic...)
	tail = append(tail, encoded...)
	return append(le.AppendUint32(tail, uint32(len(encoded))), magic...), nil
}

// readFooter also reports whether the file has Tarn's checksums.
func readFooter(r io.ReaderAt, size int64) (footer wire.Footer, checksummed bool, err error) {
	if size < int64(footerSumBytes+trailerBytes) {
		return footer, false, errs.Corruptf("%d bytes are too few for a Parquet file", size)
	}
	trailer := make([]byte, trailerBytes)
	if err := readAt(r, trailer, size-int64(trailerBytes)); err != nil {
		return footer, false, err
	}
	footerBytes := int64(binary.LittleEndian.Uint32(trailer))
	// In a file with no rows the footer may start sooner than its checksum would end.
	start := size - int64(trailerBytes) - footerBytes
	before := min(start, int64(footerSumBytes))
	if string(trailer[4:]) != magic || start < int64(len(magic)) || footerBytes > maxFooterBytes {
		return footer, false, errs.Corruptf("the file does not end with a Parquet footer")
	}
	tail := make([]byte, before+footerBytes)
	if err := readAt(r, tail, start-before); err != nil {
		return footer, false, err
	}
	sum, encoded := tail[:before], tail[before:]
	checksummed = bytes.HasSuffix(sum, []byte(footerSumMagic))
	if checksummed && binary.LittleEndian.Uint32(sum) != crc32.ChecksumIEEE(encoded) {
		return footer, false, errs.Corruptf("the Parquet footer's checksum does not match")
	}
	if _, err := wire.Unmarshal(encoded, &footer); err != nil {
		return footer, false, errs.Corruptf("the Parquet footer is malformed: %v", err)
	}
	return footer, checksummed, nil
}

// readAt fills p. A file that ends early is damaged; other failures keep their class.
func readAt(r io.ReaderAt, p []byte, offset int64) error {
	n, err := r.ReadAt(p, offset)
	switch {
	case n == len(p):
		return nil
	case err == nil || errors.Is(err, io.EOF):
		return errs.Corruptf("the file is shorter than %d bytes", offset+int64(len(p)))
	default:
		return err
	}
}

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
