package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// ErrUnavailable, of class errs.ErrRetry, is that of a store that fails or does not answer.
var ErrUnavailable = errs.Newf(errs.ErrRetry, "the store is unavailable")

var errStalled = &smithyhttp.RequestSendError{Err: errors.New("it does not answer")}

// newRetryer returns the SDK's retryer, which repeats the attempts that addAttempts marks for it.
// It has no retry quota, since that would make calls fail at once after an outage.
func newRetryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.Retryables, o.Throttles, o.RateLimiter = []retry.IsErrorRetryable{retry.RetryableError{}}, nil, ratelimit.None
		o.MaxAttempts, o.BaseDelay, o.MaxBackoff = 100, 25*time.Millisecond, time.Second
	})
}

// failedAttempt is the error of a request's nth attempt.
type failedAttempt struct {
	error
	nth   int
	again bool
}

func (f failedAttempt) Unwrap() error        { return f.error }
func (f failedAttempt) RetryableError() bool { return f.again }

// addAttempts gives one request what the SDK's retryer lacks: a limit in time, an end to an
// attempt that has stalled, and one more attempt if the store refuses credentials that can be renewed.
func (s *S3) addAttempts(stack *middleware.Stack) error {
	deadline, attempts, renewed := time.Now().Add(s.timeout), 0, false
	attempt := func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (out middleware.FinalizeOutput, about middleware.Metadata, err error) {
		used := s.vended.inUse()
		err = s.watch(ctx, func(ctx context.Context) (err error) {
			out, about, err = next.HandleFinalize(ctx, in)
			return err
		})
		if err == nil {
			return out, about, nil
		}
		attempts++
		renewed = !renewed && used.refuse(err)
		// There is always a second attempt, since one long transfer that broke may have taken all the time.
		inTime := attempts == 1 || time.Now().Before(deadline)
		return out, about, failedAttempt{err, attempts, renewed || inTime && s.refusal("", "", err) == nil}
	}
	return stack.Finalize.Insert(middleware.FinalizeMiddlewareFunc("TarnAttempt", attempt), "Retry", middleware.After)
}

type progressKey struct{}

// watch cancels an attempt that has stopped moving bytes.
func (s *S3) watch(ctx context.Context, attempt func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timer := time.AfterFunc(s.timeout/2, cancel)
	defer timer.Stop()
	err := attempt(context.WithValue(ctx, progressKey{}, func() { timer.Reset(s.timeout / 2) }))
	if err != nil && ctx.Err() != nil {
		return errStalled
	}
	return err
}

// explain turns the SDK's error into the store's. The result wraps none of the
// network's errors, in which a caller could find io.EOF and take it for a short file.
func (s *S3) explain(ctx context.Context, verb, key string, err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(ctx.Err(), s.refusal(verb, key, err), fmt.Errorf("cannot %s %s: %w: %s", verb, s.Location(key), ErrUnavailable, cause(err)))
}

func responseOf(err error) *http.Response {
	if failed, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && failed.Response != nil && failed.Response.Response != nil {
		return failed.Response.Response
	}
	return &http.Response{}
}

func statusOf(err error) int { return responseOf(err).StatusCode }

func codeOf(err error) string {
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		return answer.ErrorCode()
	}
	return ""
}

// cause leaves out the SDK's wrappers and request ids.
func cause(err error) string {
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		return answer.ErrorCode() + ": " + answer.ErrorMessage()
	} else if unsent, ok := errors.AsType[*smithyhttp.RequestSendError](err); ok {
		return unsent.Err.Error()
	}
	return err.Error()
}

// refusal returns the final error for an attempt that is not worth repeating, or else nil.
func (s *S3) refusal(verb, key string, err error) error {
	status, code, location := statusOf(err), codeOf(err), s.Location(key)
	region := responseOf(err).Header.Get("X-Amz-Bucket-Region")
	if missing, ok := errors.AsType[noCredentials](err); ok && s.vended != nil {
		return vendingError(verb, location, missing.error)
	} else if ok {
		return errs.Newf(errs.ErrDenied, "cannot %s %s: found no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE (%v)", verb, location, missing.error)
	}
	_, unsent := errors.AsType[*smithyhttp.RequestSendError](err)
	switch {
	case code == "NoSuchBucket":
		return errs.Invalidf("cannot %s %s: there is no bucket %s. Create it, or check AWS_ENDPOINT_URL", verb, location, s.name)
	// A reply to HEAD has no code. Any other 404 is from something that is not S3.
	case code == "NoSuchKey", code == "NoSuchUpload", status == http.StatusNotFound && responseOf(err).Request.Method == http.MethodHead:
		return s.missing(key)
	case region != "" && region != s.client.Options().Region && status/100 != 5:
		return errs.Invalidf("cannot %s %s: the bucket is in another region. Set AWS_REGION=%s", verb, location, region)
	case status == http.StatusUnauthorized, status == http.StatusForbidden, code == "ExpiredToken", code == "InvalidToken":
		return errs.Newf(errs.ErrDenied, "cannot %s %s: the store refused the AWS credentials (%s)", verb, location, cause(err))
	case status == http.StatusNotImplemented, status == 0 && !unsent:
	case status < 300, status >= 500, code == "RequestTimeout", code == "IncompleteBody",
		slices.Contains([]int{http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests}, status):
		return nil
	}
	return errors.New("cannot " + verb + " " + location + ": " + cause(err))
}

// markedCredentials tells a lack of credentials from a store that is down.
type markedCredentials struct{ aws.CredentialsProvider }

type noCredentials struct{ error }

func (m markedCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := m.CredentialsProvider.Retrieve(ctx)
	if err != nil {
		err = noCredentials{err}
	}
	return credentials, err
}

// watchedClient counts requests and bytes, and reports an attempt's progress to watch.
type watchedClient struct {
	s3.HTTPClient
	*meter
}

func (c watchedClient) Do(r *http.Request) (*http.Response, error) {
	switch query := r.URL.Query(); {
	case r.Method == http.MethodDelete:
		c.delete.Add(1)
	case r.Method == http.MethodPut, r.Method == http.MethodPost:
		c.put.Add(1)
	case query.Has("list-type"), query.Has("uploads"), query.Has("uploadId"):
		c.list.Add(1)
	default:
		c.get.Add(1)
	}
	progress, _ := r.Context().Value(progressKey{}).(func())
	if r.Body != nil && r.Body != http.NoBody {
		r.Body = watchedBody{r.Body, progress, c.writtenBytes.Add}
	}
	response, err := c.HTTPClient.Do(r)
	if err == nil {
		response.Body = watchedBody{response.Body, progress, c.readBytes.Add}
	}
	return response, err
}

type watchedBody struct {
	io.ReadCloser
	progress func()
	count    func(int64) int64
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.progress()
	b.count(int64(n))
	return n, err
}
