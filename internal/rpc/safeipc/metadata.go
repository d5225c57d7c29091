package safeipc

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"strings"

	flatbuffers "github.com/google/flatbuffers/go"
)

// Arrow's reader allocates whatever length a list in the metadata claims, and
// running out of memory cannot be recovered from. So each list is checked first.
// The slots are those of Arrow's Message.fbs, Schema.fbs and File.fbs. A read out
// of bounds panics, for CatchDamage.

// The first bytes of a file and of a message, and the most metadata that one may have.
const (
	FileMark         = "ARROW1"
	MessageMark      = "\xff\xff\xff\xff"
	MaxMetadataBytes = 16 << 20
)

var errBadMetadata = errors.New("the Arrow file is damaged or cut short")

// A metadata is one table of a flatbuffer.
type metadata struct {
	flatbuffers.Table
	// budget counts down the elements that the whole buffer has room for.
	budget *int
}

func rootOf(buffer []byte) metadata {
	return metadata{flatbuffers.Table{Bytes: buffer, Pos: flatbuffers.GetUOffsetT(buffer)}, new(len(buffer))}
}

func slotOffset(slot int) flatbuffers.VOffsetT { return flatbuffers.VOffsetT(4 + 2*slot) }

// follow returns the table that the offset at a position points to.
func (m metadata) follow(at flatbuffers.UOffsetT) metadata {
	m.Pos = m.Indirect(at)
	return m
}

func (m metadata) child(slot int, visit func(metadata)) {
	if offset := flatbuffers.UOffsetT(m.Offset(slotOffset(slot))); offset != 0 {
		visit(m.follow(m.Pos + offset))
	}
}

// list returns the position of each element of a list.
func (m metadata) list(slot, elementBytes int) []flatbuffers.UOffsetT {
	offset := flatbuffers.UOffsetT(m.Offset(slotOffset(slot)))
	if offset == 0 {
		return nil
	}
	length := m.VectorLen(offset)
	*m.budget -= length * elementBytes
	if *m.budget < 0 {
		panic("a list is longer than the metadata that holds it")
	}
	positions := make([]flatbuffers.UOffsetT, length)
	for i := range positions {
		positions[i] = m.Vector(offset) + flatbuffers.UOffsetT(i*elementBytes)
	}
	return positions
}

// viewColumns counts the columns of string or binary views in a batch, and in each dictionary by id.
// A message must give a buffer count for each, or the reader takes whatever bytes follow as one.
type viewColumns struct {
	inBatch      int
	inDictionary map[int64]int
}

func (v *viewColumns) checkSchema(m metadata) {
	const fields, properties = 1, 2
	m.list(properties, 4)
	*v = viewColumns{inDictionary: map[int64]int{}}
	for _, at := range m.list(fields, 4) {
		v.inBatch += v.checkField(m.follow(at))
	}
}

func (v *viewColumns) checkField(m metadata) (views int) {
	const typeKind, typ, dictionary, children, properties, unionIDs, dictionaryID = 2, 3, 4, 5, 6, 1, 0
	const union, binaryView, stringView = 14, 23, 24
	m.list(properties, 4)
	switch m.GetByteSlot(slotOffset(typeKind), 0) {
	case union:
		m.child(typ, func(t metadata) { t.list(unionIDs, 4) })
	case binaryView, stringView:
		views++
	}
	for _, at := range m.list(children, 4) {
		views += v.checkField(m.follow(at))
	}
	m.child(dictionary, func(d metadata) {
		id := d.GetInt64Slot(slotOffset(dictionaryID), 0)
		v.inDictionary[id], views = max(v.inDictionary[id], views), 0
	})
	return views
}

func (m metadata) checkBatch(views int) {
	const viewBufferCounts = 4
	counts := m.list(viewBufferCounts, 8)
	if len(counts) < views {
		panic("a column of views has no buffer count")
	}
	for _, at := range counts {
		if m.GetUint64(at) > uint64(len(m.Bytes)) {
			panic("a column has more buffers than the metadata describes")
		}
	}
}

