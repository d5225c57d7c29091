// Package wire converts between plain Go structs and generated protobuf messages, field by field.
//
// Fields match by name, whatever the letter case. The tag `wire:"other_name"` gives a Go field
// another name, and `wire:"-"` leaves it out. An embedded struct with no tag is flattened.
// Every other exported Go field must have a counterpart, so that a field which is missing from a
// .proto file is an error. A message may have more fields, which are left alone.
//
// Slices and maps of one type are shared, not copied. A nil or empty source leaves its destination as it is.
package wire

import (
	"cmp"
	"fmt"
	"go/token"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tarn-db/tarn/internal/base/errs"
)

// Copy fills what dst points to from src. A value that does not fit is an errs.ErrInvalid.
func Copy(dst, src any) error {
	to, from := reflect.ValueOf(dst).Elem(), reflect.ValueOf(src)
	types := pair{to.Type(), from.Type()}
	known, found := copiers.Load(types)
	if !found {
		made, err := newCopier(types.to, types.from)
		if err != nil {
			return err
		}
		known, _ = copiers.LoadOrStore(types, made)
	}
	return known.(copier)(to, from)
}

// To returns a Go value as a message of type M.
func To[M any](value any) (*M, error) {
	message := new(M)
	return message, Copy(message, value)
}

// From returns a message as a Go value of type V. A nil message gives the zero value.
func From[V any](message any) (value V, err error) {
	err = Copy(&value, message)
	return value, err
}

// Register says how the Go type G travels as the type W. Call it from an init function.
// Both functions are also given nil and zero values.
func Register[G, W any](encode func(G) (W, error), decode func(W) (G, error)) {
	register(encode)
	register(decode)
}

func register[From, To any](convert func(From) (To, error)) {
	copiers.Store(pair{reflect.TypeFor[To](), reflect.TypeFor[From]()}, copier(func(to, from reflect.Value) error {
		given, _ := reflect.TypeAssert[From](from) // Only a nil interface fails, and is then the zero value.
		converted, err := convert(given)
		to.Set(reflect.ValueOf(&converted).Elem())
		return err
	}))
}

func init() {
	Register(func(t time.Time) (*timestamppb.Timestamp, error) {
		if t.IsZero() {
			return nil, nil
		}
		return timestamppb.New(t), nil
	}, func(t *timestamppb.Timestamp) (time.Time, error) {
		if t == nil {
			return time.Time{}, nil
		} else if t.AsTime().Nanosecond() != int(t.GetNanos()) { // IsValid would also refuse the years that a folder takes.
			return time.Time{}, errs.Invalidf("the time is not valid")
		}
		return t.AsTime(), nil
	})
	Register(func(d time.Duration) (*durationpb.Duration, error) {
		return durationpb.New(d), nil
	}, func(d *durationpb.Duration) (time.Duration, error) {
		if d != nil && !d.IsValid() {
			return 0, errs.Invalidf("the duration is not valid")
		}
		return d.AsDuration(), nil
	})
}

type (
	pair   struct{ to, from reflect.Type }
	copier func(to, from reflect.Value) error
)

// copiers has a copier for each pair of types that has been registered or copied.
var copiers sync.Map

// newCopier works out once how to copy between two types, neither of which may contain itself.
func newCopier(to, from reflect.Type) (copier, error) {
	if known, found := copiers.Load(pair{to, from}); found {
		return known.(copier), nil
	}
	switch kind := to.Kind(); {
	case to == from, kind == from.Kind() && kind != reflect.Struct && from.ConvertibleTo(to):
		return func(dst, src reflect.Value) error {
			dst.Set(src.Convert(to))
			return nil
		}, nil
	case isInteger(to) && isInteger(from):
		return copyInteger, nil
	case kind == reflect.Pointer || from.Kind() == reflect.Pointer:
		return pointerCopier(to, from)
	case kind == reflect.Struct && from.Kind() == kind:
		return structCopier(to, from)
	case kind == reflect.Slice && from.Kind() == kind:
		return sliceCopier(to, from)
	case kind == reflect.Map && from.Kind() == kind:
		return mapCopier(to, from)
	}
	return nil, fmt.Errorf("wire: a %s cannot become a %s", from, to)
}

