package store

import (
	"cmp"
	"context"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"golang.org/x/sync/errgroup"
)

// pages gives visit the pages of a listing of dir, until it wants no more keys.
func (s *S3) pages(ctx context.Context, dir string, input s3.ListObjectsV2Input, wanted int, visit func(*s3.ListObjectsV2Output) (wanted int, _ error)) error {
	input.Bucket, input.Prefix = &s.name, s.object(under(dir))
	for wanted > 0 {
		input.MaxKeys = aws.Int32(int32(min(wanted, s.pageKeys)))
		page, err := s.client.ListObjectsV2(ctx, &input)
		if err != nil {
			return s.explain(ctx, "list", dir, err)
		}
		wanted, err = visit(page)
		if err != nil || !aws.ToBool(page.IsTruncated) {
			return err
		}
		input.ContinuationToken = page.NextContinuationToken
	}
	return nil
}

// entryOf is false for the empty objects with which some tools mark a directory.
func entryOf(o types.Object) (Entry, bool) {
	key := aws.ToString(o.Key)
	return Entry{Name: path.Base(key), Bytes: aws.ToInt64(o.Size), Modified: aws.ToTime(o.LastModified)}, !strings.HasSuffix(key, "/")
}

func appendObjects(entries []Entry, page *s3.ListObjectsV2Output) []Entry {
	for _, o := range page.Contents {
		if entry, isObject := entryOf(o); isObject {
			entries = append(entries, entry)
		}
	}
	return entries
}

func (s *S3) List(ctx context.Context, dir string) ([]Entry, error) {
	var entries []Entry
	err := s.pages(ctx, dir, s3.ListObjectsV2Input{Delimiter: aws.String("/")}, math.MaxInt, func(page *s3.ListObjectsV2Output) (int, error) {
		entries = appendObjects(entries, page)
		for _, sub := range page.CommonPrefixes {
			entries = append(entries, Entry{Name: path.Base(aws.ToString(sub.Prefix)), IsDir: true})
		}
		return math.MaxInt, nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(entries, byName)
	return entries, nil
}

func (s *S3) ListAfter(ctx context.Context, dir, name string, limit int) ([]Entry, error) {
	input := s3.ListObjectsV2Input{Delimiter: aws.String("/")}
	if name != "" {
		input.StartAfter = s.object(under(dir) + name)
	}
	var entries []Entry
	err := s.pages(ctx, dir, input, limit, func(page *s3.ListObjectsV2Output) (int, error) {
		entries = appendObjects(entries, page)
		return limit - len(entries), nil
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

// eachKey visits the objects and directory marks under dir.
func (s *S3) eachKey(ctx context.Context, dir string, visit func(key string, o types.Object) error) error {
	return s.pages(ctx, dir, s3.ListObjectsV2Input{}, math.MaxInt, func(page *s3.ListObjectsV2Output) (int, error) {
		for _, o := range page.Contents {
			if err := visit(strings.TrimPrefix(aws.ToString(o.Key), s.prefix), o); err != nil {
				return 0, err
			}
		}
		return math.MaxInt, nil
	})
}

func (s *S3) Walk(ctx context.Context, dir string, visit func(key string, e Entry) error) error {
	err := s.eachKey(ctx, dir, func(key string, o types.Object) error {
		if entry, isObject := entryOf(o); isObject {
			return visit(key, entry)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.walkVisibleUploads(ctx, dir, visit)
}

// DeleteAll implements Store. Single deletes are free, and need no checksum that a store might lack.
func (s *S3) DeleteAll(ctx context.Context, dir string) error {
	deletes, running := errgroup.WithContext(ctx)
	deletes.SetLimit(2 * parallelRequests)
	remove := func(key string) error {
		deletes.Go(func() error { return s.Delete(running, key) })
		return running.Err()
	}
	err := s.eachKey(running, dir, func(key string, _ types.Object) error { return remove(key) })
	if err == nil {
		err = s.walkVisibleUploads(running, dir, func(key string, _ Entry) error { return remove(key) })
	}
	if err = cmp.Or(deletes.Wait(), err); err != nil || under(dir) == "" {
		return err
	}
	return s.Delete(ctx, dir)
}
