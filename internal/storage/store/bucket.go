package store

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
)

var (
	urlPattern    = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]+://`)
	bucketPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
)

// IsURL tells a location such as s3://bucket/prefix from a path.
func IsURL(location string) bool { return urlPattern.MatchString(location) }

// bucket names the objects of a store that has no real directories.
type bucket struct {
	scheme, name string
	// prefix is empty, or ends with a slash.
	prefix string
}

// splitURL gives Hadoop's spellings of S3 the scheme s3.
func splitURL(location string) (scheme, name, rest string) {
	scheme, rest, _ = strings.Cut(location, "://")
	name, rest, _ = strings.Cut(rest, "/")
	if scheme = strings.ToLower(scheme); scheme == "s3a" || scheme == "s3n" {
		scheme = "s3"
	}
	return scheme, name, rest
}

func parseS3(location string) (bucket, error) {
	scheme, name, prefix := splitURL(location)
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		prefix += "/"
	}
	// The message leaves out a location that could hold a password.
	if strings.Contains(name, "@") {
		return bucket{}, errs.Invalidf("an S3 location takes no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	} else if scheme != "s3" || !bucketPattern.MatchString(name) || !fs.ValidPath(prefix+"x") {
		return bucket{}, errs.Invalidf("%q is not of the form s3://BUCKET/PREFIX. Set AWS_ENDPOINT_URL for a store other than Amazon's", location)
	}
	return bucket{scheme, name, prefix}, nil
}

// CleanURL returns the one spelling of s3://bucket/prefix.
func CleanURL(location string) (string, error) {
	b, err := parseS3(location)
	return b.Location(""), err
}

// under returns what the keys below dir start with.
func under(dir string) string {
	if dir = path.Clean(dir); dir == "." {
		return ""
	}
	return dir + "/"
}

func (b bucket) Location(key string) string {
	return b.scheme + "://" + path.Join(b.name, b.prefix, key)
}

func (b bucket) Key(location string) (string, error) {
	scheme, name, rest := splitURL(location)
	key, inside := strings.CutPrefix(path.Clean("/" + rest)[1:], b.prefix)
	if scheme != b.scheme || name != b.name || !inside || !fs.ValidPath(key) {
		return "", fmt.Errorf("%s is outside the lake at %s", location, b.Location(""))
	}
	return key, nil
}

// Prune implements Store. There are no directories to remove.
func (bucket) Prune(ctx context.Context, _ string) error { return ctx.Err() }

// Settle implements Store. Whatever is visible is durable.
func (bucket) Settle(context.Context, string) error { return nil }

func (b bucket) missing(key string) error {
	return &fs.PathError{Op: "open", Path: b.Location(key), Err: fs.ErrNotExist}
}

func (b bucket) taken(key string) error {
	return &fs.PathError{Op: "create", Path: b.Location(key), Err: fs.ErrExist}
}

func byName(a, b Entry) int { return strings.Compare(a.Name, b.Name) }
