package requests

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/internal/input"
)

// Limits of one log. A week of a large public service is 27 million rows.
const (
	maxText     = 4 * bytesize.GiB
	maxRequests = 50_000_000
	maxTokens   = 1_000_000_000
)

// Read reads a log in CSV, and calls it name in messages. The requests are in
// the order of its rows. Every error is an [*input.Error].
func Read(name string, r io.Reader) ([]Request, error) {
	lines, err := input.NewLines(name, r, maxText)
	if err != nil {
		return nil, err
	}
	head, err := findHeader(lines)
	if err != nil {
		return nil, err
	}
	var (
		log   []Request
		times clock
		rows  = newRows(lines, head.separator)
	)
	for {
		cells, line, err := rows.next()
		switch {
		case errors.Is(err, io.EOF):
			return finish(lines, log, &times)
		case err != nil:
			return nil, lines.Fault(line, err)
		case !slices.ContainsFunc(cells, func(cell string) bool { return cell != "" }):
			continue
		case len(log) == maxRequests:
			return nil, lines.Fault(line, fmt.Errorf("more than %d requests", maxRequests))
		}
		req, err := head.parse(cells)
		if err == nil {
			err = times.add(line, cells[head.at[timeColumn]])
		}
		if err != nil {
			return nil, lines.Fault(line, err)
		}
		log = append(log, req)
	}
}

func finish(lines *input.Lines, log []Request, times *clock) ([]Request, error) {
	if err := lines.Err(); err != nil {
		return nil, err
	}
	if len(log) == 0 {
		return nil, lines.Fault(lines.Number(), errors.New("there is a header, but no request below it"))
	}
	micros, err := times.result()
	if err != nil {
		return nil, lines.Fault(times.firstLine, err)
	}
	for i := range log {
		log[i].Time = micros[i]
	}
	return log, nil
}

// parse reads all of a row but its time.
func (h header) parse(cells []string) (req Request, err error) {
	switch {
	case len(cells) < h.width:
		return req, fmt.Errorf("the row has %d of the header's %d columns, and begins with %s: is it cut short, or no request?",
			len(cells), h.width, input.Excerpt([]byte(cells[0])))
	case len(cells) > h.width:
		return req, fmt.Errorf("the row has %d columns and the header %d: does a value hold an unquoted %q?", len(cells), h.width, h.separator)
	}
	if req.Context, err = parseTokens(contextColumn, cells[h.at[contextColumn]]); err != nil {
		return req, err
	}
	req.Generated, err = parseTokens(generatedColumn, cells[h.at[generatedColumn]])
	return req, err
}

var (
	grouped = regexp.MustCompile(`^[1-9]\d{0,2}([.,]\d{3})+$`)
	decimal = regexp.MustCompile(`^[-+]?\d+(\.\d+)?([eE][-+]?\d+)?$`)
)

// parseTokens also takes 12.0 and 1.2e1, as data frames write them.
func parseTokens(c column, cell string) (int32, error) {
	if n, err := strconv.ParseUint(cell, 10, 32); err == nil && n <= maxTokens {
		return int32(n), nil
	}
	n, _ := strconv.ParseFloat(cell, 64) // the syntax is checked below, and an overflow is infinite
	var fault string
	switch {
	case grouped.MatchString(cell):
		fault = "is ambiguous: write it without a separator"
	case !decimal.MatchString(cell):
		fault = "is not a number in plain digits"
	case n < 0:
		fault = "is negative"
	case n > maxTokens:
		fault = fmt.Sprintf("is more than %d", maxTokens)
	case n != float64(int32(n)):
		fault = "is not a whole number"
	default:
		return int32(n), nil
	}
	return 0, fmt.Errorf("%s %s %s", c, input.Excerpt([]byte(cell)), fault)
}

// rows splits lines into cells. A quoted cell may span lines.
type rows struct {
	lines  *input.Lines
	csv    *csv.Reader
	buffer []byte
	unread []byte // the end of buffer
	start  int    // the line on which this row began, or 0
	size   int    // of this row so far
}

func newRows(lines *input.Lines, separator rune) *rows {
	r := &rows{lines: lines}
	r.csv = newCSV(r, separator)
	return r
}

func newCSV(r io.Reader, separator rune) *csv.Reader {
	c := csv.NewReader(r)
	c.Comma, c.FieldsPerRecord, c.ReuseRecord = separator, -1, true
	c.TrimLeadingSpace = separator != '\t' // or it would swallow empty cells
	return c
}

func (r *rows) next() (cells []string, line int, err error) {
	r.start, r.size = 0, 0
	cells, err = r.csv.Read()
	if bad, ok := errors.AsType[*csv.ParseError](err); ok {
		err = bad.Err // its line numbers start below the header
	}
	for i, cell := range cells {
		cells[i] = strings.TrimSpace(cell)
	}
	return cells, r.start, err
}

// Read gives the CSV reader one line at a time, so that it is never ahead.
func (r *rows) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		if !r.lines.Next() {
			return 0, io.EOF
		}
		text := r.lines.Bytes()
		if r.start == 0 && len(text) > 0 {
			r.start = r.lines.Number()
		} else if r.start != 0 {
			r.size++ // a line break within quotes
		}
		if r.size += len(text); r.size > input.MaxLine {
			return 0, fmt.Errorf("a quote is still open after %d bytes", input.MaxLine)
		}
		r.buffer = append(append(r.buffer[:0], text...), '\n')
		r.unread = r.buffer
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
