package input

import (
	"fmt"
	"io"
	"strings"
	"unicode"
)

// splitter cuts rows of CSV into cells without their padding. encoding/csv refuses
// white space after a closing quote.
type splitter struct {
	separator rune
	// more returns the next line of a row whose quote is still open.
	more func() (string, error)
}

func noMore() (string, error) { return "", io.EOF }

// split appends the cells of the row that begins with line.
func (s splitter) split(cells []string, line string) (_ []string, err error) {
	padding := func(r rune) bool { return r != s.separator && unicode.IsSpace(r) }
	for another := true; another; {
		var cell, stray string
		if rest, quoted := strings.CutPrefix(strings.TrimLeftFunc(line, padding), `"`); !quoted {
			cell, line, another = strings.Cut(line, string(s.separator))
		} else if cell, line, err = s.unquote(rest); err != nil {
			return nil, err
		} else if stray, line, another = strings.Cut(line, string(s.separator)); strings.TrimSpace(stray) != "" {
			return nil, fmt.Errorf("%s follows a closing quote: double a quote that is part of a value", Excerpt(stray))
		}
		cells = append(cells, strings.TrimSpace(cell))
	}
	return cells, nil
}

// unquote begins after an opening quote, and ends after the closing one.
func (s splitter) unquote(line string) (cell, rest string, err error) {
	var text strings.Builder
	for {
		part, after, found := strings.Cut(line, `"`)
		text.WriteString(part)
		switch {
		case !found:
			text.WriteByte('\n')
			if line, err = s.more(); err != nil {
				return "", "", err
			}
		case strings.HasPrefix(after, `"`):
			text.WriteByte('"')
			line = after[1:]
		default:
			return text.String(), after, nil
		}
	}
}
