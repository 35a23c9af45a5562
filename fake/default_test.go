//go:build fake && cgo

package fake_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/fake"
)

func TestDefaultViolationsAreOnlyThoseOfTheDefaultDevices(t *testing.T) {
	leak := func(spec string) {
		dev, err := sluice.Open(spec)
		require.NoError(t, err)
		_, err = dev.NewStream(0)
		require.NoError(t, err)
		require.NoError(t, dev.Close())
	}
	earlier := len(fake.DefaultViolations()) // they last as long as the process
	if earlier == 100 {
		t.Skip("earlier runs have filled the list")
	}
	var o owner
	leak(fake.New(&o, fake.Config{}).Spec())
	require.NotEmpty(t, o.end())
	leak("cuda:1")
	require.Equal(t, []fake.Violation{{Kind: fake.Leak, Text: "cuda:1: 1 stream(s) left when the device was closed"}}, fake.DefaultViolations()[earlier:])
}
