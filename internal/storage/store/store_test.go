package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	mathrand "math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/testing/expect"
	"github.com/tarn-db/tarn/internal/testing/s3test"
)

var ctx = context.Background()

// onEachStore runs the suite that every store passes. TARN_TEST_S3 names the endpoint of a real
// server to add, which has s3test's bucket and credentials. Then no test is skipped.
func onEachStore(t *testing.T, test func(t *testing.T, s Store)) {
	onEachDisk(t, func(t *testing.T, s *Folder) { test(t, s) })
	t.Run("memory", func(t *testing.T) { test(t, Count(CheckBeforeWriting(NewMemory(env.Seeded(1))))) })
	t.Run("fake S3", func(t *testing.T) { test(t, smallS3(t, s3test.Start(t).URL, "a lake+%41")) })
	if endpoint := os.Getenv("TARN_TEST_S3"); endpoint != "" {
		t.Run("real S3", func(t *testing.T) {
			s := smallS3(t, endpoint, "suite/"+rand.Text())
			test(t, s)
			expect.Error(t, s.DeleteAll(ctx, ""), nil)
		})
	}
}

// smallS3 has the smallest parts that S3 allows, and tiny pages.
func smallS3(t *testing.T, endpoint, prefix string) *S3 {
	s, err := NewS3(s3test.Config(endpoint), "s3://"+s3test.Bucket+"/"+prefix)
	expect.Error(t, err, nil)
	s.partBytes, s.pageKeys = 5<<20, 2
	return s
}

// large takes three parts.
var large = sync.OnceValue(func() []byte {
	data := make([]byte, 10<<20+12345)
	_, _ = mathrand.NewChaCha8([32]byte{}).Read(data)
	return data
})

const absent = "(absent)"

func content(t *testing.T, s Store, key string) string {
	t.Helper()
	data, err := s.Get(ctx, key)
	if errors.Is(err, fs.ErrNotExist) {
		return absent
	}
	expect.Error(t, err, nil)
	return string(data)
}

func wantContent(t *testing.T, s Store, key, want string) {
	t.Helper()
	if got := content(t, s, key); got != want {
		t.Fatalf("%s holds %.20q, want %.20q", key, got, want)
	}
}

func begin(t *testing.T, s Store, key string, data []byte) Writer {
	t.Helper()
	w, err := s.Create(ctx, key)
	expect.Error(t, err, nil)
	t.Cleanup(w.Abort)
	for piece := range slices.Chunk(data, 3<<20) {
		_, err = w.Write(piece)
		expect.Error(t, err, nil)
	}
	return w
}

func putEach(t *testing.T, s Store, keys ...string) {
	t.Helper()
	for _, key := range keys {
		expect.Error(t, s.Put(ctx, key, []byte(key)), nil)
	}
}

func names(entries []Entry, err error) string {
	if err != nil {
		return err.Error()
	}
	var all []string
	for _, e := range entries {
		if e.IsDir {
			all = append(all, e.Name+"/")
		} else {
			all = append(all, fmt.Sprint(e.Name, ":", e.Bytes))
		}
	}
	return strings.Join(all, " ")
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestPutReplaceAndDelete(t *testing.T) {
	t.Parallel()
	const key = "a/b c/é+%2F&#"
	onEachStore(t, func(t *testing.T, s Store) {
		for _, data := range [][]byte{[]byte("one"), {}, bytes.Repeat([]byte("big"), 100_000)} {
			want := string(data)
			expect.Error(t, s.Put(ctx, key, data), nil)
			wantContent(t, s, key, want)
			if string(data) != want {
				t.Fatal("Put changed the caller's bytes")
			}
		}
		wantWalk(t, s, ".", key+" 300000")
		back, err := s.Key(s.Location(key))
		expect.Error(t, err, nil)
		wantText(t, back, key)
		for range 2 {
			expect.Error(t, s.Delete(ctx, key), nil)
			wantContent(t, s, key, absent)
			_, err = s.Open(ctx, key)
			expect.Error(t, err, fs.ErrNotExist)
		}
	})
}

func TestObjectAppearsOnCommit(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s Store) {
		for key, data := range map[string][]byte{"d/empty": nil, "d/small": []byte("abc"), "d/part": large()[:5<<20], "d/large": large()} {
			begin(t, s, key+"-aborted", data[:min(len(data), 6<<20)]).Abort()
			w := begin(t, s, key, data)
			wantContent(t, s, key, absent)
			expect.Error(t, w.Commit(), nil)
			w.Abort()
			wantContent(t, s, key, string(data))
		}
		wantWalk(t, s, "d", "d/empty 0", "d/large 10498105", "d/part 5242880", "d/small 3")
	})
}

