package store

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"golang.org/x/sync/errgroup"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// partsInFlight bounds a writer's memory: it holds these parts, and the one that it is filling.
const partsInFlight = 2

// s3Writer makes an object of one part with one PUT, and a larger one with a multipart upload.
type s3Writer struct {
	ctx    context.Context
	cancel context.CancelFunc
	store  *S3
	key    string
	buffer []byte
	// err is the first failure, which every later call returns.
	err error

	// id names the upload, from its start until it is completed or aborted.
	id    string
	token map[string]string
	parts []*types.CompletedPart
	// sending ends when a part fails, and free returns the buffers of parts that are sent.
	senders *errgroup.Group
	sending context.Context
	free    chan []byte
}

// Create implements Store.
func (s *S3) Create(ctx context.Context, key string) (Writer, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	w := &s3Writer{store: s, key: key}
	w.ctx, w.cancel = context.WithCancel(ctx)
	return w, nil
}

func (w *s3Writer) Write(p []byte) (written int, _ error) {
	for w.err == nil && written < len(p) {
		if len(w.buffer) == w.store.partBytes {
			w.err = w.sendPart()
			continue
		}
		n := min(len(p)-written, w.store.partBytes-len(w.buffer))
		w.buffer, written = append(w.buffer, p[written:written+n]...), written+n
	}
	return written, w.err
}

func (w *s3Writer) start() error {
	s := w.store
	w.token, w.free = newToken(), make(chan []byte, partsInFlight+1)
	w.senders, w.sending = errgroup.WithContext(w.ctx)
	for range partsInFlight {
		w.free <- nil
	}
	return s.do(w.ctx, "write", w.key, func(ctx context.Context) error {
		upload, err := s.client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: &s.name, Key: s.object(w.key), Metadata: w.token})
		if err == nil {
			w.id = aws.ToString(upload.UploadId)
		}
		return err
	})
}

// sendPart starts to send the buffer, and waits for an empty one.
func (w *s3Writer) sendPart() error {
	if w.id == "" {
		if err := w.start(); err != nil {
			return err
		}
	}
	s, data, part := w.store, w.buffer, &types.CompletedPart{PartNumber: aws.Int32(int32(len(w.parts) + 1))}
	w.parts, w.buffer = append(w.parts, part), (<-w.free)[:0]
	w.senders.Go(func() error {
		defer func() { w.free <- data }()
		return s.do(w.sending, "write", w.key, func(ctx context.Context) error {
			sent, err := s.client.UploadPart(ctx, &s3.UploadPartInput{
				Bucket: &s.name, Key: s.object(w.key), UploadId: &w.id, PartNumber: part.PartNumber, Body: bytes.NewReader(data),
			})
			if err == nil {
				part.ETag = sent.ETag
			}
			return err
		})
	})
	if w.sending.Err() != nil {
		return w.explain(cmp.Or(w.senders.Wait(), w.sending.Err()))
	}
	return nil
}

// explain keeps an upload that has gone from passing for a missing object.
func (w *s3Writer) explain(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errs.Newf(errs.ErrRetry, "the upload of %s was aborted by someone else", w.store.Location(w.key))
	}
	return err
}

func (w *s3Writer) Commit() error {
	if w.err != nil {
		return w.err
	} else if w.id == "" {
		w.err = w.store.Put(w.ctx, w.key, w.buffer)
	} else if w.err = w.sendPart(); w.err == nil {
		w.err = w.explain(w.complete())
	}
	err := w.err
	w.Abort()
	return err
}

func (w *s3Writer) complete() error {
	if err := w.senders.Wait(); err != nil {
		return err
	}
	s, upload := w.store, new(types.CompletedMultipartUpload)
	for _, part := range w.parts {
		upload.Parts = append(upload.Parts, *part)
	}
	err := s.do(w.ctx, "write", w.key, func(ctx context.Context) error {
		_, err := s.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
			Bucket: &s.name, Key: s.object(w.key), UploadId: &w.id, MultipartUpload: upload,
		})
		// An attempt whose reply was lost may have completed it.
		if codeOf(err) == "NoSuchUpload" {
			if own, unknown := s.bears(ctx, w.key, w.token); own || unknown != nil {
				return unknown
			}
		}
		return err
	})
	if err == nil {
		w.id = ""
	}
	return err
}

func (w *s3Writer) Abort() {
	w.cancel()
	w.buffer, w.err = nil, cmp.Or(w.err, fs.ErrClosed)
	if w.id == "" {
		return
	}
	_ = w.senders.Wait()
	// The store may be down. Then gc finds the upload later.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), w.store.Patience/5)
	defer cancel()
	_ = w.store.abortUpload(ctx, w.key, w.id)
	w.id = ""
}

func (s *S3) abortUpload(ctx context.Context, key, id string) error {
	return ignoreMissing(s.do(ctx, "abort the upload of", key, func(ctx context.Context) error {
		_, err := s.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &s.name, Key: s.object(key), UploadId: &id})
		return err
	}))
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
	for {
		var page *s3.ListMultipartUploadsOutput
		err := s.do(ctx, "list the uploads in", dir, func(ctx context.Context) (err error) {
			page, err = s.client.ListMultipartUploads(ctx, input)
			return err
		})
		if err != nil {
			return err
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
		if !aws.ToBool(page.IsTruncated) {
			return nil
		}
		input.KeyMarker, input.UploadIdMarker = page.NextKeyMarker, page.NextUploadIdMarker
	}
}

// describeUpload dates an upload by its newest part, so that a slow one does not look abandoned.
func (s *S3) describeUpload(ctx context.Context, upload types.MultipartUpload) (string, Entry, error) {
	final := strings.TrimPrefix(aws.ToString(upload.Key), s.prefix)
	key := uploadKey(final, aws.ToString(upload.UploadId))
	entry := Entry{Name: path.Base(key), Modified: aws.ToTime(upload.Initiated), Unfinished: true}
	pages := s3.NewListPartsPaginator(s.client, &s3.ListPartsInput{Bucket: &s.name, Key: upload.Key, UploadId: upload.UploadId})
	for pages.HasMorePages() {
		err := s.do(ctx, "list the parts of", final, func(ctx context.Context) error {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return err
			}
			for _, part := range page.Parts {
				entry.Bytes += aws.ToInt64(part.Size)
				if sent := aws.ToTime(part.LastModified); sent.After(entry.Modified) {
					entry.Modified = sent
				}
			}
			return nil
		})
		if err != nil {
			return "", Entry{}, err
		}
	}
	// Some stores do not say when an upload began. With no part, it takes no room.
	if entry.Modified.IsZero() {
		entry.Modified = time.Now()
	}
	return key, entry, nil
}
