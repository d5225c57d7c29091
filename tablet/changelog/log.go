package changelog

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/tarn-db/tarn/internal/base/bufpool"
	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/ids"
	"github.com/tarn-db/tarn/internal/storage/disk"
)

// DefaultSegmentBytes is the size past which the log starts a new file.
const DefaultSegmentBytes = 64 << 20

// Log is a changelog in a folder. Its batches have consecutive offsets, and those
// that are not yet synced all lie in the newest segment.
//
// One goroutine at a time may call the methods that change it, and End; any number
// may read. After a failed Append or Sync, Abandon must come next. The only lock is
// each segment's mu, and no call holds two.
type Log struct {
	fs           vfs.FS
	dir          string
	segmentBytes int64
	// segments has consecutive numbers. It is replaced, never changed.
	segments atomic.Pointer[[]*segment]
	// measured caches the position of the offset that BytesFrom was last asked for.
	measured atomic.Pointer[measurement]

	end ids.Offset
	// appended and synced describe the newest segment after its last batch, and after its last durable one.
	appended, synced segmentEnd
	// kept is where the committed batches end. If pending, a transaction's batches follow.
	kept    place
	pending bool
	// lent has the bytes from synced to kept, which so far only commit records hold durably. A failed sync may lose the file's copy.
	lent       []byte
	syncFailed bool
	// removed are the files of the segments that a rollback has dropped and failed to remove, oldest first.
	removed []string
	// mustRoll means that nothing may follow in the newest segment, which may end in garbage.
	// undone means that the garbage has pending batches, which the next open would have to decide again.
	mustRoll, undone bool
	// stored is nil unless the log lies in an object store.
	stored *remoteLog
}

