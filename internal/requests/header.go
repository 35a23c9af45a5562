package requests

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice/sluice/internal/input"
)

// maxTitle is how many lines may stand above the header.
const maxTitle = 100

type column int

const (
	timeColumn column = iota
	contextColumn
	generatedColumn
	columns
)

func (c column) String() string {
	return [columns]string{"TIMESTAMP", "ContextTokens", "GeneratedTokens"}[c]
}

// columnNames are in lower case, with only their letters and digits.
var columnNames = map[string]column{
	"timestamp":     timeColumn,
	"contexttokens": contextColumn, "prompttokens": contextColumn, "inputtokens": contextColumn,
	"generatedtokens": generatedColumn, "completiontokens": generatedColumn, "outputtokens": generatedColumn,
}

// header is a line read as the names of columns.
type header struct {
	line      int
	separator rune
	width     int
	at        [columns]int // -1 if absent
	found     int          // how many are not
	twice     error
}

// findHeader leaves lines at the first one that names every column.
func findHeader(lines *input.Lines) (header, error) {
	var (
		best      header
		first     string
		firstLine int
	)
	for lines.Number() <= maxTitle && lines.Next() {
		text := lines.Bytes()
		if firstLine == 0 && len(bytes.TrimSpace(text)) > 0 {
			first, firstLine = input.Excerpt(text), lines.Number()
		}
		for _, separator := range ",;\t" {
			if h := readHeader(text, separator); h.found > best.found {
				best, best.line = h, lines.Number()
			}
		}
		if best.found == int(columns) {
			if best.twice != nil {
				return best, lines.Fault(best.line, best.twice)
			}
			return best, nil
		}
	}
	switch {
	case lines.Err() != nil:
		return best, lines.Err()
	case best.found > 0:
		return best, lines.Fault(best.line, fmt.Errorf("the header has no column %s", column(slices.Index(best.at[:], -1))))
	case firstLine == 0 && lines.Number() <= maxTitle:
		return best, lines.Fault(0, errors.New("the file is empty"))
	case firstLine == 0:
		return best, lines.Fault(0, fmt.Errorf("there is no header below the first %d lines, which are blank", maxTitle))
	}
	return best, lines.Fault(firstLine, fmt.Errorf(`this is no request log: expected the header "%s,%s,%s", found %s`,
		timeColumn, contextColumn, generatedColumn, first))
}

func readHeader(text []byte, separator rune) header {
	cells, err := newCSV(bytes.NewReader(text), separator).Read()
	if err != nil {
		return header{} // a title need not be CSV
	}
	h := header{separator: separator, width: len(cells), at: [columns]int{-1, -1, -1}}
	for i, cell := range cells {
		switch c, known := columnNames[strings.Map(fold, cell)]; {
		case !known:
		case h.at[c] >= 0:
			h.twice = fmt.Errorf("the header is ambiguous: columns %d and %d both give %s", h.at[c]+1, i+1, c)
		default:
			h.at[c] = i
			h.found++
		}
	}
	return h
}

func fold(r rune) rune {
	if unicode.IsLetter(r) || unicode.IsDigit(r) {
		return unicode.ToLower(r)
	}
	return -1
}
