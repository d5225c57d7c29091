package changelog

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/disk"
	"github.com/tarn-db/tarn/internal/storage/fenced"
)

// A stored log lies in an object store. Each sync is one object, which holds the bytes that the
// newest segment has gained, so the files in the log's folder are copies that are fetched when
// first read. A new owner starts a new segment, so its fence object never lies among a segment's objects.

// mostSegmentObjects bounds the requests that it takes to fetch a segment.
const mostSegmentObjects = 2048

// objectHeader is the JSON before an object's bytes.
type objectHeader struct {
	// First is the object that starts the segment. The bytes go in it at At.
	First fenced.Number `json:"first"`
	At    int64         `json:"at"`
	// End and Ending are how the log stands after them.
	End    ids.Offset `json:"end"`
	Ending segmentEnd `json:"ending"`
	// Segments, in a segment's first object, lists it and those before it.
	Segments []storedSegment `json:"segments,omitempty"`
}

type storedSegment struct {
	fenced.Span
	Number   uint32        `json:"number"`
	Base     ids.Offset    `json:"base"`
	Previous segmentEnd    `json:"previous"`
	Dropped  []fenced.Span `json:"dropped,omitempty"`
}

// remoteLog is the log's objects, and how far the upload of the newest segment has come.
type remoteLog struct {
	*fenced.Sequence
	life  context.Context
	fence fenced.Number
	// uploaded is where the stored bytes of the newest segment end.
	uploaded int64
	// pending is set from the start of an upload until it succeeds. sent says that the upload's
	// object has been given to the sequence, so that a retry must only learn whether it arrived.
	pending, sent bool
}

// Take fences off every earlier writer of a stored log, and opens it. dir must be empty. Requests end with life.
func Take(life context.Context, place fenced.Place, fsys vfs.FS, dir string, segmentBytes int64) (*Log, error) {
	l, err := takeEmpty(life, place, fsys, dir, segmentBytes)
	if err != nil {
		return nil, err
	}
	return l, l.readListing()
}

func takeEmpty(life context.Context, place fenced.Place, fsys vfs.FS, dir string, segmentBytes int64) (*Log, error) {
	sequence, err := fenced.Take(life, place)
	if err != nil {
		return nil, err
	}
	l := &Log{fs: fsys, dir: dir, segmentBytes: segmentBytes, stored: &remoteLog{Sequence: sequence, life: life, fence: sequence.Next() - 1}}
	l.segments.Store(new([]*segment))
	return l, disk.MakeDir(fsys, dir)
}

// Restart makes a stored log start again, empty, at offset. Its earlier objects stay where they are, unread.
func Restart(life context.Context, place fenced.Place, fsys vfs.FS, dir string, offset ids.Offset) error {
	l, err := takeEmpty(life, place, fsys, dir, DefaultSegmentBytes)
	if err != nil {
		return err
	}
	return errors.Join(l.Begin(offset), l.Close())
}

// readListing learns the segments and the end of the log from its last object, and from the first object of that segment.
func (l *Log) readListing() error {
	last, data, err := l.stored.Last()
	if err != nil || last == 0 {
		return err
	}
	newest, _, err := l.stored.parse(last, data)
	if err != nil {
		return err
	}
	first := newest
	if newest.First != last {
		if first, _, err = l.stored.read(newest.First); err != nil {
			return err
		}
	}
	if len(first.Segments) == 0 {
		return errs.Corruptf("changelog object %s does not start a segment", l.stored.Location(newest.First))
	}
	first.Segments[len(first.Segments)-1].Last = last
	floor, err := l.stored.Floor(l.stored.life)
	if err != nil {
		return err
	} else if floor > newest.First {
		return errs.Newf(errs.ErrRetry, "%w", fenced.ErrFenced)
	}
	var list []*segment
	for _, listed := range slices.DeleteFunc(first.Segments, func(s storedSegment) bool { return s.First < floor }) {
		s := &segment{number: listed.Number, path: l.fs.PathJoin(l.dir, segmentName(listed.Number)), base: listed.Base, previous: listed.Previous, objects: listed.Span, dropped: listed.Dropped}
		s.refs.Store(1)
		s.setSize(newest.Ending.Size)
		s.fetchFrom.Store(l)
		if len(list) > 0 {
			list[len(list)-1].setSize(s.previous.Size)
		}
		list = append(list, s)
	}
	l.segments.Store(&list)
	l.mustRoll = true
	l.end, l.appended = newest.End, newest.Ending
	l.noteSynced()
	return nil
}

