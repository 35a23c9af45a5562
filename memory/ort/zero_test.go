package ort_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/ort"
)

func TestAllocatorThatWasNeverMade(t *testing.T) {
	for _, a := range []*ort.Allocator{nil, new(ort.Allocator)} {
		for _, err := range []error{a.Load(func() error { return nil }), a.Err(), a.Close()} {
			require.ErrorIs(t, err, memory.ErrInvalid)
		}
		require.Zero(t, a.Stats())
		require.Zero(t, a.Overdraft())
		require.Nil(t, a.ProviderOptions())
	}
}
