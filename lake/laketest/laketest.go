// Package laketest lets a test play another engine, on a table of any format.
package laketest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"strings"

	"github.com/tarn-db/tarn/internal/base/env"
	"github.com/tarn-db/tarn/internal/data/catalog"
	"github.com/tarn-db/tarn/internal/storage/store"
	"github.com/tarn-db/tarn/lake"
	"github.com/tarn-db/tarn/lake/formats"
)

// Version2 stands for Iceberg with the option iceberg.format-version=2.
const Version2 = "iceberg-v2"

// Formats names the formats.
var Formats = []string{"iceberg", "paimon", Version2}

// Spec returns the format and the options that create a table of the named format.
func Spec(name string, options map[string]string) (format string, _ map[string]string) {
	if name != Version2 {
		return name, options
	}
	with := map[string]string{"iceberg.format-version": "2"}
	maps.Copy(with, options)
	return "iceberg", with
}

// New returns the named format.
func New(format string, s store.Store, e env.Env) lake.Format {
	name, _ := Spec(format, nil)
	return formats.All(s, e)[cmp.Or(name, "iceberg")]
}

// CommitOutside makes a commit through Tarn's code look like anyone's. It leaves every tag as it was.
func CommitOutside(ctx context.Context, format string, s store.Store, e env.Env, layout catalog.Layout, commit lake.Commit) (lake.Snapshot, error) {
	var disguise store.Store = icebergDisguise{s}
	if format == "paimon" {
		disguise = paimonDisguise{s, layout}
	}
	return New(format, disguise, e).Open(layout).Commit(ctx, lake.Unguarded, commit)
}

type icebergDisguise struct{ store.Store }

func (s icebergDisguise) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	const name = "v%d.metadata.json"
	var version int
	if _, err := fmt.Sscanf(path.Base(key), name, &version); err != nil {
		return err
	}
	previous, err := s.Get(ctx, path.Join(path.Dir(key), fmt.Sprintf(name, version-1)))
	if err != nil {
		return err
	}
	type object = map[string]json.RawMessage
	type metadata struct {
		Refs object `json:"refs"`
	}
	before, after, whole := metadata{object{}}, metadata{}, object{}
	if err := cmp.Or(json.Unmarshal(previous, &before), json.Unmarshal(data, &after), json.Unmarshal(data, &whole)); err != nil {
		return err
	}
	before.Refs["main"] = after.Refs["main"]
	if whole["refs"], err = json.Marshal(before.Refs); err != nil {
		return err
	}
	if data, err = json.Marshal(whole); err != nil {
		return err
	}
	return s.Store.PutIfAbsent(ctx, key, data)
}

type paimonDisguise struct {
	store.Store
	layout catalog.Layout
}

func (s paimonDisguise) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	return s.Store.PutIfAbsent(ctx, key, bytes.ReplaceAll(data, []byte("tarn-"+s.layout.UUID), []byte("another")))
}

func (s paimonDisguise) isTarns(key string) bool {
	return path.Dir(key) == s.layout.OwnDir || strings.HasPrefix(path.Base(key), "tag-")
}

func (s paimonDisguise) Put(ctx context.Context, key string, data []byte) error {
	if s.isTarns(key) {
		return nil
	}
	return s.Store.Put(ctx, key, data)
}

func (s paimonDisguise) Delete(ctx context.Context, key string) error {
	if s.isTarns(key) {
		return nil
	}
	return s.Store.Delete(ctx, key)
}
