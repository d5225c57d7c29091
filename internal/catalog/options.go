package catalog

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tarn-db/tarn/internal/errs"
)

// Options is a table's options, parsed, with defaults filled in.
type Options struct {
	TierInterval       time.Duration
	RowGroupRows       int64
	CompactionEnabled  bool
	SnapshotRetention  time.Duration
	ChangelogRetention time.Duration
	MaxUntieredBytes   int64
	GCGrace            time.Duration
}

type option struct {
	fallback string
	parse    func(*Options, string) error
}

func define[T any](fallback string, parse func(string) (T, error), field func(*Options) *T) option {
	return option{fallback, func(o *Options, text string) (err error) {
		*field(o), err = parse(strings.TrimSpace(text))
		return err
	}}
}

var options = map[string]option{
	"tier.interval":          define("60s", ParseDuration, func(o *Options) *time.Duration { return &o.TierInterval }),
	"parquet.row-group-rows": define("128K", parseQuantity, func(o *Options) *int64 { return &o.RowGroupRows }),
	"compaction.enabled":     define("true", parseBool, func(o *Options) *bool { return &o.CompactionEnabled }),
	"snapshot.retention":     define("1h", ParseDuration, func(o *Options) *time.Duration { return &o.SnapshotRetention }),
	"changelog.retention":    define("24h", ParseDuration, func(o *Options) *time.Duration { return &o.ChangelogRetention }),
	"changelog.max-untiered": define("64GB", parseQuantity, func(o *Options) *int64 { return &o.MaxUntieredBytes }),
	"gc.grace":               define("1h", ParseDuration, func(o *Options) *time.Duration { return &o.GCGrace }),
}

// OptionNames lists every option.
func OptionNames() []string { return slices.Sorted(maps.Keys(options)) }

// WithDefaults returns the text of every option: as set, or else its default.
func WithDefaults(set map[string]string) map[string]string {
	all := make(map[string]string, len(options))
	for name, o := range options {
		all[name] = o.fallback
	}
	maps.Copy(all, set)
	return all
}

// ParseOptions checks the options that a user has set.
func ParseOptions(set map[string]string) (Options, error) {
	var parsed Options
	all := WithDefaults(set)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		o, known := options[name]
		if !known {
			hint := errs.Suggest(name, OptionNames())
			if hint == "" {
				hint = " The options are " + strings.Join(OptionNames(), ", ")
			}
			return Options{}, errs.Invalidf("there is no option %q.%s", name, hint)
		}
		if err := o.parse(&parsed, all[name]); err != nil {
			return Options{}, errs.Invalidf("option %s: %q is not %w", name, all[name], err)
		}
	}
	return parsed, nil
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

// parseQuantity reads a count or a size. K, M, G and T are powers of 1024.
func parseQuantity(text string) (int64, error) {
	digits := strings.TrimRight(text, "KMGTBIkmgtbi ")
	unit := strings.TrimSuffix(strings.TrimSuffix(strings.ToUpper(strings.TrimSpace(text[len(digits):])), "B"), "I")
	shift := 10 * slices.Index([]string{"", "K", "M", "G", "T"}, unit)
	if n, err := strconv.ParseInt(digits, 10, 64); err == nil && shift >= 0 && n > 0 && n < 1<<(62-shift) {
		return n << shift, nil
	}
	return 0, errors.New("a positive amount such as 5000, 128K or 2GB")
}

func parseBool(text string) (bool, error) {
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("true or false")
	}
	return value, nil
}
