package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/base/errs"
)

const (
	// windowBytes is the least that a request reads, since a request's latency costs more than that many bytes.
	windowBytes = 256 << 10
	keptWindows = 4
	// pieceBytes is the most that a request reads.
	pieceBytes = 4 << 20
)

// get asks for an object, or for a range of it, and calls read on the reply.
// The SDK's retries end at a reply's headers, so read runs inside them: a body that breaks off is asked for again.
func (s *S3) get(ctx context.Context, key string, byteRange *string, read func(*s3.GetObjectOutput) error) error {
	readReply := func(ctx context.Context, in middleware.DeserializeInput, next middleware.DeserializeHandler) (middleware.DeserializeOutput, middleware.Metadata, error) {
		out, about, err := next.HandleDeserialize(ctx, in)
		if err != nil {
			return out, about, err
		}
		reply := out.Result.(*s3.GetObjectOutput)
		defer reply.Body.Close()
		if err := read(reply); err != nil {
			return out, about, &smithyhttp.RequestSendError{Err: err}
		}
		return out, about, nil
	}
	_, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.name, Key: s.object(key), Range: byteRange}, s3.WithAPIOptions(func(stack *middleware.Stack) error {
		return stack.Deserialize.Add(middleware.DeserializeMiddlewareFunc("TarnReadReply", readReply), middleware.Before)
	}))
	return err
}

// readBody trusts a reply's stated length with a bounded allocation only.
func readBody(reply *s3.GetObjectOutput) ([]byte, error) {
	var body bytes.Buffer
	body.Grow(int(min(max(aws.ToInt64(reply.ContentLength), 0), 64<<20)) + bytes.MinRead)
	_, err := body.ReadFrom(reply.Body)
	return body.Bytes(), err
}

func (s *S3) Get(ctx context.Context, key string) (data []byte, _ error) {
	err := s.get(ctx, key, nil, func(reply *s3.GetObjectOutput) (err error) {
		data, err = readBody(reply)
		return err
	})
	if err != nil {
		return nil, s.explain(ctx, "read", key, err)
	}
	return data, nil
}

// s3Object reads one version of an object.
type s3Object struct {
	ctx       context.Context
	store     *S3
	key, etag string
	size      int64

	mu sync.Mutex
	// windows holds what the latest small reads fetched, oldest first.
	windows []window
}

type window struct {
	at   int64
	data []byte
}

// Open implements Store. One request brings the size and the end, which is a footer or all of a small object.
func (s *S3) Open(ctx context.Context, key string) (Object, error) {
	o := &s3Object{ctx: ctx, store: s, key: key}
	err := s.get(ctx, key, new(fmt.Sprintf("bytes=-%d", windowBytes)), func(reply *s3.GetObjectOutput) error {
		end, err := readBody(reply)
		if err != nil {
			return err
		}
		o.etag, o.size = aws.ToString(reply.ETag), int64(len(end))
		if _, total, partial := strings.Cut(aws.ToString(reply.ContentRange), "/"); partial {
			o.size, err = strconv.ParseInt(total, 10, 64)
		}
		o.windows = []window{{o.size - int64(len(end)), end}}
		return err
	})
	// An empty object has no range to give.
	if err != nil && statusOf(err) != http.StatusRequestedRangeNotSatisfiable {
		return nil, s.explain(ctx, "read", key, err)
	}
	return o, nil
}

func (o *s3Object) Size() int64  { return o.size }
func (o *s3Object) Close() error { return nil }

func (o *s3Object) ReadAt(p []byte, at int64) (int, error) {
	if at < 0 {
		return 0, fmt.Errorf("read %s at offset %d", o.store.Location(o.key), at)
	}
	n := int(min(int64(len(p)), max(o.size-at, 0)))
	if err := o.fill(p[:n], at); err != nil {
		return 0, err
	} else if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (o *s3Object) fill(p []byte, at int64) error {
	if len(p) == 0 || o.fillFromWindow(p, at) {
		return nil
	}
	if len(p) < windowBytes {
		w := window{at, make([]byte, min(windowBytes, o.size-at))}
		if err := o.fetch(o.ctx, w.data, at); err != nil {
			return err
		}
		copy(p, w.data)
		o.mu.Lock()
		defer o.mu.Unlock()
		o.windows = append(slices.Delete(o.windows, 0, max(len(o.windows)+1-keptWindows, 0)), w)
		return nil
	}
	pieces, ctx := errgroup.WithContext(o.ctx)
	pieces.SetLimit(parallelRequests)
	for from := 0; from < len(p); from += pieceBytes {
		pieces.Go(func() error { return o.fetch(ctx, p[from:min(from+pieceBytes, len(p))], at+int64(from)) })
	}
	return pieces.Wait()
}

func (o *s3Object) fillFromWindow(p []byte, at int64) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, w := range o.windows {
		if from := at - w.at; from >= 0 && from+int64(len(p)) <= int64(len(w.data)) {
			copy(p, w.data[from:])
			return true
		}
	}
	return false
}

func (o *s3Object) fetch(ctx context.Context, p []byte, at int64) error {
	s, span, replaced := o.store, fmt.Sprintf("%d-%d", at, at+int64(len(p))-1), false
	err := s.get(ctx, o.key, new("bytes="+span), func(reply *s3.GetObjectOutput) error {
		if replaced = aws.ToString(reply.ETag) != o.etag; replaced {
			return nil
		} else if sent := aws.ToString(reply.ContentRange); !strings.HasPrefix(sent, "bytes "+span+"/") {
			return fmt.Errorf("it sent the range %q for %s", sent, span)
		}
		_, err := io.ReadFull(reply.Body, p)
		return err
	})
	replaced = replaced || statusOf(err) == http.StatusRequestedRangeNotSatisfiable
	err = s.explain(ctx, "read", o.key, err)
	if replaced || errors.Is(err, fs.ErrNotExist) {
		return errs.Newf(errs.ErrRetry, "%s was replaced or removed while it was being read", s.Location(o.key))
	}
	return err
}
