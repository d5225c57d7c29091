package input

import (
	"errors"
	"io"
	"os"
)

// A tempFile has no name where the system allows that, so not even a killed process leaves it behind.
type tempFile struct {
	*os.File
	unlinked bool
}

func (in *Input) createTemp() (*tempFile, error) {
	f, err := os.CreateTemp(in.opt.TempDir, "tarn-input-")
	if err != nil {
		return nil, err
	}
	return &tempFile{f, os.Remove(f.Name()) == nil}, nil
}

func (t *tempFile) Close() error {
	if t.unlinked {
		return t.File.Close()
	}
	return errors.Join(t.File.Close(), os.Remove(t.Name()))
}

// A tempReader reads a tempFile at a position of its own, and leaves it open.
type tempReader struct{ *io.SectionReader }

func (tempReader) Close() error { return nil }
