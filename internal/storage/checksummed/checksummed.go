// Package checksummed wraps Tarn's small files in one line that gives their kind,
// format version and checksum: "tarn KIND vN CRC32C\n".
package checksummed

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/store"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum returns the CRC-32C that all of Tarn's formats use.
func Checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// Format is a kind of file, at the newest version that this build knows.
type Format struct {
	Kind    string
	Version int
}

// header's checksum covers the version too, so damage is not taken for a newer format.
func (f Format) header(payload []byte) string {
	label := fmt.Sprintf("tarn %s v%d ", f.Kind, f.Version)
	return fmt.Sprintf("%s%08x\n", label, crc32.Update(Checksum([]byte(label)), castagnoli, payload))
}

// Encode returns the file that holds payload.
func (f Format) Encode(payload []byte) []byte { return append([]byte(f.header(payload)), payload...) }

// EncodeJSON returns the file that holds v as JSON.
func (f Format) EncodeJSON(v any) ([]byte, error) {
	payload, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	return f.Encode(append(payload, '\n')), nil
}

// Decode checks a file and returns its payload. Errors call the file name.
func (f Format) Decode(name string, file []byte) ([]byte, error) {
	line, payload, _ := bytes.Cut(file, []byte("\n"))
	found := Format{Kind: f.Kind}
	if _, err := fmt.Sscanf(string(line[:min(len(line), 64)]), "tarn "+f.Kind+" v%d", &found.Version); err != nil {
		return nil, errs.Corruptf("%s is damaged: it does not start as a %s file does", name, f.Kind)
	}
	if !bytes.HasPrefix(file, []byte(found.header(payload))) {
		return nil, errs.Corruptf("%s is damaged: its checksum does not match", name)
	}
	if found.Version > f.Version {
		return nil, NewerError(name, found.Version, f.Version)
	}
	return payload, nil
}

// NewerError refuses a file that a later Tarn wrote.
func NewerError(name string, found, known int) error {
	return fmt.Errorf("%s has format version %d, and this build reads up to %d. Use a newer Tarn", name, found, known)
}

// Read returns the checked payload of a stored file.
func (f Format) Read(ctx context.Context, s store.Store, key string) ([]byte, error) {
	file, err := s.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	return f.Decode(s.Location(key), file)
}

// ReadJSON decodes a stored file that EncodeJSON made.
func (f Format) ReadJSON(ctx context.Context, s store.Store, key string, v any) error {
	file, err := s.Get(ctx, key)
	if err != nil {
		return err
	}
	return f.DecodeJSON(s.Location(key), file, v)
}

// WriteJSON makes or replaces a stored file that holds v.
func (f Format) WriteJSON(ctx context.Context, s store.Store, key string, v any) error {
	file, err := f.EncodeJSON(v)
	if err != nil {
		return err
	}
	return s.Put(ctx, key, file)
}

// CreateJSON is WriteJSON, but fails with fs.ErrExist if the key is taken.
func (f Format) CreateJSON(ctx context.Context, s store.Store, key string, v any) error {
	file, err := f.EncodeJSON(v)
	if err != nil {
		return err
	}
	return s.PutIfAbsent(ctx, key, file)
}

// DecodeJSON is Decode for a file that EncodeJSON made.
func (f Format) DecodeJSON(name string, file []byte, v any) error {
	payload, err := f.Decode(name, file)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(payload, v); err != nil {
		return errs.Corruptf("%s is damaged: %w", name, err)
	}
	return nil
}
