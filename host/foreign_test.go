package host

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBytesAreTheMemoryItself(t *testing.T) {
	c := small(1)
	addr, err := c.Alloc(4)
	require.NoError(t, err)
	require.NoError(t, c.Upload(addr, []byte{1, 2, 3, 4}))
	middle := Bytes(addr+1, 2)
	require.Equal(t, []byte{2, 3}, middle)
	require.Equal(t, 2, cap(middle))
	middle[1] = 9
	got := make([]byte, 4)
	require.NoError(t, c.Download(got, addr))
	require.Equal(t, []byte{1, 2, 9, 4}, got)

	require.Nil(t, Bytes(0, 4))
	require.Nil(t, Bytes(addr, 0))
	require.Nil(t, Bytes(addr, -1))
	require.Nil(t, Bytes(math.MaxUint64, 2))
	require.NoError(t, c.Free(addr, 4))
}
