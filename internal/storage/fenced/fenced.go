// Package fenced is a sequence of numbered objects that has one writer at a time (R16).
//
// Each object is created only if absent, and only once the one before it is known to be stored.
// A new writer puts a fence, an object with no data, at the next number. An old writer's next
// append then finds that number taken. Fences are never deleted, so that holds however late it comes.
package fenced

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"sync"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/base/singleflight"
	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/store"
)

// The payload of each starts with its writer's name, after that name's length.
var (
	dataFormat  = checksummed.Format{Kind: "changes", Version: 1}
	fenceFormat = checksummed.Format{Kind: "fence", Version: 1}
)

// ErrFenced means that another writer has taken the sequence over.
var ErrFenced = errors.New("another node has taken the tablet over")

// Number is an object's place in its sequence, from 1.
type Number uint64

func (n Number) name() string { return fmt.Sprintf("%020d", n) }

// Place says where a sequence lies, and who writes it.
type Place struct {
	Store  store.Store
	Dir    string
	Writer string
}

func (p Place) objectsDir() string { return path.Join(p.Dir, "objects") }

func (p Place) key(n Number) string { return path.Join(p.objectsDir(), n.name()) }

// Location returns where an object lies.
func (p Place) Location(n Number) string { return p.Store.Location(p.key(n)) }

func (p Place) encode(format checksummed.Format, parts ...[]byte) []byte {
	return format.Encode(bytes.Join(append([][]byte{row.AppendPrefixed(nil, []byte(p.Writer))}, parts...), nil))
}

// Sequence is one writer's hold on a sequence. One goroutine at a time may append.
type Sequence struct {
	Place
	// life is the context of every request. Callers share requests, so no one caller's context may cancel them.
	life      context.Context
	confirmed singleflight.Group[struct{}]

	// mu is held while an object is in flight.
	mu   sync.Mutex
	next Number
	// inDoubt is the object at next, if a put of it has failed, and so may yet land.
	inDoubt []byte
	fenced  bool
}

// Next returns the number that the next object will take. No object may be in doubt.
func (s *Sequence) Next() Number {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.next
}

// Append stores the parts as the next object. After an error that object is in doubt: it may or may not
// have been stored. Settle must then succeed before the next Append.
func (s *Sequence) Append(parts ...[]byte) error {
	object := s.encode(dataFormat, parts...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inDoubt = object
	return s.settle()
}

// Settle stores the object that is in doubt, if one is.
func (s *Sequence) Settle() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settle()
}

func (s *Sequence) settle() error {
	if s.fenced {
		return errs.Newf(errs.ErrRetry, "%w", ErrFenced)
	} else if s.inDoubt == nil {
		return nil
	}
	err := s.Store.PutIfAbsent(s.life, s.key(s.next), s.inDoubt)
	if errors.Is(err, fs.ErrExist) {
		var found []byte
		// An object that has gone since was no fence, so it was this writer's own, from an earlier try.
		if found, err = s.Store.Get(s.life, s.key(s.next)); errors.Is(err, fs.ErrNotExist) {
			err = nil
		} else if err == nil && !bytes.Equal(found, s.inDoubt) {
			s.fenced = true
			return s.settle()
		}
	}
	if err != nil {
		return unavailable(err)
	}
	s.next, s.inDoubt = s.next+1, nil
	return nil
}

// unavailable makes any failure of the store retryable, since only another try tells whether an object in doubt was stored.
func unavailable(err error) error {
	return errs.Newf(errs.ErrRetry, "the changelog's store: %s", err.Error())
}

// Confirm returns nil only if no other writer had taken over when it was called.
func (s *Sequence) Confirm(ctx context.Context) error {
	_, err := s.confirmed.Do(ctx, func() (struct{}, error) { return struct{}{}, s.confirm() })
	return err
}

func (s *Sequence) confirm() error {
	s.mu.Lock()
	err, untried := s.settle(), s.next
	s.mu.Unlock()
	if err != nil {
		return err
	}
	object, err := s.Store.Open(s.life, s.key(untried))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return unavailable(err)
	}
	_ = object.Close() // Nothing was read.
	s.mu.Lock()
	defer s.mu.Unlock()
	// The object that was found is a fence, unless this writer has appended it meanwhile.
	s.fenced = s.fenced || s.next == untried && s.inDoubt == nil
	return s.settle()
}

// ErrTrimmed means that an object lies below the floor, and is gone.
var ErrTrimmed = errors.New("retention has removed it")

// Read returns what was appended as an object, or nil for a fence.
func (s *Sequence) Read(n Number) ([]byte, error) {
	file, err := s.Store.Get(s.life, s.key(n))
	if errors.Is(err, fs.ErrNotExist) {
		if floor, err := s.Floor(s.life); err != nil {
			return nil, err
		} else if n < floor {
			return nil, errs.Newf(errs.ErrRetry, "%s: %w", s.Location(n), ErrTrimmed)
		}
		return nil, errs.Corruptf("changelog object %s is missing", s.Location(n))
	} else if err != nil {
		return nil, unavailable(err)
	}
	object, err := Parse(s.Location(n), file)
	return object.Data, err
}

// Object is a stored object.
type Object struct {
	Writer string
	// Data is nil in a fence.
	Data []byte
}

// Parse checks an object. Errors call it name.
func Parse(name string, file []byte) (Object, error) {
	format, isFence := dataFormat, bytes.HasPrefix(file, []byte("tarn "+fenceFormat.Kind+" "))
	if isFence {
		format = fenceFormat
	}
	payload, err := format.Decode(name, file)
	if err != nil {
		return Object{}, err
	}
	writer, data, ok := row.CutPrefixed(payload)
	if !ok {
		return Object{}, errs.Corruptf("%s is damaged: it names no writer", name)
	} else if isFence {
		data = nil
	}
	return Object{string(writer), data}, nil
}