func isInteger(t reflect.Type) bool { return t.Kind() >= reflect.Int && t.Kind() <= reflect.Uint64 }

func copyInteger(to, from reflect.Value) error {
	negative := func(v reflect.Value) bool { return v.CanInt() && v.Int() < 0 }
	to.Set(from.Convert(to.Type()))
	if negative(to) != negative(from) || !to.Convert(from.Type()).Equal(from) {
		return errs.Invalidf("%v is out of range", from)
	}
	return nil
}

// pointerCopier follows the pointer on the Go side first, so that what is left may be a registered pair.
func pointerCopier(to, from reflect.Type) (copier, error) {
	allocates := to.Kind() == reflect.Pointer && (from.Kind() != reflect.Pointer || !isMessage(to.Elem()))
	if allocates {
		inner, err := newCopier(to.Elem(), from)
		return func(dst, src reflect.Value) error {
			if src.Kind() == reflect.Pointer && src.IsNil() {
				return nil
			}
			dst.Set(reflect.New(to.Elem()))
			return inner(dst.Elem(), src)
		}, err
	}
	inner, err := newCopier(to, from.Elem())
	return func(dst, src reflect.Value) error {
		if src.IsNil() {
			return nil
		}
		return inner(dst, src.Elem())
	}, err
}

func isMessage(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[proto.Message]())
}

func sliceCopier(to, from reflect.Type) (copier, error) {
	element, err := newCopier(to.Elem(), from.Elem())
	return func(dst, src reflect.Value) error {
		if src.Len() > 0 {
			dst.Set(reflect.MakeSlice(to, src.Len(), src.Len()))
		}
		for i := range src.Len() {
			if err := element(dst.Index(i), src.Index(i)); err != nil {
				return err
			}
		}
		return nil
	}, err
}

func mapCopier(to, from reflect.Type) (copier, error) {
	copyKey, err := newCopier(to.Key(), from.Key())
	if err != nil {
		return nil, err
	}
	copyValue, err := newCopier(to.Elem(), from.Elem())
	return func(dst, src reflect.Value) error {
		if src.Len() > 0 {
			dst.Set(reflect.MakeMapWithSize(to, src.Len()))
		}
		for givenKey, givenValue := range src.Seq2() {
			key, value := reflect.New(to.Key()).Elem(), reflect.New(to.Elem()).Elem()
			if err := cmp.Or(copyKey(key, givenKey), copyValue(value, givenValue)); err != nil {
				return err
			}
			dst.SetMapIndex(key, value)
		}
		return nil
	}, err
}

// Fields returns the fields of a struct that travel, each under the name that it travels by.
func Fields(t reflect.Type) (fields []reflect.StructField) {
	for f := range t.Fields() {
		tag := f.Tag.Get("wire")
		if f.Anonymous && tag == "" && f.Type.Kind() == reflect.Struct {
			for _, inner := range Fields(f.Type) {
				inner.Index = slices.Concat(f.Index, inner.Index)
				fields = append(fields, inner)
			}
		} else if f.IsExported() && tag != "-" {
			f.Name = strings.ReplaceAll(cmp.Or(tag, f.Name), "_", "")
			fields = append(fields, f)
		}
	}
	return fields
}

func structCopier(to, from reflect.Type) (copier, error) {
	plain, message := from, to
	if !isMessage(to) {
		plain, message = to, from
	}
	type step struct {
		to, from []int
		copy     copier
	}
	var steps []step
	for _, source := range Fields(plain) {
		target, found := message.FieldByNameFunc(func(name string) bool { return token.IsExported(name) && strings.EqualFold(name, source.Name) })
		if !found {
			return nil, fmt.Errorf("wire: %s has no field for %s of %s", message, source.Name, plain)
		} else if plain == to {
			source, target = target, source
		}
		field, err := newCopier(target.Type, source.Type)
		if err != nil {
			return nil, fmt.Errorf("%w, in %s of %s", err, source.Name, from)
		}
		steps = append(steps, step{target.Index, source.Index, field})
	}
	return func(dst, src reflect.Value) error {
		for _, s := range steps {
			if err := s.copy(dst.FieldByIndex(s.to), src.FieldByIndex(s.from)); err != nil {
				return err
			}
		}
		return nil
	}, nil
}
