package inspect

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"time"

	"github.com/tarn-db/tarn/internal/data/row"
	"github.com/tarn-db/tarn/internal/storage/checksummed"
	"github.com/tarn-db/tarn/internal/storage/fenced"
	"github.com/tarn-db/tarn/rowpos"
	"github.com/tarn-db/tarn/snapshot"
)

// mostChecksummedBytes is far more than Tarn writes, since it holds such a file in memory.
const mostChecksummedBytes = 256 << 20

// newestVersion is that of a kind of checksummed file. A test compares it with their formats.
func newestVersion(kind string) int { return cmp.Or(map[string]int{"node": 2}[kind], 1) }

var headerLine = regexp.MustCompile(`^tarn ([a-z-]+) v(\d+) `)

func (in *inspection) checksummed(start []byte) error {
	line := headerLine.FindSubmatch(start)
	if line == nil {
		return in.damaged(errors.New("its first line gives no kind and version"))
	}
	kind := string(line[1])
	in.printf("sealed file of kind %s, version %s, %d bytes\n", kind, line[2], in.size)
	if in.size > mostChecksummedBytes {
		return in.damaged(errors.New("it is larger than any that Tarn writes"))
	}
	file := make([]byte, in.size)
	if _, err := io.ReadFull(in.reader(), file); err != nil {
		return err
	}
	payload, err := checksummed.Format{Kind: kind, Version: newestVersion(kind)}.Decode(in.path, file)
	if err != nil {
		return err
	}
	switch kind {
	case "rowpos":
		return in.damaged(rowpos.PrintSST(in.out, payload))
	case "changes", "fence":
		return in.changelogObject(file)
	case "tombstones":
		rows := in.findTable()
		tombstones, err := snapshot.ParseTombstones(payload)
		for _, b := range tombstones {
			in.printf("%s %s %s\n", b.Time.UTC().Format(time.RFC3339Nano), map[bool]string{false: "tombstone", true: "revived"}[b.Revived], rows.text(b.Row))
		}
		return in.damaged(err)
	}
	var indented bytes.Buffer
	if json.Indent(&indented, payload, "", "  ") != nil {
		return errors.New(in.path + " is whole, but of a kind that this build cannot print. Use a newer Tarn")
	}
	_, err = indented.WriteTo(in.out)
	return err
}

// changelogObject leaves the frames to tarn changes, since they cannot be read without those before them.
func (in *inspection) changelogObject(file []byte) error {
	object, err := fenced.Parse(in.path, file)
	if err != nil {
		return err
	}
	in.printf("written by node %q\n", object.Writer)
	if note, frames, isPiece := row.CutPrefixed(object.Data); isPiece {
		in.printf("%s\n%d bytes of a segment\n", note, len(frames))
	}
	return nil
}
