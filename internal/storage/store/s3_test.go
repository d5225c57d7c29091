package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/internal/testing/s3test"
)

type (
	request = s3test.Request
	fault   = s3test.Fault
)

func fakeS3(t *testing.T) (*s3test.Server, *S3) {
	server := s3test.Start(t)
	return server, smallS3(t, server.URL, "lake")
}

// failNth gives the nth request from now a fault, and returns how many have come.
func failNth(server *s3test.Server, nth int64, f fault) *atomic.Int64 {
	var seen atomic.Int64
	server.Hook(func(request) fault {
		if seen.Add(1) == nth {
			return f
		}
		return fault{}
	})
	return &seen
}

func TestPutIfAbsentKnowsItsOwnObject(t *testing.T) {
	t.Parallel()
	for name, f := range map[string]fault{
		"lost reply": {DropReply: true}, "lost request": {DropRequest: true},
		"409": {Status: 409, Code: "ConditionalRequestConflict"}, "503": {Status: 503, Code: "SlowDown"},
	} {
		t.Run(name, func(t *testing.T) {
			server, s := fakeS3(t)
			failNth(server, 1, f)
			expect.Error(t, s.PutIfAbsent(ctx, "k", []byte("same")), nil)
			for nth := range int64(2) {
				failNth(server, nth+1, f)
				expect.Error(t, s.PutIfAbsent(ctx, "k", []byte("same")), fs.ErrExist)
			}
		})
	}
}

func TestPutIfAbsentOfAnObjectThatIsThenRemoved(t *testing.T) {
	t.Parallel()
	for lost, want := range map[bool]error{true: errs.ErrRetry, false: fs.ErrExist} {
		server, s := fakeS3(t)
		if !lost {
			putEach(t, s, "k")
		}
		var seen atomic.Int64
		server.Hook(func(r request) fault {
			if r.Method == http.MethodHead {
				_ = s.Delete(ctx, "k")
			}
			return fault{DropReply: seen.Add(1) == 1 && lost}
		})
		expect.Error(t, s.PutIfAbsent(ctx, "k", nil), want)
	}
}

func TestAnyOneRequestMayFail(t *testing.T) {
	t.Parallel()
	data := large()[:5<<20+1]
	for _, f := range []fault{{DropReply: true}, {CutReply: true}} {
		for nth, seen := int64(1), int64(1); nth <= seen; nth++ {
			t.Run(fmt.Sprint(f, nth), func(t *testing.T) {
				server, s := fakeS3(t)
				requests := failNth(server, nth, f)
				expect.Error(t, begin(t, s, "k", data).Commit(), nil)
				object, err := s.Open(ctx, "k")
				expect.Error(t, err, nil)
				head := make([]byte, 9)
				_, err = object.ReadAt(head, 1)
				expect.Error(t, err, nil)
				wantText(t, string(head), string(data[1:10]))
				wantContent(t, s, "k", string(data))
				wantText(t, names(s.List(ctx, "")), "k:5242881")
				seen = requests.Load()
			})
		}
	}
}

func TestFailingStoreIsNeitherDamageNorAbsence(t *testing.T) {
	t.Parallel()
	for _, f := range []fault{{DropRequest: true}, {Status: 503}, {Delay: time.Hour}} {
		server, s := fakeS3(t)
		expect.Error(t, s.Put(ctx, "big", large()[:2*windowBytes]), nil)
		object, err := s.Open(ctx, "big")
		expect.Error(t, err, nil)
		s.timeout = 100 * time.Millisecond
		server.Hook(func(request) fault { return f })
		_, readErr := object.ReadAt(make([]byte, 1), 0)
		w, _ := s.Create(ctx, "new")
		_, writeErr := w.Write(large())
		for _, err := range append(callEach(ctx, s), readErr, writeErr, w.Commit()) {
			expect.Error(t, err, errs.ErrRetry)
			for _, wrong := range []error{io.EOF, io.ErrUnexpectedEOF, fs.ErrNotExist, fs.ErrExist, errs.ErrCorrupt} {
				if errors.Is(err, wrong) {
					t.Errorf("%v is %v", err, wrong)
				}
			}
		}
	}
}

func TestRefusalsSayWhatToChange(t *testing.T) {
	server := s3test.Start(t)
	for _, c := range []struct {
		bucket, key string
		class       error
		text        string
	}{
		{"other", s3test.AccessKey, errs.ErrInvalid, "there is no bucket other"},
		{s3test.Bucket, "wrong", errs.ErrDenied, "refused the AWS credentials (InvalidAccessKeyId"},
		{s3test.Bucket, "", errs.ErrDenied, "found no AWS credentials"},
	} {
		server.Setenv(t)
		t.Setenv("AWS_ACCESS_KEY_ID", c.key)
		for _, name := range []string{"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"} {
			t.Setenv(name, "")
		}
		s, err := OpenURL(ctx, "s3://"+c.bucket, env.System())
		expect.Error(t, err, nil)
		for _, err := range callEach(ctx, s) {
			if expect.Error(t, err, c.class); !strings.Contains(err.Error(), c.text) {
				t.Errorf("%q does not say %q", err, c.text)
			}
		}
	}
}

