// Package input turns files as people save them into UTF-8, lines, tables and JSON,
// and names the place of a fault in them. Traces and request logs both come through it.
package input

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/sluice/sluice/internal/bytesize"
)

const (
	// Real files shrink by 3 to 25 times, and a bomb by about 1,000. The ratio shows
	// one long before the limit on size would.
	maxExpansion  = 200
	freeExpansion = 128 * bytesize.MiB

	// headSize is how much of the start of a file decides what it is.
	headSize = 4096

	gzipMagic = "\x1f\x8b"
	utf8Mark  = "\ufeff"
)

// ReadFile hands the file at path to read. A failure to open it is an [*Error].
func ReadFile[T any](path string, read func(name string, r io.Reader) (T, error)) (T, error) {
	f, err := os.Open(path)
	if err != nil {
		var none T
		return none, &Error{Name: path, Err: readFault(err)}
	}
	defer f.Close() //nolint:errcheck // it was only read
	return read(path, f)
}

// Source is an input with its gzip, byte-order mark and UTF-16 or UTF-32 undone.
type Source struct {
	name  string
	r     *bufio.Reader
	meter *meter
}

// Open refuses more than maxSize bytes after decompression. Its errors, and those of
// the Source's views, are [*Error] with the given name.
func Open(name string, r io.Reader, maxSize int64) (*Source, error) {
	file := &meter{r: r, maxSize: maxSize}
	s := &Source{name: name, r: bufio.NewReaderSize(file, MaxLine), meter: file}
	if bytes.HasPrefix(s.head(), []byte(gzipMagic)) {
		unzipped, err := gzip.NewReader(s.r)
		if err != nil {
			return nil, s.Fault(gzipFault(err))
		}
		s.meter = &meter{r: unzipped, maxSize: maxSize, packed: file}
		s.r = bufio.NewReaderSize(s.meter, MaxLine)
	}
	if len(s.head()) == 0 && s.failed() != nil { // such as a directory, which has no lines to name
		return nil, s.Fault(s.failed())
	}
	if wide, unit := wideEncoding(s.head()); wide != nil {
		s.meter = &meter{r: s.r, maxSize: maxSize, unit: unit}
		s.r = bufio.NewReaderSize(wide.NewDecoder().Reader(s.meter), MaxLine)
	}
	// A tool that took the first mark for text adds another.
	for i := 0; i < 2 && bytes.HasPrefix(s.head(), []byte(utf8Mark)); i++ {
		_, _ = s.r.Discard(len(utf8Mark)) // it is in the buffer
	}
	return s, nil
}

func (s *Source) Read(p []byte) (int, error) { return s.r.Read(p) }

// Fault names the input in an error that concerns no one line.
func (s *Source) Fault(err error) error { return &Error{Name: s.name, Err: err} }

func (s *Source) head() []byte {
	head, _ := s.r.Peek(headSize) // the meter repeats an error at the next read
	return head
}

// failed is what stopped the reading, unless that was the end.
func (s *Source) failed() error {
	if errors.Is(s.meter.err, io.EOF) {
		return nil
	}
	return s.meter.err
}

// wideEncoding knows UTF-16 with no mark by the zeros in two ASCII characters.
func wideEncoding(head []byte) (_ encoding.Encoding, unit int64) {
	marked := func(mark string) bool { return bytes.HasPrefix(head, []byte(mark)) }
	ascii := func(low, high int) bool {
		return len(head) >= 4 && head[high]|head[high+2] == 0 && min(head[low], head[low+2]) >= '\t' && head[low]|head[low+2] < 0x80
	}
	switch {
	case marked("\xff\xfe\x00\x00"), marked("\x00\x00\xfe\xff"):
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), 4
	case marked("\xff\xfe"), ascii(0, 1):
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), 2
	case marked("\xfe\xff"), ascii(1, 0):
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), 2
	}
	return nil, 0
}

// meter enforces the limits on size, and puts failures in the user's words.
type meter struct {
	r             io.Reader
	size, maxSize int64
	packed        *meter // what r decompresses, if it does
	unit          int64  // the bytes of a code unit, if r is UTF-16 or UTF-32
	err           error
}

func (m *meter) Read(p []byte) (int, error) {
	if m.err != nil {
		return 0, m.err
	}
	n, err := m.r.Read(p)
	m.size += int64(n)
	switch {
	case m.size > m.maxSize:
		n -= int(m.size - m.maxSize)
		m.err = fmt.Errorf("there is more than %s of data", bytesize.Format(m.maxSize))
	case m.unit > 0 && m.size%m.unit != 0 && errors.Is(err, io.EOF):
		m.err = fmt.Errorf("the UTF-%d text is truncated within a character", 8*m.unit)
	case m.packed == nil:
		m.err = readFault(err)
	case m.size > freeExpansion && m.size > maxExpansion*m.packed.size:
		m.err = fmt.Errorf("the gzip data expands more than %d times, to over %s: if it is genuine, decompress it first",
			maxExpansion, bytesize.Format(freeExpansion))
	default:
		m.err = gzipFault(err)
	}
	return n, m.err
}

func readFault(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err // Error names the file already
	}
	return err
}

func gzipFault(err error) error {
	_, corrupt := errors.AsType[flate.CorruptInputError](err)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the gzip data is truncated: %w", err)
	case corrupt, errors.Is(err, gzip.ErrChecksum), errors.Is(err, gzip.ErrHeader):
		return fmt.Errorf("the gzip data is damaged: %w", err)
	}
	return err
}
