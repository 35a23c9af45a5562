package apirecord_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/apirecord"
)

const (
	kept    = "memory: func New() *Pool"
	trim    = "memory: method (*Pool) Trim() error"
	newTrim = "memory: method (*Pool) Trim(context.Context) error"
)

// newRecord returns the path of a record of kept and trim, in a tree with that changelog.
func newRecord(t *testing.T, changelog string) string {
	root := t.TempDir()
	path := filepath.Join(root, "api", "formats", "go.txt")
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(kept+"\n"+trim+"\n"), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(root, "CHANGELOG.md"), []byte(changelog), 0o644))
	return path
}

func requireRecord(t *testing.T, path, want string) {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, want, string(text))
}

func removed(line string) string { return "  ```removed\n  " + line + "\n  ```\n" }

func TestANewLineIsRecordedOnlyByMakeAPI(t *testing.T) {
	path := newRecord(t, "")
	t.Setenv("SLUICE_RECORD_API", "")
	require.NoError(t, apirecord.Check(path, []string{trim, kept}))
	require.ErrorContains(t, apirecord.Check(path, []string{trim, kept, "a"}), "make api\":\n+a")
	requireRecord(t, path, kept+"\n"+trim+"\n")

	t.Setenv("SLUICE_RECORD_API", "1")
	require.NoError(t, apirecord.Check(path, []string{trim, kept, "a"}))
	requireRecord(t, path, "a\n"+kept+"\n"+trim+"\n")
}

func TestALineThatTheChangelogNamesMayGoOrChange(t *testing.T) {
	for want, now := range map[string][]string{kept + "\n": {kept}, kept + "\n" + newTrim + "\n": {kept, newTrim}} {
		path := newRecord(t, "# Changelog\n\n## After b\n\n### Memory\n\n- Pass a context.\n"+removed(trim)+"\n## After a\n")
		t.Setenv("SLUICE_RECORD_API", "")
		err := apirecord.Check(path, now)
		require.ErrorContains(t, err, "make api\":\n-"+trim)

		t.Setenv("SLUICE_RECORD_API", "1")
		require.NoError(t, apirecord.Check(path, now))
		requireRecord(t, path, want)
	}
}

func TestALineThatTheChangelogDoesNotNameMustStay(t *testing.T) {
	for name, changelog := range map[string]string{
		"an empty changelog":       "",
		"a mention in prose":       "## After b\n- Call `memory.Pool.Trim`, which is `" + trim + "`, sooner.\n",
		"another kind of block":    "## After b\n```text\n" + trim + "\n```\n",
		"a line after the block":   "## After b\n" + removed("other") + trim + "\n",
		"a part of the line":       "## After b\n" + removed("memory: method (*Pool) Trim"),
		"a longer line":            "## After b\n" + removed(trim+", bool"),
		"the new form of the line": "## After b\n" + removed(newTrim),
		"an older section":         "## After b\n- Nothing.\n## After a\n" + removed(trim),
		"no section":               "# Changelog\n" + removed(trim) + "## After b\n",
	} {
		t.Run(name, func(t *testing.T) {
			path := newRecord(t, changelog)
			for _, recording := range []string{"", "1"} {
				t.Setenv("SLUICE_RECORD_API", recording)
				err := apirecord.Check(path, []string{kept, newTrim})
				require.ErrorContains(t, err, "newest section of CHANGELOG.md")
				require.ErrorContains(t, err, "```removed\n"+trim+"\n```")
				requireRecord(t, path, kept+"\n"+trim+"\n")
			}
		})
	}
}

func TestNamingOneLineExcusesNoOther(t *testing.T) {
	t.Setenv("SLUICE_RECORD_API", "1")
	path := newRecord(t, "## After b\n"+removed(trim))
	require.ErrorContains(t, apirecord.Check(path, nil), "```removed\n"+kept+"\n```")
	requireRecord(t, path, kept+"\n"+trim+"\n")
}
