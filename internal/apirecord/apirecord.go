// Package apirecord holds a test's listing of some public names against the record
// of them in api/.
package apirecord

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// Check fails if a line of the record at path is missing from now, which breaks
// users, or if now has one that is not recorded. With SLUICE_RECORD_API set it adds
// those instead. It never takes a line away.
func Check(path string, now []string) error {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	recorded := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	if gone := without(recorded, now); len(gone) > 0 {
		return fmt.Errorf("breaking change: %s promises these, which are gone or changed:\n%s", path, strings.Join(gone, "\n"))
	}
	added := without(now, recorded)
	switch {
	case len(added) == 0:
		return nil
	case os.Getenv("SLUICE_RECORD_API") == "":
		return fmt.Errorf("%s lacks these; if they are meant for good, run \"make api\":\n%s", path, strings.Join(added, "\n"))
	}
	all := slices.Compact(slices.Sorted(slices.Values(now)))
	return os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644)
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}
