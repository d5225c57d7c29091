package catalog

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/data/merge"
)

// Options is a table's options, parsed, with defaults filled in.
type Options struct {
	TierInterval                                                     time.Duration
	TierMinRows, TierMaxIntervals, TierMaxRows, TierMaxBytes         int64
	RowGroupRows                                                     int64
	CompactionTargetBytes, CompactionMinFiles, CompactionParallelism int64
	CompactionDeletedShare                                           float64
	CheckpointInterval                                               time.Duration
	CompactionEnabled, Zstd, BackfillDefaults                        bool
	SnapshotRetention                                                time.Duration
	ChangelogRetention                                               time.Duration
	MaxUntieredBytes                                                 int64
	GCGrace, GCForeignGrace                                          time.Duration
	Deletes                                                          DeleteBehavior
	TombstoneRetention                                               time.Duration
	FormatVersion                                                    int
	ListDelimiter                                                    string
}

// DeleteBehavior is what a table does with a delete.
type DeleteBehavior string

// The values of delete.behavior.
const (
	AllowDeletes  DeleteBehavior = "allow"
	IgnoreDeletes DeleteBehavior = "ignore"
	RefuseDeletes DeleteBehavior = "error"
)

const (
	formatVersion  = "iceberg.format-version"
	compression    = "parquet.compression"
	deleteBehavior = "delete.behavior"
)

type option struct {
	fallback string
	parse    func(*Options, string) error
	// engine is empty unless the option means something to one merge engine only.
	engine merge.Kind
	// format is empty unless it means something to one lake format only.
	format string
}

func define[T any](fallback string, parse func(string) (T, error), field func(*Options) *T) option {
	return option{fallback: fallback, parse: func(o *Options, text string) (err error) {
		*field(o), err = parse(text)
		return err
	}}
}

func (o option) only(engine merge.Kind) option {
	o.engine = engine
	return o
}

func (o option) onlyIn(format string) option {
	o.format = format
	return o
}

var options = map[string]option{
	"tier.interval":               define("60s", ParseDuration, func(o *Options) *time.Duration { return &o.TierInterval }),
	"tier.min-rows":               define("1000", ParseQuantity, func(o *Options) *int64 { return &o.TierMinRows }),
	"tier.max-intervals":          define("3", ParseQuantity, func(o *Options) *int64 { return &o.TierMaxIntervals }),
	"tier.max-rows":               define("2M", ParseQuantity, func(o *Options) *int64 { return &o.TierMaxRows }),
	"tier.max-bytes":              define("256MB", ParseQuantity, func(o *Options) *int64 { return &o.TierMaxBytes }),
	"parquet.row-group-rows":      define("128K", ParseQuantity, func(o *Options) *int64 { return &o.RowGroupRows }),
	formatVersion:                 define("3", parseFormatVersion, func(o *Options) *int { return &o.FormatVersion }).onlyIn("iceberg"),
	compression:                   define("snappy", parseIsZstd, func(o *Options) *bool { return &o.Zstd }),
	"compaction.enabled":          define("true", parseBool, func(o *Options) *bool { return &o.CompactionEnabled }),
	"compaction.target-file-size": define("128MB", ParseQuantity, func(o *Options) *int64 { return &o.CompactionTargetBytes }),
	"compaction.deleted-share":    define("0.4", parseShare, func(o *Options) *float64 { return &o.CompactionDeletedShare }),
	"compaction.min-files":        define("8", ParseQuantity, func(o *Options) *int64 { return &o.CompactionMinFiles }),
	"compaction.parallelism":      define("1", ParseQuantity, func(o *Options) *int64 { return &o.CompactionParallelism }),
	"defaults.backfill":           define("true", parseBool, func(o *Options) *bool { return &o.BackfillDefaults }),
	"checkpoint.interval":         define("1h", ParseDuration, func(o *Options) *time.Duration { return &o.CheckpointInterval }),
	"snapshot.retention":          define("1h", ParseDuration, func(o *Options) *time.Duration { return &o.SnapshotRetention }),
	"changelog.retention":         define("24h", ParseDuration, func(o *Options) *time.Duration { return &o.ChangelogRetention }),
	"changelog.max-untiered":      define("64GB", ParseQuantity, func(o *Options) *int64 { return &o.MaxUntieredBytes }),
	"gc.grace":                    define("1h", ParseDuration, func(o *Options) *time.Duration { return &o.GCGrace }),
	"gc.foreign-grace":            define("3d", ParseDuration, func(o *Options) *time.Duration { return &o.GCForeignGrace }),
	deleteBehavior:                define("allow", parseDeleteBehavior, func(o *Options) *DeleteBehavior { return &o.Deletes }),
	"tombstone.retention":         define("7d", ParseDuration, func(o *Options) *time.Duration { return &o.TombstoneRetention }).only(merge.Versioned),
	"listagg.delimiter":           define(",", parseText, func(o *Options) *string { return &o.ListDelimiter }).only(merge.Aggregate),
}

