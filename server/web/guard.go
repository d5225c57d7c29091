package web

import (
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/rpc"
	"github.com/tarn-db/tarn/server/auth"
)

var protectiveHeaders = map[string]string{
	"Content-Security-Policy":      "default-src 'none'; style-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "no-referrer",
	"Cache-Control":                "no-store",
}

// guard comes before routing, so that no path is left open.
func (s site) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range protectiveHeaders {
			w.Header().Set(name, value)
		}
		switch {
		// A foreign page whose name is made to resolve to loopback counts as the same origin.
		case s.Loopback && s.Tokens == nil && !namesLoopback(r.Host):
			http.Error(w, "without tokens, this server answers only to localhost or a loopback address", http.StatusForbidden)
		case fromAnotherOrigin(r):
			http.Error(w, "pages from other origins may not call this server", http.StatusForbidden)
		case s.Tokens.Role(tokenOf(r)) < rpc.ReadRole:
			w.Header().Add("WWW-Authenticate", `Basic realm="Tarn", charset="UTF-8"`)
			w.Header().Add("WWW-Authenticate", `Bearer realm="Tarn"`)
			http.Error(w, "the server needs a token that it knows, as a bearer token or as the password", http.StatusUnauthorized)
		case r.Method != http.MethodGet && r.Method != http.MethodHead:
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "only GET and HEAD are served", http.StatusMethodNotAllowed)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func tokenOf(r *http.Request) string {
	if _, password, basic := r.BasicAuth(); basic {
		return password
	}
	return auth.Bearer(r.Header.Get("Authorization"))
}

func namesLoopback(hostAndPort string) bool {
	host := strings.TrimSuffix((&url.URL{Host: hostAndPort}).Hostname(), ".")
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// fromAnotherOrigin lets a link to the page through. Another port of this host is another origin.
func fromAnotherOrigin(r *http.Request) bool {
	own := "http://" + r.Host
	if r.TLS != nil {
		own = "https://" + r.Host
	}
	if origin := r.Header.Get("Origin"); origin != "" && !strings.EqualFold(origin, own) {
		return true
	}
	switch r.Header.Get("Sec-Fetch-Site") {
	case "", "none", "same-origin":
		return false
	}
	return r.Header.Get("Sec-Fetch-Mode") != "navigate" || r.Header.Get("Sec-Fetch-Dest") != "document"
}

// Role lets other handlers on the listener keep the pages' rules. It returns what
// a request's token allows, or errs.ErrDenied if another site's page could have sent it.
func (c Config) Role(r *http.Request) (rpc.Role, error) {
	if c.Loopback && c.Tokens == nil && !namesLoopback(r.Host) || fromAnotherOrigin(r) {
		return rpc.NoRole, errs.Newf(errs.ErrDenied,
			"this server answers no page of another origin and, on loopback without tokens, only to localhost or a loopback address")
	}
	return c.Tokens.Role(tokenOf(r)), nil
}
