package catalog

import (
	"cmp"
	"errors"
	"strings"
)

const (
	formatVersion = "iceberg.format-version"
	compression   = "parquet.compression"
)

// LakeOptions returns the options that the lake format records. ParseOptions has checked them.
func (d *Definition) LakeOptions() LakeOptions {
	text := func(name string) string { return cmp.Or(d.Options[name], options[name].fallback) }
	recorded := LakeOptions{Compression: strings.ToLower(text(compression))}
	if d.Format == options[formatVersion].format {
		recorded.FormatVersion, _ = parseFormatVersion(text(formatVersion))
	}
	return recorded
}

func parseFormatVersion(text string) (int, error) {
	if text != "2" && text != "3" {
		return 0, errors.New("2 or 3")
	}
	return int(text[0] - '0'), nil
}