// OptionNames lists every option.
func OptionNames() []string { return slices.Sorted(maps.Keys(options)) }

// AllOptions returns the text of every option that applies to the table: as set, or else its default.
func (d *Definition) AllOptions() map[string]string {
	all := make(map[string]string, len(options))
	for name, o := range options {
		if (o.engine == "" || o.engine == d.Merge.Kind) && (o.format == "" || o.format == d.Format) {
			all[name] = o.fallback
		}
	}
	if d.Merge.Kind == merge.First {
		all[deleteBehavior] = string(IgnoreDeletes)
	}
	maps.Copy(all, d.Options)
	return all
}

// ParseOptions checks the table's options.
func (d *Definition) ParseOptions() (Options, error) {
	var parsed Options
	all := d.AllOptions()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		o, known := options[name]
		if !known {
			hint := cmp.Or(errs.Suggest(name, OptionNames()), " The options are "+strings.Join(OptionNames(), ", "))
			return Options{}, errs.Invalidf("there is no option %q.%s", name, hint)
		}
		if o.engine != "" && o.engine != d.Merge.Kind {
			return Options{}, errs.Invalidf("option %s needs the merge engine %s, not %s", name, o.engine, d.Merge.Kind)
		}
		if o.format != "" && o.format != d.Format {
			return Options{}, errs.Invalidf("option %s needs the format %s, not %s", name, o.format, d.Format)
		}
		if err := o.parse(&parsed, all[name]); err != nil {
			return Options{}, errs.Invalidf("option %s: %q is not %w", name, all[name], err)
		}
	}
	if !parsed.BackfillDefaults && parsed.FormatVersion < 3 {
		return Options{}, errs.Invalidf("option defaults.backfill can be false only in Iceberg format version 3. No other format tells readers a default")
	}
	return parsed, nil
}

// LakeOptions returns the options that the lake format records. ParseOptions has checked them.
func (d *Definition) LakeOptions() LakeOptions {
	text := func(name string) string { return cmp.Or(d.Options[name], options[name].fallback) }
	recorded := LakeOptions{Compression: strings.ToLower(text(compression))}
	if d.Format == options[formatVersion].format {
		recorded.FormatVersion, _ = parseFormatVersion(text(formatVersion))
	}
	return recorded
}

// ParseDuration reads Go's durations, and whole days such as 7d.
func ParseDuration(text string) (time.Duration, error) {
	const mostDays = 100 * 365
	if digits, inDays := strings.CutSuffix(text, "d"); inDays {
		if days, err := strconv.ParseUint(digits, 10, 32); err == nil && days <= mostDays {
			return time.Duration(days) * 24 * time.Hour, nil
		}
	}
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return d, nil
	}
	return 0, errors.New("a duration such as 90s, 12h or 7d")
}

// ParseQuantity reads a count or a size. K, M, G and T are powers of 1024.
func ParseQuantity(text string) (int64, error) {
	digits := strings.TrimRight(text, "KMGTBIkmgtbi ")
	unit := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(strings.TrimSpace(text[len(digits):])), "B"), "I")
	shift := 10 * slices.Index([]string{"", "K", "M", "G", "T"}, unit)
	if n, err := strconv.ParseInt(digits, 10, 64); err == nil && shift >= 0 && n > 0 && n < 1<<(62-shift) {
		return n << shift, nil
	}
	return 0, errors.New("a positive amount such as 5000, 128K or 2GB")
}

func parseShare(text string) (float64, error) {
	digits, percent := strings.CutSuffix(text, "%")
	share, err := strconv.ParseFloat(digits, 64)
	if percent {
		share /= 100
	}
	if err == nil && share > 0 && share <= 1 {
		return share, nil
	}
	return 0, errors.New("a share above 0 and up to 1, such as 0.3 or 30%")
}

func parseBool(text string) (bool, error) {
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("true or false")
	}
	return value, nil
}

func parseDeleteBehavior(text string) (DeleteBehavior, error) {
	behavior := DeleteBehavior(strings.ToLower(text))
	if behavior != AllowDeletes && behavior != IgnoreDeletes && behavior != RefuseDeletes {
		return "", errors.New("allow, ignore or error")
	}
	return behavior, nil
}

func parseIsZstd(text string) (bool, error) {
	if !strings.EqualFold(text, "snappy") && !strings.EqualFold(text, "zstd") {
		return false, errors.New("snappy or zstd")
	}
	return strings.EqualFold(text, "zstd"), nil
}

func parseText(text string) (string, error) {
	if !utf8.ValidString(text) {
		return "", errors.New("text in UTF-8")
	}
	return text, nil
}

func parseFormatVersion(text string) (int, error) {
	if text != "2" && text != "3" {
		return 0, errors.New("2 or 3")
	}
	return int(text[0] - '0'), nil
}
