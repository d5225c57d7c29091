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
// first read. A takeover starts a new segment, so no fence lies among a segment's objects.

// mostSegmentObjects bounds the requests that it takes to fetch a segment.
const mostSegmentObjects = 2048

// piece is the note before an object's bytes.
type piece struct {
	// First is the object that starts the segment. The bytes go in it at At.
	First fenced.Number `json:"first"`
	At    int64         `json:"at"`
	// End and Ending are how the log stands after them.
	End    ids.Offset   `json:"end"`
	Ending storedEnding `json:"ending"`
	// Segments, in a segment's first object, lists it and those before it.
	Segments []storedSegment `json:"segments,omitempty"`
}

type storedEnding struct {
	Size   int64 `json:"size"`
	Micros int64 `json:"micros,omitempty"`
	Blank  bool  `json:"blank,omitempty"`
}

func (e ending) stored() storedEnding { return storedEnding{e.size, e.micros, e.blank} }

func (e storedEnding) ending() ending { return ending{e.Size, e.Micros, e.Blank} }

type storedSegment struct {
	fenced.Span
	Number   uint32       `json:"number"`
	Base     ids.Offset   `json:"base"`
	Previous storedEnding `json:"previous"`
}

// shipping is how far the store has the log.
type shipping struct {
	*fenced.Sequence
	life context.Context
	// shipped is where the stored bytes of the newest segment end.
	shipped int64
	// owed is set from a failed ship to the next that succeeds, and sent once its object has been appended.
	owed, sent bool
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
	l := &Log{fs: fsys, dir: dir, segmentBytes: segmentBytes, stored: &shipping{Sequence: sequence, life: life}}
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
		s := &segment{number: listed.Number, path: l.fs.PathJoin(l.dir, segmentName(listed.Number)), base: listed.Base, previous: listed.Previous.ending(), objects: listed.Span}
		s.users.Store(1)
		s.size.Store(newest.Ending.Size)
		if s.absent.Store(l); len(list) > 0 {
			list[len(list)-1].size.Store(s.previous.size)
		}
		list = append(list, s)
	}
	l.segments.Store(&list)
	l.end, l.appended, l.sealed = newest.End, newest.Ending.ending(), true
	l.syncedEnd, l.synced = l.end, l.appended
	return nil
}

func (s *shipping) read(n fenced.Number) (piece, []byte, error) {
	data, err := s.Read(n)
	if err != nil {
		return piece{}, nil, err
	}
	return s.parse(n, data)
}

func (s *shipping) parse(n fenced.Number, data []byte) (p piece, bytes []byte, _ error) {
	note, bytes, ok := row.CutPrefixed(data)
	if !ok || json.Unmarshal(note, &p) != nil || p.First == 0 || p.First > n || p.At < 0 || p.At+int64(len(bytes)) != p.Ending.Size {
		return p, nil, errs.Corruptf("changelog object %s is damaged: it is not a piece of a segment", s.Location(n))
	}
	return p, bytes, nil
}

// ship stores what the newest segment has gained. After an error it must be called again before the log changes.
func (l *Log) ship() error {
	s, to := l.newest(), l.stored
	to.owed = true
	var err error
	if to.sent {
		err = to.Settle()
	} else {
		err = l.send(s)
	}
	if err != nil {
		return err
	}
	to.shipped, to.owed, to.sent = s.size.Load(), false, false
	l.synced, l.syncedEnd = l.appended, l.end
	return nil
}

func (l *Log) send(s *segment) error {
	to := l.stored
	if s.objects.Last = to.Next(); to.shipped == 0 {
		s.objects.First = s.objects.Last
	}
	p := piece{First: s.objects.First, At: to.shipped, End: l.end, Ending: l.appended.stored()}
	if to.shipped == 0 {
		for _, listed := range l.list() {
			p.Segments = append(p.Segments, storedSegment{listed.objects, listed.number, listed.base, listed.previous.stored()})
		}
	}
	note, err := json.Marshal(p)
	if err != nil {
		return err
	}
	bytes := bufpool.Get(int(s.size.Load() - to.shipped))
	defer bufpool.Put(bytes)
	if n, err := s.file.ReadAt(bytes, to.shipped); n < len(bytes) {
		return err
	}
	to.sent = true
	return to.Append(row.AppendPrefixed(nil, note), bytes)
}

// fetch makes sure that the segment has its file.
func (s *segment) fetch() error {
	if s.absent.Load() == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.absent.Load()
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
	s.absent.Store(nil)
	return nil
}

// raiseFloor records that the first n segments are gone.
func (l *Log) raiseFloor(n int) error {
	list := l.list()
	doomed := make([]fenced.Span, n)
	for i, s := range list[:n] {
		doomed[i] = s.objects
	}
	return l.stored.Raise(list[n].objects.First, doomed)
}

// Stored reports whether the log lies in an object store.
func (l *Log) Stored() bool { return l.stored != nil }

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
