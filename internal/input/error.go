package input

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Error is a fault in an input.
type Error struct {
	Name string
	Line int // from 1, or 0 if the fault concerns the whole input
	Err  error
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %v", Printable(e.Name), e.Err)
	}
	return fmt.Sprintf("%s:%d: %v", Printable(e.Name), e.Line, e.Err)
}

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// Printable quotes a name from the user if it needs escapes. Others stay bare, so that
// editors and terminals recognise name:line.
func Printable(name string) string {
	if quoted := fmt.Sprintf("%q", name); name == "" || quoted[1:len(quoted)-1] != name {
		return quoted
	}
	return name
}

// Excerpt makes input of any length and content safe to print.
func Excerpt[T string | []byte](text T) string {
	const most = 48
	if len(text) > most {
		return strconv.Quote(string(text[:most])) + "..."
	}
	return strconv.Quote(string(text))
}

// Visible cuts text to about most bytes, and spells out the characters that
// would hide or reorder others.
func Visible(text string, most int) string {
	var b strings.Builder
	for _, r := range text {
		switch {
		case b.Len() >= most:
			return b.String() + "…"
		case unicode.IsPrint(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
