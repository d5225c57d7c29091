package inspect

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/tarn-db/tarn/internal/base/errs"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
)

func printed(t *testing.T, content []byte) (string, error) {
	path := filepath.Join(t.TempDir(), "stored")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	err := Print(t.Context(), &out, path)
	return out.String(), err
}

func TestANewerVersionIsRefusedByName(t *testing.T) {
	out, err := printed(t, checksummed.Format{Kind: "round", Version: newestVersion("round") + 1}.Encode([]byte(`{"later":1}`)))
	if err == nil || errors.Is(err, errs.ErrCorrupt) || !strings.Contains(err.Error(), "stored has format version 2") || strings.Contains(out, "later") {
		t.Errorf("printed %q, and failed with %v", out, err)
	}
}

func TestMalformedFilesAreDamage(t *testing.T) {
	for _, content := range [][]byte{
		[]byte("tarn "), []byte("tarn round v99999999999999999999999 0\n"), []byte("TARNLOG"), []byte("PFA1"), []byte("PAR1"),
		checksummed.Format{Kind: "rowpos", Version: 1}.Encode([]byte("short")),
		checksummed.Format{Kind: "rowpos", Version: 1}.Encode(append(make([]byte, 16), "\x09\x00\x00\x00\x00\x00\x00\x00\x00\xff"...)),
		checksummed.Format{Kind: "tombstones", Version: 1}.Encode([]byte("\x01a")),
	} {
		if _, err := printed(t, content); !errors.Is(err, errs.ErrCorrupt) || !strings.Contains(err.Error(), "stored") {
			t.Errorf("%q: %v", content, err)
		}
	}
}

func TestAnArchiveOfIDsIsPrinted(t *testing.T) {
	out, err := printed(t, checksummed.Format{Kind: "transactions", Version: 1}.Encode([]byte(`[{"id":"night-7"}]`)))
	if err != nil || !strings.Contains(out, "kind transactions") || !strings.Contains(out, `"id": "night-7"`) {
		t.Errorf("printed %q, and failed with %v", out, err)
	}
}

func TestAFailedOutputIsReported(t *testing.T) {
	path := filepath.Join(t.TempDir(), "stored")
	if err := os.WriteFile(path, checksummed.Format{Kind: "chores", Version: 1}.Encode([]byte("{}")), 0o600); err != nil {
		t.Fatal(err)
	}
	reader, writer := io.Pipe()
	_ = reader.Close()
	if err := Print(t.Context(), writer, path); !errors.Is(err, io.ErrClosedPipe) {
		t.Error(err)
	}
}

func TestEveryChecksummedFormatHasTheNewestVersion(t *testing.T) {
	declaration, found := regexp.MustCompile(`checksummed\.Format\{Kind: "(.+)", Version: (\d+)\}`), 0
	module := os.DirFS("../../../..")
	err := fs.WalkDir(module, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		} else if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(module, path)
		for _, format := range declaration.FindAllStringSubmatch(string(source), -1) {
			if found++; format[2] != strconv.Itoa(newestVersion(format[1])) {
				t.Errorf("%s has the kind %s at version %s, which inspect does not know", path, format[1], format[2])
			}
		}
		return err
	})
	if err != nil || found == 0 {
		t.Errorf("found %d formats: %v", found, err)
	}
}
