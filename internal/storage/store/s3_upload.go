package store

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// partsInFlight bounds a writer's memory: the SDK's uploader holds this many parts, the one that it is filling, and the first.
const partsInFlight = 2

// s3Writer pipes an object to the SDK's uploader, which stores less than a part with one PUT, and more with a multipart upload.
type s3Writer struct {
	*io.PipeWriter
	cancel context.CancelFunc
	upload errgroup.Group
}

func (s *S3) Create(ctx context.Context, key string) (Writer, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	body, pipe := io.Pipe()
	w := &s3Writer{PipeWriter: pipe, cancel: cancel}
	w.upload.Go(func() error {
		err := s.upload(ctx, key, body)
		body.CloseWithError(err)
		return err
	})
	return w, nil
}

func (w *s3Writer) Commit() error {
	defer w.cancel()
	w.CloseWithError(io.EOF)
	return w.upload.Wait()
}

func (w *s3Writer) Abort() {
	w.cancel()
	w.CloseWithError(fs.ErrClosed)
	_ = w.upload.Wait()
}

func (s *S3) upload(ctx context.Context, key string, body io.Reader) error {
	client := &uploadClient{Client: s.client, store: s, key: key, token: newToken()}
	_, err := transfermanager.New(client, func(o *transfermanager.Options) {
		o.PartSizeBytes, o.MultipartUploadThreshold, o.Concurrency = s.partBytes, s.partBytes, partsInFlight
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	}).UploadObject(ctx, &transfermanager.UploadObjectInput{Bucket: &s.name, Key: s.object(key), Body: body, Metadata: client.token})
	// An upload that has gone must not pass for a missing object.
	if err = s.explain(ctx, "write", key, cmp.Or(err, client.incomplete)); errors.Is(err, fs.ErrNotExist) {
		return errs.Newf(errs.ErrRetry, "the upload of %s was aborted by someone else", s.Location(key))
	}
	return err
}

// uploadClient is the SDK's client, with Tarn's own ways to end one multipart upload.
type uploadClient struct {
	*s3.Client
	store *S3
	key   string
	token map[string]string
	// incomplete is why completing failed. The uploader is not told, since it would print the error to the process's log.
	incomplete error
}

func (c *uploadClient) CompleteMultipartUpload(ctx context.Context, in *s3.CompleteMultipartUploadInput, options ...func(*s3.Options)) (*s3.CompleteMultipartUploadOutput, error) {
	_, c.incomplete = c.Client.CompleteMultipartUpload(ctx, in, options...)
	// An attempt whose reply was lost may have completed it.
	if codeOf(c.incomplete) == "NoSuchUpload" {
		if own, unknown := c.store.hasToken(ctx, c.key, c.token); own || unknown != nil {
			c.incomplete = unknown
		}
	}
	if c.incomplete != nil {
		_, _ = c.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{UploadId: in.UploadId})
	}
	return new(s3.CompleteMultipartUploadOutput), nil
}

// AbortMultipartUpload never fails, so that it hides no earlier error. If the store is down, gc finds the upload later.
func (c *uploadClient) AbortMultipartUpload(ctx context.Context, in *s3.AbortMultipartUploadInput, _ ...func(*s3.Options)) (*s3.AbortMultipartUploadOutput, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.store.timeout/5)
	defer cancel()
	_ = c.store.abortUpload(ctx, c.key, *in.UploadId)
	return new(s3.AbortMultipartUploadOutput), nil
}

func (s *S3) abortUpload(ctx context.Context, key, id string) error {
	_, err := s.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &s.name, Key: s.object(key), UploadId: &id})
	return errs.Ignore(s.explain(ctx, "abort the upload of", key, err), fs.ErrNotExist)
}

// uploadKey returns the key that Walk gives an upload, and by which Delete aborts it.
func uploadKey(key, id string) string {
	dir, name := path.Split(key)
	return dir + unfinishedPrefix + hex.EncodeToString([]byte(id)) + "-" + name
}

func parseUploadKey(key string) (final, id string, ok bool) {
	dir, name := path.Split(key)
	name, marked := strings.CutPrefix(name, unfinishedPrefix)
	encoded, name, named := strings.Cut(name, "-")
	decoded, err := hex.DecodeString(encoded)
	return dir + name, string(decoded), marked && named && err == nil
}

func (s *S3) walkUploads(ctx context.Context, dir string, visit func(key string, e Entry) error) error {
	input := &s3.ListMultipartUploadsInput{Bucket: &s.name, Prefix: s.object(under(dir)), MaxUploads: aws.Int32(int32(s.pageKeys))}
	for pages := s3.NewListMultipartUploadsPaginator(s.client, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return s.explain(ctx, "list the uploads in", dir, err)
		}
		for _, upload := range page.Uploads {
			key, entry, err := s.describeUpload(ctx, upload)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			} else if err == nil {
				err = visit(key, entry)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// describeUpload dates an upload by its newest part, so that a slow one does not look abandoned.
func (s *S3) describeUpload(ctx context.Context, upload types.MultipartUpload) (string, Entry, error) {
	final := strings.TrimPrefix(aws.ToString(upload.Key), s.prefix)
	key := uploadKey(final, aws.ToString(upload.UploadId))
	entry := Entry{Name: path.Base(key), Modified: aws.ToTime(upload.Initiated), Unfinished: true}
	pages := s3.NewListPartsPaginator(s.client, &s3.ListPartsInput{Bucket: &s.name, Key: upload.Key, UploadId: upload.UploadId})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return "", Entry{}, s.explain(ctx, "list the parts of", final, err)
		}
		for _, part := range page.Parts {
			entry.Bytes += aws.ToInt64(part.Size)
			if sent := aws.ToTime(part.LastModified); sent.After(entry.Modified) {
				entry.Modified = sent
			}
		}
	}
	// Some stores do not say when an upload began. With no part, it takes no room.
	if entry.Modified.IsZero() {
		entry.Modified = time.Now()
	}
	return key, entry, nil
}
