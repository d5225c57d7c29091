// Package wiretest makes values with which to check that a Go type survives the wire.
package wiretest

import (
	"reflect"
	"strconv"
	"time"

	"github.com/tarn-db/tarn/internal/rpc/wire"
)

// Filled gives every field of a V that travels a value of its own. samples has a value for each registered type in V.
func Filled[V any](samples ...any) (filled V) {
	f := &filler{samples: append(samples, time.Unix(1_700_000_000, 5).UTC())}
	f.fill(reflect.ValueOf(&filled).Elem())
	return filled
}

type filler struct {
	samples []any
	count   int
}

func (f *filler) fill(v reflect.Value) {
	for _, sample := range f.samples {
		if reflect.TypeOf(sample).AssignableTo(v.Type()) {
			v.Set(reflect.ValueOf(sample))
			return
		}
	}
	f.count = f.count%100 + 1
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString(strconv.Itoa(f.count))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		f.fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		f.fill(v.Index(0))
		f.fill(v.Index(1))
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		f.fill(key)
		f.fill(value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case reflect.Struct:
		for _, field := range wire.Fields(v.Type()) {
			f.fill(v.FieldByIndex(field.Index))
		}
	default:
		v.Set(reflect.ValueOf(f.count).Convert(v.Type()))
	}
}
