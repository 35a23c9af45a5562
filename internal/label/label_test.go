package label_test

import (
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/label"
)

func TestPlainNamesStay(t *testing.T) {
	for _, name := range []string{"", "llama/kv", "模型 7B", `a"b\c`, strings.Repeat("x", 128)} {
		require.Equal(t, name, label.Of(name))
	}
}

func TestOddNamesStayApartAndPrintable(t *testing.T) {
	long := strings.Repeat("模", 1000)
	names := []string{"a\nb", "\x1b[2J", "\xff", "\xfe", "\ufffd", "\u202e", long, long + "1", long + "2", strings.Repeat("\x00", 128)}
	for _, name := range names { // each one's label is a name too
		names = append(names, label.Of(name)+" ", `"`+name)
	}
	names = append(names, label.Of("a\nb"), label.Of(long))

	seen := make(map[string]string)
	for _, name := range names {
		got := label.Of(name)
		require.True(t, utf8.ValidString(got), "%q", got)
		require.False(t, strings.ContainsFunc(got, func(r rune) bool { return !strconv.IsPrint(r) }), "%q", got)
		require.LessOrEqual(t, len(got), 4*128+2)
		require.NotContains(t, seen, got)
		seen[got] = name
	}
}