// awaitStoredBytes returns once no object under dir, finished or not, is empty.
func awaitStoredBytes(t *testing.T, s Store, dir string) {
	t.Helper()
	for began, empty := time.Now(), true; empty; time.Sleep(5 * time.Millisecond) {
		if empty = false; time.Since(began) > time.Minute {
			t.Fatalf("an object under %s is still empty", dir)
		}
		expect.Error(t, s.Walk(ctx, dir, func(_ string, e Entry) error {
			empty = empty || e.Bytes == 0
			return nil
		}), nil)
	}
}

func TestWalkFindsUnfinishedObjectsToDelete(t *testing.T) {
	onEachStore(t, func(t *testing.T, s Store) {
		var writers []Writer
		for _, key := range []string{"d/x/a", "d/x/b", "d/x/c", "d2/other"} {
			writers = append(writers, begin(t, s, key, large()[:5<<20+1]))
		}
		wantText(t, names(s.List(ctx, "d/x"))+names(s.ListAfter(ctx, "d/x", "", 9)), "")
		// S3 does not say what an abort does to a part that is still on its way.
		if _, remote := s.(*S3); remote {
			awaitStoredBytes(t, s, "d")
		}
		found := 0
		expect.Error(t, s.Walk(ctx, "d", func(key string, e Entry) error {
			if found++; !e.Unfinished || key != "d/x/"+e.Name || time.Since(e.Modified).Abs() > time.Hour {
				t.Errorf("%s is %+v", key, e)
			}
			return s.Delete(ctx, key)
		}), nil)
		if err := writers[0].Commit(); found != 3 || err == nil {
			t.Fatalf("after %d were deleted, a commit gave %v", found, err)
		}
		wantWalk(t, s, "d")
		expect.Error(t, writers[3].Commit(), nil)
	})
}

func TestReadAt(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s Store) {
		for _, size := range []int{0, 7, windowBytes, 2*pieceBytes + 9} {
			data, key := large()[:size], fmt.Sprint("k", size)
			expect.Error(t, s.Put(ctx, key, data), nil)
			object, err := s.Open(ctx, key)
			expect.Error(t, err, nil)
			wantText(t, fmt.Sprint("k", object.Size()), key)
			var readers sync.WaitGroup
			for _, at := range []int{0, 3, size / 2, max(size-windowBytes-1, 0), max(size-1, 0), size, size + 5} {
				readers.Go(func() {
					for _, length := range []int{1, 100, windowBytes, size + 1} {
						got, want := make([]byte, length), data[min(at, size):min(at+length, size)]
						n, err := object.ReadAt(got, int64(at))
						if !bytes.Equal(got[:n], want) || (n < length) != (err == io.EOF) || err != nil && err != io.EOF {
							t.Errorf("%d bytes at %d of %d: got %d, %v", length, at, size, n, err)
						}
					}
				})
			}
			readers.Wait()
			expect.Error(t, object.Close(), nil)
		}
	})
}

