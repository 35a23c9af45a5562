package main

import (
	"math"
	"strings"

	"github.com/sluice/sluice/internal/input"
)

// plain escapes what could move the cursor or fake a line of the report, since
// names and errors come from plugins.
func plain(text string) string { return input.Visible(text, math.MaxInt) }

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
