//go:build unix

package clustertest

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
)

// relay stands between a cluster's nodes and S3.
type relay struct {
	url string
	cut atomic.Bool
	// requests has an *atomic.Int64 for each kind.
	requests sync.Map
}

func (r *relay) count(kind string) *atomic.Int64 {
	count, _ := r.requests.LoadOrStore(kind, new(atomic.Int64))
	return count.(*atomic.Int64)
}

func kindOf(request *http.Request) string {
	switch query := request.URL.Query(); {
	case request.Method == http.MethodDelete || query.Has("delete"):
		return "delete"
	case request.Method == http.MethodPut || request.Method == http.MethodPost:
		return "put"
	case query.Has("list-type") || query.Has("uploads"):
		return "list"
	}
	return "get"
}

func (r *rig) startRelay() {
	target, err := url.Parse(s3.Endpoint)
	r.ok(err)
	hangUpIfCut := func() {
		if r.relay.cut.Load() {
			panic(http.ErrAbortHandler)
		}
	}
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{MaxIdleConnsPerHost: 64}
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	proxy.ModifyResponse = func(*http.Response) error {
		hangUpIfCut() // The request has had its effect, and its reply is lost.
		return nil
	}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.relay.count(kindOf(request)).Add(1)
		hangUpIfCut()
		proxy.ServeHTTP(w, request)
	}))
	r.Cleanup(front.Close)
	r.relay.url = front.URL
}
