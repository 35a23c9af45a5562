package apirecord

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const (
	changelogName = "CHANGELOG.md"
	fence         = "```"
	removedFence  = fence + "removed"
)

// readChangelog reads the changelog in the nearest directory above a record.
func readChangelog(record string) (string, error) {
	dir, err := filepath.Abs(record)
	if err != nil {
		return "", err
	}
	for dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		if text, err := os.ReadFile(filepath.Join(dir, changelogName)); !errors.Is(err, fs.ErrNotExist) {
			return string(text), err
		}
	}
	return "", fmt.Errorf("no directory above %s has a %s", record, changelogName)
}

// removedLines returns what the "removed" blocks of the first section hold. Only
// those count, because upgrade steps also mention names that stay.
func removedLines(changelog string) (lines []string) {
	_, section, _ := strings.Cut("\n"+changelog, "\n## ")
	section, _, _ = strings.Cut(section, "\n## ")
	inBlock := false
	for line := range strings.Lines(section) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, fence) {
			inBlock = line == removedFence
		} else if inBlock {
			lines = append(lines, line)
		}
	}
	return lines
}