func TestStoreThatIgnoresConditionsIsRefusedAtTheFirstWrite(t *testing.T) {
	t.Parallel()
	server, plain := fakeS3(t)
	server.Hook(func(request) fault { return fault{IgnoreConditions: true} })
	s := Count(CheckBeforeWriting(plain))
	wantContent(t, s, "k", absent)
	wantText(t, fmt.Sprint(s.Counts().Put), "0")
	_, err := s.Create(ctx, "k")
	for _, err := range []error{err, s.Put(ctx, "k", nil), s.PutIfAbsent(ctx, "k", nil)} {
		expect.Error(t, err, errs.ErrInvalid)
	}
	wantWalk(t, s, "")
}

func TestRequestsOfReadsAndWrites(t *testing.T) {
	t.Parallel()
	server, plain := fakeS3(t)
	s, seen := Count(plain), failNth(server, 1, fault{Status: 503})
	wantRequests := func(want string) {
		t.Helper()
		c := s.Counts()
		wantText(t, fmt.Sprint(c.Put, c.Get, c.List, c.Delete), want)
		wantText(t, fmt.Sprint(c.Put+c.Get+c.List+c.Delete), fmt.Sprint(seen.Load()))
	}
	expect.Error(t, begin(t, s, "small", []byte("abc")).Commit(), nil)
	wantRequests("2 0 0 0")
	expect.Error(t, begin(t, s, "large", large()).Commit(), nil)
	wantRequests("7 0 0 0")
	object, err := s.Open(ctx, "large")
	expect.Error(t, err, nil)
	read := func(length int, at int64) error {
		_, err := object.ReadAt(make([]byte, length), at)
		return err
	}
	expect.Error(t, errors.Join(read(8, object.Size()-8), read(9000, object.Size()-9008)), nil)
	wantRequests("7 1 0 0")
	expect.Error(t, errors.Join(read(10, 4), read(5000, 14), read(5000, 90_000)), nil)
	wantRequests("7 2 0 0")
	expect.Error(t, read(2*pieceBytes+1, 0), nil)
	wantRequests("7 5 0 0")
	expect.Error(t, s.DeleteAll(ctx, ""), nil)
	wantRequests("7 5 2 2")
	expect.Error(t, read(1, 1<<20), errs.ErrRetry)
	expect.Error(t, s.Put(ctx, "large", large()), nil)
	expect.Error(t, read(1, 1<<20), errs.ErrRetry)
}

func TestS3Locations(t *testing.T) {
	t.Parallel()
	config := s3test.Start(t).Config()
	for _, location := range []string{"s3://", "s3:///x", "gs://b/x", "s3://b/x/../y", "s3://b/x//y", "s3://host:9000/b", "s3://key:secret@b/x"} {
		_, err := NewS3(config, location)
		if expect.Error(t, err, errs.ErrInvalid); strings.Contains(err.Error(), "secret") {
			t.Error(err)
		}
	}
	s, err := NewS3(config, "s3://b/my lake/")
	expect.Error(t, err, nil)
	wantText(t, s.Location(""), "s3://b/my lake")
	for location, want := range map[string]string{
		"s3://b/my lake/x/y": "x/y", "s3a://b/my lake//x/": "x",
		"s3://b/my lake": "", "s3://b/my lake2/x": "", "s3://c/my lake/x": "", "s3://b/my lake/../x": "", "/b/my lake/x": "",
	} {
		if key, err := s.Key(location); key != want || (err == nil) != (want != "") {
			t.Errorf("%s has the key %q: %v", location, key, err)
		}
	}
}

func TestFailedUploadIsAborted(t *testing.T) {
	t.Parallel()
	for name, method := range map[string]string{"a part": http.MethodPut, "completing": http.MethodPost} {
		t.Run(name, func(t *testing.T) {
			server, s := fakeS3(t)
			server.Hook(func(r request) fault {
				if r.Method == method && r.Query.Has("uploadId") {
					return fault{Status: http.StatusForbidden}
				}
				return fault{}
			})
			w, err := s.Create(ctx, "k")
			expect.Error(t, err, nil)
			_, _ = w.Write(large()) // It may or may not hear of the failure.
			expect.Error(t, w.Commit(), errs.ErrDenied)
			wantWalk(t, s, "")
		})
	}
}

func TestWriterWaitsForItsParts(t *testing.T) {
	t.Parallel()
	server, s := fakeS3(t)
	s.timeout = time.Second
	server.Hook(func(r request) fault {
		if r.Method == http.MethodPut {
			return fault{Delay: time.Hour}
		}
		return fault{}
	})
	w, err := s.Create(ctx, "k")
	expect.Error(t, err, nil)
	defer w.Abort()
	taken, err := w.Write(make([]byte, 8*s.partBytes))
	// The part that is read when the failure frees a buffer is one more.
	if expect.Error(t, err, errs.ErrRetry); int64(taken) > 5*s.partBytes {
		t.Fatalf("it took %d bytes while no part could be stored", taken)
	}
}
