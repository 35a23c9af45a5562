package trace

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
)

// MaxLine is the length in bytes of the longest line, comment included.
const MaxLine = 64 << 10

// ReadFile reads the trace at path. Every error is an [*Error].
func ReadFile(path string) (*Trace, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, &Error{Name: path, Err: readFault(err)}
	}
	defer f.Close() //nolint:errcheck // it was only read
	return Read(path, f)
}

// Read reads a native trace, which may be gzipped, and calls it name in
// messages. Every error is an [*Error].
func Read(name string, r io.Reader) (*Trace, error) {
	plain, err := decompress(r)
	if err != nil {
		return nil, &Error{Name: name, Err: readFault(err)}
	}
	lines := bufio.NewScanner(transform.NewReader(plain, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, MaxLine+len("\r\n"))
	lines.Split(splitLines)

	b := newBuilder(name)
	line := 1
	for ; lines.Scan(); line++ {
		if err := parseLine(b, line, lines.Bytes()); err != nil {
			// A failed read cuts a line short, and is then the real cause.
			if lines.Err() != nil {
				break
			}
			return nil, &Error{Name: name, Line: line, Err: err}
		}
	}
	if err := lines.Err(); err != nil {
		return nil, &Error{Name: name, Line: line, Err: readFault(err)}
	}
	return b.finish()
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
		return fmt.Errorf("the line is longer than %d bytes: is this a trace?", MaxLine)
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the gzip data is truncated: %w", err)
	}
	return err
}
