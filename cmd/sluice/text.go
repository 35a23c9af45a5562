package main

import (
	"strconv"
	"strings"
	"unicode"
)

// plain escapes what could move the cursor or fake a line of the report, since
// names and errors come from plugins.
func plain(text string) string {
	var b strings.Builder
	for _, r := range text { // a byte that is not UTF-8 comes as U+FFFD
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// plainLines is plain for a text that may have several lines.
func plainLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = plain(line)
	}
	return strings.Join(lines, "\n")
}

// indented keeps a text's later lines from passing for lines of the report.
func indented(text string, columns int) string {
	return strings.ReplaceAll(plainLines(text), "\n", "\n"+strings.Repeat(" ", columns))
}
