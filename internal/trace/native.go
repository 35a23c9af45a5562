package trace

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"

	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/internal/input"
)

// maxText leaves room for some hundred million events.
const maxText = 16 * bytesize.GiB

func readNative(name string, r io.Reader) (*Trace, error) {
	lines, err := input.NewLines(name, r, maxText)
	if err != nil {
		return nil, err
	}
	b := newBuilder(name)
	for lines.Next() {
		if err := parseLine(b, lines.Number(), lines.Bytes()); err != nil {
			return nil, lines.Fault(lines.Number(), err)
		}
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	return b.finish()
}

// parseLine hands b the event on one line of a native trace, if there is one.
func parseLine(b *builder, line int, text []byte) error {
	text, _, _ = bytes.Cut(text, []byte("#"))
	fields := make([][]byte, 0, 5)
	for field := range bytes.FieldsSeq(text) {
		if fields = append(fields, field); len(fields) == cap(fields) {
			break
		}
	}
	switch {
	case len(fields) == 0:
		return nil
	case len(fields) == 2 && bytes.EqualFold(fields[0], []byte("f")):
		id, err := parseNumber("id", fields[1], math.MaxUint64)
		if err != nil {
			return err
		}
		return b.free(line, id)
	case len(fields) == 4 && bytes.EqualFold(fields[0], []byte("a")):
		id, err := parseNumber("id", fields[1], math.MaxUint64)
		if err != nil {
			return err
		}
		size, err := parseNumber("size", fields[2], math.MaxInt64)
		if err != nil {
			return err
		}
		stream, err := parseNumber("stream", fields[3], math.MaxUint64)
		if err != nil {
			return err
		}
		return b.alloc(line, id, int64(size), stream)
	}
	return fmt.Errorf(`expected "a <id> <bytes> <stream>" or "f <id>", found %s`, input.Excerpt(bytes.TrimSpace(text)))
}

// parseNumber reads decimal, or hexadecimal as addresses and handles are
// printed. A leading zero does not mean octal.
func parseNumber(what string, field []byte, limit uint64) (uint64, error) {
	digits, negative := bytes.CutPrefix(field, []byte("-"))
	base := 10
	if len(digits) > 2 && bytes.EqualFold(digits[:2], []byte("0x")) {
		digits, base = digits[2:], 16
	}
	n, err := strconv.ParseUint(string(digits), base, 64)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return 0, fmt.Errorf("%s %s is not a whole number in plain digits", what, input.Excerpt(field))
	case negative:
		return 0, fmt.Errorf("%s %s is negative", what, input.Excerpt(field))
	case err != nil || n > limit:
		return 0, fmt.Errorf("%s %s overflows: the largest is %d", what, input.Excerpt(field), limit)
	}
	return n, nil
}