func TestListings(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s Store) {
		putEach(t, s, "d/5", "d/1", "d/2/x", "d/2/y/z", "d/2-", "d/3/x", "d/4", "d2/0", "top")
		wantText(t, names(s.List(ctx, "d")), "1:3 2/ 2-:4 3/ 4:3 5:3")
		wantText(t, names(s.List(ctx, "")), "d/ d2/ top:3")
		wantText(t, names(s.List(ctx, "missing"))+names(s.ListAfter(ctx, "missing", "", 9)), "")
		wantText(t, names(s.ListAfter(ctx, "d", "", 9)), "1:3 2-:4 4:3 5:3")
		wantText(t, names(s.ListAfter(ctx, "d", "1", 2)), "2-:4 4:3")
		wantText(t, names(s.ListAfter(ctx, "d", "2.", 1)), "4:3")
		wantText(t, names(s.ListAfter(ctx, "d", "5", 9))+names(s.ListAfter(ctx, "d", "", 0)), "")
		expect.Error(t, s.Walk(ctx, "d", func(string, Entry) error { return os.ErrClosed }), os.ErrClosed)

		expect.Error(t, errors.Join(s.DeleteAll(ctx, "d/2"), s.DeleteAll(ctx, "d/4"), s.DeleteAll(ctx, "missing")), nil)
		wantWalk(t, s, "d", "d/1 3", "d/2- 4", "d/3/x 5", "d/5 3")
		for dir, want := range map[string]bool{"d/2": true, "d/3": false, "d": false} {
			if empty, err := IsEmpty(ctx, s, dir); empty != want || err != nil {
				t.Errorf("%s is empty: %v, %v", dir, empty, err)
			}
		}
		expect.Error(t, s.Walk(ctx, "d", func(key string, _ Entry) error { return s.Delete(ctx, key) }), nil)
		wantWalk(t, s, "", "d2/0 4", "top 3")
	})
}

func TestOneOfRacingPutsWins(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s Store) {
		rounds, writers := 10, 6
		if strings.HasSuffix(t.Name(), "real_S3") {
			rounds, writers = 2, 3 // SeaweedFS lets one racer through a second.
		}
		for round := range rounds {
			key, results := fmt.Sprintf("r%d/key", round), make([]error, writers)
			var racers sync.WaitGroup
			for i := range results {
				racers.Go(func() { results[i] = s.PutIfAbsent(ctx, key, fmt.Append(nil, i)) })
			}
			racers.Wait()
			winner := slices.Index(results, nil)
			wantContent(t, s, key, fmt.Sprint(winner))
			for _, err := range slices.Delete(results, winner, winner+1) {
				expect.Error(t, err, fs.ErrExist)
			}
		}
	})
}

func TestConditionalWritesPassTheCheck(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s Store) {
		expect.Error(t, CheckConditionalWrites(ctx, s), nil)
		wantWalk(t, s, "")
	})
}

func TestCancelledContextStopsEveryCall(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, s Store) {
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		_, createErr := s.Create(cancelled, "k")
		for _, err := range append(callEach(cancelled, s), createErr) {
			expect.Error(t, err, context.Canceled)
		}
	})
}

// callEach makes every kind of request at once.
func callEach(ctx context.Context, s Store) []error {
	calls := []func() error{
		func() error { _, err := s.Open(ctx, "k"); return err },
		func() error { _, err := s.Get(ctx, "k"); return err },
		func() error { _, err := s.List(ctx, "d"); return err },
		func() error { _, err := s.ListAfter(ctx, "d", "", 1); return err },
		func() error { return s.Walk(ctx, "d", nil) },
		func() error { return s.Put(ctx, "k", []byte("x")) },
		func() error { return s.PutIfAbsent(ctx, "k", []byte("x")) },
		func() error { return s.Delete(ctx, "k") },
		func() error { return s.DeleteAll(ctx, "d") },
	}
	results := make([]error, len(calls))
	var all sync.WaitGroup
	for i, call := range calls {
		all.Go(func() { results[i] = call() })
	}
	all.Wait()
	return results
}

func TestCountCalls(t *testing.T) {
	t.Parallel()
	s := Count(NewMemory(env.Seeded(1)))
	expect.Error(t, begin(t, s, "k", []byte("abc")).Commit(), nil)
	expect.Error(t, errors.Join(s.Put(ctx, "k", []byte("four")), s.Delete(ctx, "other")), nil)
	wantContent(t, s, "k", "four")
	wantWalk(t, s, "", "k 4")
	if got := Count(s).Counts(); got != (Counts{Get: 1, Put: 2, List: 1, Delete: 1, ReadBytes: 4, WrittenBytes: 7}) {
		t.Fatalf("counted %+v", got)
	}
}
