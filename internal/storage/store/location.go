package store

import (
	"net/url"
	"os"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// A file's URL is file:// and then its path as it is. Hadoop, PyIceberg and iceberg-rust
// all take the rest literally, so none of them would find a space that was spelled %20.

// WithScheme returns an absolute path as a URL, and any other location as it is. A path
// with a # or a ? also stays, since PyIceberg would take that for the end of a URL's path.
func WithScheme(location string) string {
	if !strings.HasPrefix(location, "/") || strings.ContainsAny(location, "#?\t\r\n") {
		return location
	}
	return "file://" + location
}

// SpellLike writes location in the form that model has: as a bare path if model is one, and else with a scheme.
func SpellLike(model, location string) string {
	if strings.HasPrefix(model, "/") {
		return location
	}
	return WithScheme(location)
}

// WithoutScheme returns the path that file:/x, file:///x or file://localhost/x names, and any other location as it is.
func WithoutScheme(location string) string {
	scheme, rest, _ := strings.Cut(location, ":")
	if !strings.EqualFold(scheme, "file") || !strings.HasPrefix(rest, "/") {
		return location
	}
	if authority, has := strings.CutPrefix(rest, "//"); has {
		host, path, _ := strings.Cut(authority, "/")
		if host != "" && !strings.EqualFold(host, "localhost") {
			return location
		}
		rest = path
	}
	return "/" + strings.TrimLeft(rest, "/")
}

// ParseFileURL is WithoutScheme for what a user gives. Tools that make such URLs escape them,
// and Iceberg's metadata does not, so %20 is a space unless a file or folder has that very name.
func ParseFileURL(given string) (string, error) {
	if !strings.HasPrefix(strings.ToLower(given), "file:") {
		return given, nil
	}
	path := WithoutScheme(given)
	if path == given {
		return "", errs.Invalidf("%q is not of the form file:///PATH, with three slashes and an absolute path on this machine", given)
	}
	unescaped, err := url.PathUnescape(path)
	if err != nil || unescaped == path {
		return path, nil
	}
	last := strings.LastIndex(path, "%")
	if _, err := os.Stat(path[:last+strings.Index(path[last:]+"/", "/")]); err == nil {
		return path, nil
	}
	return unescaped, nil
}
