package chunked

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestListAcrossChunks(t *testing.T) {
	var (
		list List[int]
		want []int
	)
	require.Empty(t, list.Slice())
	for i := range 2*chunk + 1 {
		want = append(want, list.Add(i))
	}
	require.Equal(t, want, list.Slice())
	require.Equal(t, len(want), list.Len())
	for _, i := range []int{0, chunk - 1, chunk, 2 * chunk} {
		require.Equal(t, i, *list.At(i))
	}
}