// checkMessage returns the size of the body that follows a message's metadata.
func (v *viewColumns) checkMessage(buffer []byte) int64 {
	const kind, header, bodyBytes, properties, dictionaryID, dictionaryData = 1, 2, 3, 4, 0, 1
	const schema, dictionary, batch = 1, 2, 3
	m := rootOf(buffer)
	m.list(properties, 4)
	switch m.GetByteSlot(slotOffset(kind), 0) {
	case schema:
		m.child(header, v.checkSchema)
	case dictionary:
		m.child(header, func(d metadata) {
			views := v.inDictionary[d.GetInt64Slot(slotOffset(dictionaryID), 0)]
			d.child(dictionaryData, func(b metadata) { b.checkBatch(views) })
		})
	case batch:
		m.child(header, func(b metadata) { b.checkBatch(v.inBatch) })
	}
	return m.GetInt64Slot(slotOffset(bodyBytes), 0)
}

// readMessage reads and checks a message up to its body.
func (v *viewColumns) readMessage(r io.Reader) (framed []byte, bodyBytes int64, err error) {
	const prefixBytes = 8
	framed = make([]byte, prefixBytes)
	if _, err := io.ReadFull(r, framed); err != nil {
		return nil, 0, err
	}
	size := binary.LittleEndian.Uint32(framed[4:])
	if !bytes.HasPrefix(framed, []byte(MessageMark)) || size > MaxMetadataBytes {
		return nil, 0, errBadMetadata
	}
	if size == 0 {
		return nil, 0, io.EOF
	}
	framed = append(framed, make([]byte, size)...)
	if _, err := io.ReadFull(r, framed[prefixBytes:]); err == io.EOF {
		return nil, 0, errBadMetadata
	} else if err != nil {
		return nil, 0, err
	}
	return framed, v.checkMessage(framed[prefixBytes:]), nil
}

// CheckStoredSchema checks the message that a Parquet file keeps in base64.
func CheckStoredSchema(stored string) error {
	message, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(stored, "="))
	if err != nil {
		return err
	}
	// Writers older than Arrow 0.15 left the mark out.
	message = append([]byte(MessageMark), bytes.TrimPrefix(message, []byte(MessageMark))...)
	if _, _, err = new(viewColumns).readMessage(bytes.NewReader(message)); err == io.EOF {
		return errBadMetadata
	}
	return err
}

// A checkedStream passes an Arrow stream on, checking each message as it comes.
type checkedStream struct {
	r       io.Reader
	pending []byte
	body    int64
	views   viewColumns
}

func (s *checkedStream) Read(p []byte) (n int, err error) {
	if len(s.pending) == 0 && s.body <= 0 {
		if s.pending, s.body, err = s.views.readMessage(s.r); err != nil {
			return 0, err
		}
	}
	if len(s.pending) > 0 {
		n = copy(p, s.pending)
		s.pending = s.pending[n:]
		return n, nil
	}
	n, err = s.r.Read(p[:min(int64(len(p)), s.body)])
	s.body -= int64(n)
	if err == io.EOF && s.body > 0 {
		return n, errBadMetadata
	}
	return n, err
}

func CheckFile(r io.ReaderAt, size int64) error {
	const schema, dictionaries, batches, properties, blockBytes = 1, 2, 3, 4, 24
	tail := make([]byte, 4+len(FileMark))
	if size < 2*int64(len(tail)) {
		return errBadMetadata
	}
	end := size - int64(len(tail))
	if _, err := r.ReadAt(tail, end); err != nil {
		return err
	}
	footerBytes := int64(binary.LittleEndian.Uint32(tail))
	if string(tail[4:]) != FileMark || footerBytes > min(end, MaxMetadataBytes) {
		return errBadMetadata
	}
	buffer := make([]byte, footerBytes)
	if _, err := r.ReadAt(buffer, end-footerBytes); err != nil {
		return err
	}
	footer := rootOf(buffer)
	footer.list(properties, 4)
	var views viewColumns
	footer.child(schema, views.checkSchema)
	for _, at := range append(footer.list(dictionaries, blockBytes), footer.list(batches, blockBytes)...) {
		start := footer.GetInt64(at)
		if start < 0 || start > end {
			return errBadMetadata
		}
		// A block may turn out to be a schema, which must not replace the footer's.
		if _, _, err := new(views).readMessage(io.NewSectionReader(r, start, end-start)); err != nil {
			return err
		}
	}
	return nil
}