// Open opens the log in dir, or an empty one. All that it holds is then durable.
func Open(fsys vfs.FS, dir string, segmentBytes int64) (*Log, error) {
	l := &Log{fs: fsys, dir: dir, segmentBytes: segmentBytes}
	l.segments.Store(new([]*segment))
	if err := l.open(); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// listSegments returns the numbers of the segments in dir, in order.
func listSegments(fsys vfs.FS, dir string) (numbers []uint32, err error) {
	names, err := disk.List(fsys, dir)
	for _, name := range names {
		if number, err := strconv.ParseUint(strings.TrimSuffix(name, segmentSuffix), 10, 32); err == nil && name == segmentName(uint32(number)) {
			numbers = append(numbers, uint32(number))
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

func (l *Log) open() error {
	numbers, err := listSegments(l.fs, l.dir)
	for i := 0; i < len(numbers) && err == nil; i++ {
		err = l.openNext(numbers[i])
	}
	if err != nil {
		return err
	}
	last := l.newest()
	if last == nil {
		return nil
	}
	tail, err := last.recoverTail()
	if err != nil {
		return err
	}
	l.end, l.appended = tail.end.offset, tail.segmentEnd
	// A release that knows only an earlier version must not meet a batch of this one.
	l.mustRoll = tail.torn || last.version < formatVersion
	l.noteSynced()
	if tail.end == last.start() {
		// The process that made this segment may have died before syncing its name.
		return disk.SyncDir(l.fs, l.dir)
	}
	if tail.unmarked == 0 {
		return nil
	}
	// A killed process leaves batches that only the page cache holds (R1). After
	// a failed sync, no later one stores them unless they are written again.
	for at, chunk := tail.unmarked, make([]byte, 256<<10); at < tail.end.at; at += int64(len(chunk)) {
		chunk = chunk[:min(int64(len(chunk)), tail.end.at-at)]
		if _, err := last.file.ReadAt(chunk, at); err != nil {
			return err
		}
		if _, err := last.file.WriteAt(chunk, at); err != nil {
			return err
		}
	}
	return l.Sync()
}

func (l *Log) openNext(number uint32) error {
	previous := l.newest()
	if previous != nil && number != previous.number+1 {
		return l.missing(previous.number + 1)
	}
	s, err := openSegment(l.fs, l.dir, number)
	if err != nil {
		return err
	}
	if previous != nil {
		previous.setSize(s.previous.Size)
	}
	l.add(s)
	return nil
}

func (l *Log) missing(number uint32) error {
	return errs.Corruptf("changelog file %s is missing", l.fs.PathJoin(l.dir, segmentName(number)))
}

func (l *Log) list() []*segment { return *l.segments.Load() }

func (l *Log) add(s *segment) {
	grown := append(slices.Clip(l.list()), s)
	l.segments.Store(&grown)
}

func (l *Log) newest() *segment {
	if list := l.list(); len(list) > 0 {
		return list[len(list)-1]
	}
	return nil
}

// Start returns the oldest offset that the log holds.
func (l *Log) Start() ids.Offset {
	if list := l.list(); len(list) > 0 {
		return list[0].base
	}
	return 0
}

// Begin makes an empty log start at offset.
func (l *Log) Begin(offset ids.Offset) error {
	l.end = offset
	return l.Roll()
}

// End returns the offset that the next record will take.
func (l *Log) End() ids.Offset { return l.end }

// Append writes b, whose Base must be End. It is durable after the next Sync.
// If it has a Share it is pending, as are those that follow it, until Commit or Rollback.
func (l *Log) Append(b *Batch) error {
	if b.Base != l.end {
		return fmt.Errorf("batch at offset %d does not follow the changelog's end, %d", b.Base, l.end)
	}
	// Unsynced batches stay in one segment, so that Abandon can cut them off.
	if s := l.newest(); s == nil || l.mustRoll || l.full(s) && l.appended == l.synced {
		if err := l.Roll(); err != nil {
			return err
		}
	}
	if b.Share != nil {
		l.pending, b.Share.before = true, l.kept
	}
	b.trailing = b.Blank() && l.appended.Blank
	return l.appendFrame(b)
}

func (l *Log) appendFrame(b *Batch) error {
	s := l.newest()
	at := s.size.Load()
	d := newPartialFrame(b)
	frame := d.data
	defer bufpool.Put(frame)
	if at+int64(len(frame)) >= maxSegmentBytes {
		return fmt.Errorf("a batch of %d bytes is too large for the changelog", len(frame))
	}
	b.rowsAt = Ref{Segment: s.number, At: uint32(at + d.sectionAt(rowsSection))}
	l.appended = b.ending(at + int64(len(frame)))
	d.finish(b, at)
	return l.write(s, frame, b.End())
}

func (l *Log) full(s *segment) bool {
	return s.size.Load() >= l.segmentBytes || s.objects.Last-s.objects.First >= mostSegmentObjects
}

func (l *Log) write(s *segment, frame []byte, end ids.Offset) error {
	at := s.size.Load()
	if _, err := s.file.WriteAt(frame, at); err != nil {
		l.mustRoll = true
		return err
	}
	l.end = end
	s.mu.Lock()
	defer s.mu.Unlock()
	size := s.size.Add(int64(len(frame)))
	s.indexFrame(framePos{end, size})
	if !l.pending {
		s.readable.Store(size)
	}
	return nil
}

// Roll syncs the newest segment, and starts a new one.
func (l *Log) Roll() error {
	if err := l.startSegment(); err != nil || l.stored == nil {
		return err
	}
	return l.upload()
}

func (l *Log) startSegment() error {
	var number uint32
	// A failure may leave the new segment in place, and then nothing may be added before it.
	l.mustRoll = true
	if err := l.removeDropped(); err != nil {
		return err
	} else if l.appended != l.synced {
		if err := l.Sync(); err != nil {
			return err
		}
	}
	if previous := l.newest(); previous != nil {
		// The new header records where the previous segment's last synced batch ends. Readers stop there.
		number = previous.number + 1
		previous.truncate(l.synced.Size)
	} else if err := disk.MakeDir(l.fs, l.dir); err != nil {
		return err
	}
	s, err := createSegment(l.fs, l.dir, number, l.end, l.synced)
	if err != nil {
		return err
	}
	if l.undone && l.stored == nil {
		// The new header is durable, so nothing reads the aborted batches any more.
		disk.Shrink(l.fs, l.newest().path, l.synced.Size)
	}
	l.add(s)
	l.mustRoll, l.undone = false, false
	l.appended.Size = segmentHeaderBytes
	l.noteSynced()
	if l.stored != nil {
		l.stored.uploaded = 0
	}
	return nil
}

// noteSynced records that every appended batch is durable.
func (l *Log) noteSynced() {
	l.synced, l.lent, l.syncFailed = l.appended, nil, false
	if !l.pending {
		l.keep()
	}
}

// keep records that every appended batch is committed.
func (l *Log) keep() { l.kept = place{l.newest().number, l.end, l.appended} }

// Room returns an error unless the disk can take about this many bytes.
func (l *Log) Room(bytes int) error { return disk.CheckRoom(l.fs, l.dir, int64(bytes)) }

// Abandon drops the batches that are pending, or neither synced nor committed. They can come back if the process
// ends before the next Append. An upload that has failed cannot be taken back, so it is finished first.
func (l *Log) Abandon() error {
	if l.stored != nil && l.stored.pending {
		if err := l.upload(); err != nil || !l.pending {
			return err
		}
	}
	list := l.list()
	if len(list) == 0 {
		return nil
	}
	n := int(l.kept.segment-list[0].number) + 1
	kept, dropped := list[:n:n], list[n:]
	l.segments.Store(&kept)
	s := l.newest()
	for _, later := range dropped {
		l.removed = append(l.removed, later.path)
		if l.stored != nil {
			s.dropped = append(append(s.dropped, later.objects), later.dropped...)
		}
		_ = later.release() // Its bytes are not wanted.
	}
	if len(dropped) > 0 && l.mustRoll {
		// A roll that has failed may have left the next file, which must not outlast those before it.
		l.removed = append(l.removed, l.fs.PathJoin(l.dir, segmentName(list[len(list)-1].number+1)))
	}
	s.truncate(l.kept.Size)
	l.undone = l.undone || l.pending
	l.end, l.appended, l.pending, l.mustRoll = l.kept.offset, l.kept.segmentEnd, false, true
	if len(l.lent) == 0 {
		l.synced = l.appended
	}
	l.measured.Store(nil)
	_ = l.removeDropped() // Else the next Roll does.
	return nil
}

// removeDropped removes the newest file first, and each durably, so that a crash leaves no gap.
func (l *Log) removeDropped() error {
	for n := len(l.removed) - 1; n >= 0; n-- {
		if err := l.fs.Remove(l.removed[n]); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		} else if err := disk.SyncDir(l.fs, l.dir); err != nil {
			return err
		}
		l.removed = l.removed[:n]
	}
	return nil
}

// Sync makes every appended batch durable.
func (l *Log) Sync() error {
	if l.stored != nil {
		return l.upload()
	}
	s := l.newest()
	if l.syncFailed && len(l.lent) > 0 {
		if _, err := s.file.WriteAt(slices.Clone(l.lent), l.synced.Size); err != nil {
			return err
		}
	}
	if err := s.file.SyncData(); err != nil {
		l.syncFailed, l.mustRoll = true, true
		return err
	}
	l.noteSynced()
	if !l.mustRoll {
		mark := make([]byte, frameHeaderBytes)
		(&frameHeader{isMark: true, base: l.end}).put(mark, s.size.Load())
		_ = l.write(s, mark, l.end) // The batches are durable without it.
	}
	return nil
}

// Outdated reports whether another process may have changed the log since this one last did.
func (l *Log) Outdated() bool {
	s := l.newest()
	if s == nil {
		return true
	}
	if info, err := l.fs.Stat(s.path); err != nil || info.Size() != s.size.Load() {
		return true
	}
	_, err := l.fs.Stat(l.fs.PathJoin(l.dir, segmentName(s.number+1)))
	return !errors.Is(err, fs.ErrNotExist)
}

// Close closes the log's files. No read may be running.
func (l *Log) Close() error {
	var err error
	for _, s := range l.list() {
		err = errors.Join(err, s.release())
	}
	return err
}
