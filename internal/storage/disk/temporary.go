package disk

import (
	"errors"
	"os"
)

// Unnamed is a temporary file that goes when it is closed. It has no name where
// the system allows that, so not even a killed process leaves it behind.
type Unnamed struct {
	*os.File
	unlinked bool
}

// CreateUnnamed makes the file in dir, or in the system's folder if that is empty.
func CreateUnnamed(dir, prefix string) (*Unnamed, error) {
	if dir != "" {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	file, err := os.CreateTemp(dir, prefix)
	if err != nil {
		return nil, err
	}
	return &Unnamed{file, os.Remove(file.Name()) == nil}, nil
}

// Close closes and removes the file.
func (u *Unnamed) Close() error {
	if u.unlinked {
		return u.File.Close()
	}
	return errors.Join(u.File.Close(), os.Remove(u.Name()))
}
