// Package label makes a user's name fit for a metric or a profile.
package label

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxBytes is the longest name that is kept whole.
const maxBytes = 128

// Of returns a short, printable name as it is. Any other is quoted, and if it is
// long, cut and given a hash, so that different names keep different labels.
func Of(name string) string {
	switch {
	case len(name) > maxBytes:
		sum := sha256.Sum256([]byte(name))
		return fmt.Sprintf("%q...%x", strings.ToValidUTF8(name[:maxBytes/2], ""), sum[:8])
	case strings.HasPrefix(name, `"`) || !utf8.ValidString(name) || strings.ContainsFunc(name, unprintable):
		return strconv.Quote(name)
	}
	return name
}

func unprintable(r rune) bool { return !strconv.IsPrint(r) }