func (s *remoteLog) read(n fenced.Number) (objectHeader, []byte, error) {
	data, err := s.Read(n)
	if err != nil {
		return objectHeader{}, nil, err
	}
	return s.parse(n, data)
}

func (s *remoteLog) parse(n fenced.Number, data []byte) (p objectHeader, bytes []byte, _ error) {
	header, bytes, ok := row.CutPrefixed(data)
	if !ok || json.Unmarshal(header, &p) != nil || p.First == 0 || p.First > n || p.At < 0 || p.At+int64(len(bytes)) != p.Ending.Size {
		return p, nil, errs.Corruptf("changelog object %s is damaged: it is not a piece of a segment", s.Location(n))
	}
	return p, bytes, nil
}

// upload stores what the newest segment has gained. After an error it must be called again before the log changes.
func (l *Log) upload() error {
	s, to := l.newest(), l.stored
	to.pending = true
	var err error
	if to.sent {
		err = to.Settle()
	} else {
		err = l.send(s)
	}
	if err != nil {
		return err
	}
	to.uploaded, to.pending, to.sent = s.size.Load(), false, false
	l.noteSynced()
	return nil
}

func (l *Log) send(s *segment) error {
	to := l.stored
	s.objects.Last = to.Next()
	if to.uploaded == 0 {
		s.objects.First = s.objects.Last
	}
	p := objectHeader{First: s.objects.First, At: to.uploaded, End: l.end, Ending: l.appended}
	if to.uploaded == 0 {
		for _, listed := range l.list() {
			p.Segments = append(p.Segments, storedSegment{listed.objects, listed.number, listed.base, listed.previous, listed.dropped})
		}
	}
	header, err := json.Marshal(p)
	if err != nil {
		return err
	}
	bytes := bufpool.Get(int(s.size.Load() - to.uploaded))
	defer bufpool.Put(bytes)
	if n, err := s.file.ReadAt(bytes, to.uploaded); n < len(bytes) {
		return err
	}
	to.sent = true
	return to.Append(row.AppendPrefixed(nil, header), bytes)
}

// fetch makes sure that the segment has its file.
func (s *segment) fetch() error {
	if s.fetchFrom.Load() == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.fetchFrom.Load()
	if l == nil {
		return nil
	}
	file, err := disk.Create(l.fs, s.path)
	if err != nil {
		return err
	}
	err = s.objects.Each(l.stored.life, func(n fenced.Number) error {
		p, bytes, err := l.stored.read(n)
		if err != nil {
			return err
		} else if p.First != s.objects.First {
			return errs.Corruptf("changelog object %s belongs to another segment", l.stored.Location(n))
		}
		_, err = file.WriteAt(bytes, p.At)
		return err
	})
	if err != nil {
		return errors.Join(err, file.Close())
	}
	s.file = file
	s.fetchFrom.Store(nil)
	return nil
}

// raiseFloor records that the first n segments are gone.
func (l *Log) raiseFloor(n int) error {
	list := l.list()
	var trimmed []fenced.Span
	for _, s := range list[:n] {
		trimmed = append(append(trimmed, s.objects), s.dropped...)
	}
	return l.stored.Raise(list[n].objects.First, trimmed)
}

// Stored reports whether the log lies in an object store.
func (l *Log) Stored() bool { return l.stored != nil }

// Fence returns a number that is higher for each later owner of a stored log. It is 0 for any other log.
func (l *Log) Fence() uint64 {
	if l.stored == nil {
		return 0
	}
	return uint64(l.stored.fence)
}

// Confirm returns nil only if no other node had taken the log over when it was called (R16).
func (l *Log) Confirm(ctx context.Context) error {
	if l.stored == nil {
		return nil
	}
	return l.stored.Confirm(ctx)
}

// Sweep deletes the objects of the segments that any Trim has removed. Appends may go on.
func (l *Log) Sweep(ctx context.Context) error {
	if l.stored == nil {
		return nil
	}
	return l.stored.Sweep(ctx)
}
