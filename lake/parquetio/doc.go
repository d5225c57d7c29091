// Package parquetio writes and reads the lake's Parquet files, as Arrow batches.
//
// The writer follows the Parquet appendix of the Iceberg specification, and uses
// only Snappy or zstd, v1 pages, and the PLAIN and dictionary encodings. The reader
// also takes the other codecs, page versions and encodings, since other engines
// rewrite a table's files.
//
// Rows pass through chunk.Values in both directions:
//
//	Arrow batch → shred → chunk.Values → chunk.Encode → file
//	file → chunk.Decoder, which drops skipped rows → chunk.Values → assemble → Arrow batch
//
// Parquet's page checksums cover neither page headers nor the footer, where one
// flipped bit can turn a column into nulls. So Tarn adds checksums, in two
// places that other readers ignore. Each column chunk's metadata has a checksum
// of the whole chunk, and a checksum of the footer lies just before the footer.
//
// An error of class errs.ErrCorrupt names the place in the file. The caller adds
// the file's name.
package parquetio
