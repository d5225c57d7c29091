package store

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// S3 is a Store under a prefix of a bucket.
type S3 struct {
	bucket
	// timeout is how long a request is retried. Half of it without a byte sent or received ends an attempt.
	timeout time.Duration
	client  *s3.Client
	meter   meter
	// vended is nil unless the credentials are a catalog's.
	vended *vendedCredentials
	// partBytes is the size of an upload's parts, and pageKeys of a listing's pages.
	partBytes int64
	pageKeys  int
}

// parallelRequests bounds the requests that one call has in flight.
const parallelRequests = 8

// OpenS3 returns the store at s3://bucket/prefix, with the process's AWS settings.
func OpenS3(ctx context.Context, location string) (*S3, error) {
	return openS3With(ctx, location, S3Access{})
}

func openS3With(ctx context.Context, location string, access S3Access) (*S3, error) {
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.MaxIdleConnsPerHost = 8 * parallelRequests })
	config, err := awsconfig.LoadDefaultConfig(ctx, awsconfig.WithHTTPClient(client), awsconfig.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, errs.Invalidf("the AWS settings cannot be used: %v", err)
	}
	config.Region = cmp.Or(access.Region, config.Region)
	var vended *vendedCredentials
	if access.Renew != nil {
		vended = newVendedCredentials(access.Credentials, access.Renew, time.Now)
		config.Credentials = vended
	}
	s, err := newS3(config, location, access)
	if err == nil {
		s.vended = vended
	}
	return s, err
}

// OpenBucketOf returns the whole bucket that a URL points into, and the rest of the URL as it is written.
func OpenBucketOf(ctx context.Context, location string) (_ *S3, key string, _ error) {
	scheme, name, key := splitURL(location)
	s, err := OpenS3(ctx, scheme+"://"+name)
	return s, key, err
}

// OpenObjectURL opens s3://bucket/key.
func OpenObjectURL(ctx context.Context, location string) (Object, error) {
	s, key, err := OpenBucketOf(ctx, location)
	if err != nil {
		return nil, err
	} else if key == "" {
		return nil, s.missing(key)
	}
	return s.Open(ctx, key)
}

// NewS3 returns the store at s3://bucket/prefix.
func NewS3(config aws.Config, location string) (*S3, error) {
	return newS3(config, location, S3Access{})
}

func newS3(config aws.Config, location string, access S3Access) (*S3, error) {
	b, err := parseS3(location)
	if err != nil {
		return nil, err
	}
	s := &S3{bucket: b, timeout: 10 * time.Second, partBytes: 8 << 20, pageKeys: 1000}
	s.client = s3.NewFromConfig(config, func(o *s3.Options) {
		o.Region = cmp.Or(o.Region, "us-east-1")
		o.UsePathStyle = o.BaseEndpoint != nil
		if access.Endpoint != "" {
			o.BaseEndpoint, o.UsePathStyle = &access.Endpoint, !access.VirtualHosted
		}
		o.Retryer, o.RetryMaxAttempts = newRetryer(), 0
		o.APIOptions = append(slices.Clip(o.APIOptions), s.addAttempts)
		// Tarn's files have their own checksums, and many stores refuse the SDK's.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.ContinueHeaderThresholdBytes = -1
		o.HTTPClient = watchedClient{o.HTTPClient, &s.meter}
		if o.Credentials != nil {
			o.Credentials = markedCredentials{o.Credentials}
		}
	})
	return s, nil
}

// EngineSettings returns the Iceberg properties by which other engines reach this store. None is secret.
func (s *S3) EngineSettings() map[string]string {
	options := s.client.Options()
	settings := map[string]string{"client.region": options.Region, "s3.region": options.Region}
	if endpoint, err := url.Parse(aws.ToString(options.BaseEndpoint)); err == nil && endpoint.Host != "" {
		endpoint.User, endpoint.RawQuery = nil, ""
		settings["s3.endpoint"], settings["s3.path-style-access"] = endpoint.String(), "true"
	}
	return settings
}

func (s *S3) ownMeter() *meter { return &s.meter }

func (s *S3) object(key string) *string { return aws.String(s.prefix + key) }

func (s *S3) putInput(key string, data []byte) *s3.PutObjectInput {
	return &s3.PutObjectInput{Bucket: &s.name, Key: s.object(key), Body: bytes.NewReader(data)}
}

func (s *S3) Put(ctx context.Context, key string, data []byte) error {
	_, err := s.client.PutObject(ctx, s.putInput(key, data))
	return s.explain(ctx, "write", key, err)
}

// tokenName is the metadata key of a random token, by which a call recognises its own object after a lost reply.
const tokenName = "tarn-token"

// newToken is never seeded: two processes must not draw the same.
func newToken() map[string]string { return map[string]string{tokenName: rand.Text()} }

// hasToken reports whether the object at key was written with this token.
func (s *S3) hasToken(ctx context.Context, key string, token map[string]string) (bool, error) {
	head, err := s.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &s.name, Key: s.object(key)})
	return err == nil && head.Metadata[tokenName] == token[tokenName], err
}

// PutIfAbsent implements Store. S3 answers 412 if the key is taken, and 409 if another
// request for it was under way, which decides nothing and is retried.
//
// Retries alone would give a wrong answer. If an attempt stores the object and its reply is lost, the next gets 412
// from the call's own object. A proxy may send even a first attempt twice. So after a 412 the object's token says whose it is.
func (s *S3) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	input := s.putInput(key, data)
	input.IfNoneMatch, input.Metadata = aws.String("*"), newToken()
	_, err := s.client.PutObject(ctx, input)
	if statusOf(err) != http.StatusPreconditionFailed {
		return s.explain(ctx, "write", key, err)
	}
	refused, _ := errors.AsType[failedAttempt](err)
	won, err := s.hasToken(ctx, key, input.Metadata)
	err = s.explain(ctx, "write", key, err)
	gone := errors.Is(err, fs.ErrNotExist)
	switch {
	case gone && refused.nth > 1:
		return errs.Newf(errs.ErrRetry, "%s was made and removed while a reply was lost, so its maker is not known", s.Location(key))
	case gone || err == nil && !won:
		return s.taken(key)
	}
	return err
}

func (s *S3) Delete(ctx context.Context, key string) error {
	if final, id, isUpload := parseUploadKey(key); isUpload {
		return s.abortUpload(ctx, final, id)
	}
	_, err := s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &s.name, Key: s.object(key)})
	return errs.Ignore(s.explain(ctx, "delete", key, err), fs.ErrNotExist)
}
