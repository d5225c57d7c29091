// Package s3test is a small S3 on loopback, for tests, whose requests can be made to go wrong.
// It checks a request's access key but not its signature.
package s3test

import (
	"cmp"
	"encoding/xml"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
)

const (
	// Bucket is the one bucket that exists.
	Bucket = "tarn"
	// AccessKey is both the access key and the secret key that a Server accepts.
	AccessKey = "dummy"
	region    = "us-east-1"
)

// Request is what a hook sees.
type Request struct {
	Method string
	// Key is within the bucket, and empty for a listing.
	Key    string
	Query  url.Values
	Header http.Header
	bucket string
	body   []byte
}

// Fault is what happens to a request. The zero Fault serves it.
type Fault struct {
	// Delay comes first. The request is served after it even if its sender has given up.
	Delay time.Duration
	// Status, with the S3 error Code, is sent instead of serving the request.
	Status int
	Code   string
	// DropRequest closes the connection without serving the request, and DropReply after serving it.
	DropRequest, DropReply bool
	// CutReply closes the connection halfway through the reply's body.
	CutReply bool
	// IgnoreConditions serves a request as if it had no If-None-Match.
	IgnoreConditions bool
}

// Server is safe for concurrent use.
type Server struct {
	// URL is the endpoint.
	URL     string
	hook    atomic.Pointer[func(Request) Fault]
	stopped chan struct{}

	mu      sync.Mutex
	objects map[string]*object
	uploads map[string]*upload
	// serial numbers versions and uploads.
	serial int
}

// Start starts an empty server, which stops when the test ends.
func Start(t testing.TB) *Server {
	s := &Server{stopped: make(chan struct{}), objects: map[string]*object{}, uploads: map[string]*upload{}}
	s.Hook(nil)
	listening := httptest.NewServer(http.HandlerFunc(s.handle))
	s.URL = listening.URL
	t.Cleanup(func() {
		close(s.stopped)
		listening.Close()
	})
	return s
}

// Hook makes decide choose the fault of every later request, perhaps of several at once. It may block. Nil ends the faults.
func (s *Server) Hook(decide func(Request) Fault) {
	if decide == nil {
		decide = func(Request) Fault { return Fault{} }
	}
	s.hook.Store(&decide)
}

// Config returns the settings for store.NewS3.
func (s *Server) Config() aws.Config { return Config(s.URL) }

// Config returns the settings for any server that accepts AccessKey.
func Config(endpoint string) aws.Config {
	return aws.Config{Region: region, BaseEndpoint: &endpoint, Credentials: credentials.NewStaticCredentialsProvider(AccessKey, AccessKey, "")}
}

// Env returns the variables that point a process at this server, and away from the user's own AWS settings.
func (s *Server) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + s.URL, "AWS_ENDPOINT_URL_S3=" + s.URL, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=false", "AWS_REGION=" + region,
		"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + AccessKey, "AWS_SESSION_TOKEN=", "AWS_PROFILE=",
		"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull, "AWS_EC2_METADATA_DISABLED=true",
	}
}

// Setenv sets Env in this process until the test ends.
func (s *Server) Setenv(t testing.TB) {
	for _, setting := range s.Env() {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
}

func (s *Server) handle(w http.ResponseWriter, received *http.Request) {
	r := Request{Method: received.Method, Query: received.URL.Query(), Header: received.Header}
	r.bucket, r.Key, _ = strings.Cut(strings.TrimPrefix(received.URL.Path, "/"), "/")
	var err error
	if r.body, err = io.ReadAll(received.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
	fault := (*s.hook.Load())(r)
	select {
	case <-time.After(fault.Delay):
	case <-s.stopped:
		panic(http.ErrAbortHandler)
	}
	if fault.IgnoreConditions {
		r.Header.Del("If-None-Match")
	}
	reply := httptest.NewRecorder()
	if fault.Status != 0 {
		fail(reply, fault.Status, cmp.Or(fault.Code, strings.ReplaceAll(http.StatusText(fault.Status), " ", "")))
	} else if !fault.DropRequest {
		s.serve(reply, r)
	}
	if fault.DropRequest || fault.DropReply {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	if body := reply.Body.Bytes(); fault.CutReply {
		_, _ = w.Write(body[:len(body)/2])
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
	_, _ = reply.Body.WriteTo(w)
}

func answer(w io.Writer, root string, fields any) {
	if err := xml.NewEncoder(w).EncodeElement(fields, xml.StartElement{Name: xml.Name{Local: root}}); err != nil {
		panic(err)
	}
}

func fail(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	answer(w, "Error", struct{ Code, Message string }{code, http.StatusText(status)})
}
