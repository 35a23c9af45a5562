package input

import (
	"errors"
	"fmt"
	"slices"
)

// Table yields the rows below a header. A quoted cell may span lines.
type Table struct {
	schema   *Schema
	header   header
	lines    *Lines
	splitter splitter
	err      error

	// Of the row.
	cells      []string
	line, size int
}

func newTable(lines *Lines, schema *Schema, h header) *Table {
	t := &Table{schema: schema, header: h, lines: lines, line: h.line}
	t.splitter = splitter{h.separator, t.continueRow}
	return t
}

// Next moves to the next row that is not blank. After false, see Err.
func (t *Table) Next() bool {
	for t.err == nil {
		if !t.lines.Next() {
			t.err = t.lines.Err()
			return false
		}
		t.line, t.size = t.lines.Number(), len(t.lines.Bytes())
		var err error
		switch t.cells, err = t.splitter.split(t.cells[:0], string(t.lines.Bytes())); {
		case err != nil:
		case filled(t.cells) == 0:
			err = t.lines.Skip()
		default:
			if err = t.fitRow(); err == nil {
				return true
			}
		}
		if err != nil {
			t.err = t.Fault(err)
		}
	}
	return false
}

func (t *Table) continueRow() (string, error) {
	if !t.lines.Next() {
		return "", errors.New("a quote is still open at the end of the file")
	}
	if t.size += 1 + len(t.lines.Bytes()); t.size > MaxLine {
		return "", fmt.Errorf("a quote is still open after %d bytes", MaxLine)
	}
	return string(t.lines.Bytes()), nil
}

// fitRow gives each of the header's columns its cell.
func (t *Table) fitRow() error {
	names := t.header.names
	// Tabs may only line up the columns. A leading cell with no name is a data frame's index.
	if t.header.separator == '\t' && filled(t.cells) == filled(names) && (names[0] != "" || t.cells[0] == "") {
		if t.fitsTwoWays() {
			return errors.New("the row is ambiguous, as its tabs may line up columns or part empty ones: name every column, and use one tab between them")
		}
		t.realign()
	}
	switch {
	case len(t.cells) < len(names):
		return fmt.Errorf("the row has %d of the header's %d columns, and begins with %s: is it cut short, or no part of the table?",
			len(t.cells), len(names), Excerpt(t.cells[0]))
	case len(t.cells) > len(names):
		return fmt.Errorf("the row has %d columns and the header %d: does a value hold an unquoted %q?",
			len(t.cells), len(names), t.header.separator)
	case slices.Equal(t.cells, names):
		return errors.New("the header comes again: keep each log in a file of its own")
	}
	return nil
}

// fitsTwoWays tells whether the row has all that is needed as it stands, and realign would change that.
func (t *Table) fitsTwoWays() (differs bool) {
	if len(t.cells) != len(t.header.names) {
		return false
	}
	for _, at := range t.header.at {
		if at < 0 {
			continue
		}
		if t.cells[at] == "" {
			return false
		}
		differs = differs || filled(t.cells[:at]) != filled(t.header.names[:at])
	}
	return differs
}

// realign puts the cells that have text below the columns that have names.
func (t *Table) realign() {
	t.cells = slices.DeleteFunc(t.cells, func(cell string) bool { return cell == "" })
	last := len(t.cells) - 1
	t.cells = append(t.cells, make([]string, len(t.header.names)-len(t.cells))...)
	for i, name := range slices.Backward(t.header.names) {
		if name != "" {
			t.cells[i], t.cells[last] = t.cells[last], t.cells[i]
			last--
		}
	}
}

func filled(cells []string) (n int) {
	for _, cell := range cells {
		if cell != "" {
			n++
		}
	}
	return n
}

// Has tells whether the header has an optional column.
func (t *Table) Has(column int) bool { return t.header.at[column] >= 0 }

// Cell returns the row's text in a column that the header has.
func (t *Table) Cell(column int) string { return t.cells[t.header.at[column]] }

// Line returns that on which the row begins.
func (t *Table) Line() int { return t.line }

// Err returns what ended the table early, if anything did.
func (t *Table) Err() error { return t.err }

// Fault places err at the row.
func (t *Table) Fault(err error) error { return t.lines.Fault(t.Line(), err) }

// Bad is the error, with no place, for a cell: its column, its text and then the fault.
func (t *Table) Bad(column int, fault string) error {
	return fmt.Errorf("%s %s %s", t.schema.Name(column), Excerpt(t.Cell(column)), fault)
}
