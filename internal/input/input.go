// Package input turns files as people save them into lines of UTF-8, and names
// the place of a fault in them. Traces and request logs both come through it.
package input

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/internal/bytesize"
)

// MaxLine is the length in bytes of the longest line.
const MaxLine = 64 << 10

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

// Lines yields the lines of one input.
type Lines struct {
	name    string
	scanner *bufio.Scanner
	number  int
	size    int64
	maxSize int64
}

// NewLines reads r, which may be gzipped, and is UTF-8 or has a byte-order
// mark. It refuses more than maxSize bytes of text. Every error is an [*Error]
// with the given name.
func NewLines(name string, r io.Reader, maxSize int64) (*Lines, error) {
	plain, err := decompress(r)
	if err != nil {
		return nil, &Error{Name: name, Err: readFault(err)}
	}
	l := &Lines{name: name, maxSize: maxSize}
	l.scanner = bufio.NewScanner(transform.NewReader(plain, unicode.BOMOverride(transform.Nop)))
	l.scanner.Buffer(nil, MaxLine+len("\r\n"))
	l.scanner.Split(l.split)
	return l, nil
}

// Next moves to the next line. After false, see Err.
func (l *Lines) Next() bool {
	if !l.scanner.Scan() {
		return false
	}
	l.number++
	return true
}

// Bytes returns the line without its ending. It is valid until Next.
func (l *Lines) Bytes() []byte { return l.scanner.Bytes() }

// Number returns that of the line, from 1.
func (l *Lines) Number() int { return l.number }

// Err returns what ended the input early, if anything did.
func (l *Lines) Err() error { return l.Fault(l.number+1, nil) }

// Fault places err at a line, or at none if that is 0. A failed read cuts a
// line short, so it takes err's place as the real cause.
func (l *Lines) Fault(line int, err error) error {
	if failed := l.scanner.Err(); failed != nil {
		err = readFault(failed)
	}
	if err == nil {
		return nil
	}
	return &Error{Name: l.name, Line: line, Err: err}
}

func (l *Lines) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	advance, line, err = splitLines(data, atEOF)
	if l.size += int64(advance); l.size > l.maxSize {
		return 0, nil, fmt.Errorf("there is more than %s of text", bytesize.Format(l.maxSize))
	}
	return advance, line, err
}

func decompress(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	magic, err := buffered.Peek(2)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if string(magic) == "\x1f\x8b" {
		return gzip.NewReader(buffered)
	}
	return buffered, nil
}

// splitLines also ends a line at a lone CR, or else one comment could swallow
// the rest of such a file in silence.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	end := bytes.IndexAny(data, "\r\n")
	switch {
	case end > MaxLine, end < 0 && len(data) > MaxLine:
		return 0, nil, bufio.ErrTooLong
	case end < 0 && atEOF && len(data) > 0:
		return len(data), data, nil
	case end < 0, data[end] == '\r' && end == len(data)-1 && !atEOF:
		return 0, nil, nil
	case bytes.HasPrefix(data[end:], []byte("\r\n")):
		return end + 2, data[:end], nil
	}
	return end + 1, data[:end], nil
}

func readFault(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err // Error names the file already
	}
	switch {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("the line is longer than %d bytes: is this the right file?", MaxLine)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the gzip data is truncated: %w", err)
	}
	return err
}
