package input

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// Table yields the rows below a header. A quoted cell may span lines.
type Table struct {
	schema *Schema
	header header
	feed   feed
	csv    *csv.Reader
	cells  []string
	err    error
}

func newTable(lines *Lines, schema *Schema, h header) *Table {
	t := &Table{schema: schema, header: h, feed: feed{lines: lines}}
	t.csv = newCSV(&t.feed, h.separator)
	return t
}

func newCSV(r io.Reader, separator rune) *csv.Reader {
	c := csv.NewReader(r)
	c.Comma, c.FieldsPerRecord, c.ReuseRecord = separator, -1, true
	c.TrimLeadingSpace = separator != '\t' // or it would swallow empty cells
	return c
}

// Next moves to the next row that is not blank. After false, see Err.
func (t *Table) Next() bool {
	for t.err == nil {
		err := t.read()
		switch {
		case errors.Is(err, io.EOF):
			t.err = t.feed.lines.Err()
			return false
		case err != nil:
		case !slices.ContainsFunc(t.cells, func(cell string) bool { return cell != "" }):
			err = t.feed.lines.Skip()
		case len(t.cells) < t.header.width:
			err = fmt.Errorf("the row has %d of the header's %d columns, and begins with %s: is it cut short, or no part of the table?",
				len(t.cells), t.header.width, Excerpt(t.cells[0]))
		case len(t.cells) > t.header.width:
			err = fmt.Errorf("the row has %d columns and the header %d: does a value hold an unquoted %q?",
				len(t.cells), t.header.width, t.header.separator)
		default:
			return true
		}
		if err != nil {
			t.err = t.Fault(err)
		}
	}
	return false
}

func (t *Table) read() (err error) {
	t.feed.start, t.feed.size = 0, 0
	t.cells, err = t.csv.Read()
	if bad, ok := errors.AsType[*csv.ParseError](err); ok {
		err = bad.Err // its line numbers start below the header
	}
	for i, cell := range t.cells {
		t.cells[i] = strings.TrimSpace(cell)
	}
	return err
}

// Has tells whether the header has an optional column.
func (t *Table) Has(column int) bool { return t.header.at[column] >= 0 }

// Cell returns the row's text in a column that the header has.
func (t *Table) Cell(column int) string { return t.cells[t.header.at[column]] }

// Line returns that on which the row begins.
func (t *Table) Line() int {
	if t.feed.start == 0 {
		return t.feed.lines.Number()
	}
	return t.feed.start
}

// Err returns what ended the table early, if anything did.
func (t *Table) Err() error { return t.err }

// Fault places err at the row.
func (t *Table) Fault(err error) error { return t.feed.lines.Fault(t.Line(), err) }

// Bad is the error, with no place, for a cell: its column, its text and then the fault.
func (t *Table) Bad(column int, fault string) error {
	return fmt.Errorf("%s %s %s", t.schema.Name(column), Excerpt(t.Cell(column)), fault)
}

// feed gives the CSV reader one line at a time, so that it is never ahead.
type feed struct {
	lines  *Lines
	buffer []byte
	unread []byte // the end of buffer
	start  int    // the line on which this row began, or 0
	size   int    // of this row so far
}

func (f *feed) Read(p []byte) (int, error) {
	for len(f.unread) == 0 {
		if !f.lines.Next() {
			return 0, io.EOF
		}
		text := f.lines.Bytes()
		switch {
		case f.start != 0:
			f.size++ // a line break within quotes
		case len(text) > 0:
			f.start = f.lines.Number()
		default:
			if err := f.lines.Skip(); err != nil {
				return 0, err
			}
			continue
		}
		if f.size += len(text); f.size > MaxLine {
			return 0, fmt.Errorf("a quote is still open after %d bytes", MaxLine)
		}
		f.buffer = append(append(f.buffer[:0], text...), '\n')
		f.unread = f.buffer
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, nil
}
