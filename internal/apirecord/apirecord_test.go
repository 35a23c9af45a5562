package apirecord_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/apirecord"
)

func TestTheRecordOnlyGrows(t *testing.T) {
	path := filepath.Join(t.TempDir(), "api.txt")
	t.Setenv("SLUICE_RECORD_API", "1")
	require.NoError(t, apirecord.Check(path, []string{"b", "a"}))
	require.ErrorContains(t, apirecord.Check(path, []string{"a", "c"}), "gone or changed:\nb")

	t.Setenv("SLUICE_RECORD_API", "")
	require.NoError(t, apirecord.Check(path, []string{"a", "b"}))
	require.ErrorContains(t, apirecord.Check(path, []string{"a"}), "breaking change")
	require.ErrorContains(t, apirecord.Check(path, []string{"a", "b", "c"}), "make api\":\nc")
}
