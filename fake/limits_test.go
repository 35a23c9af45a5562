//go:build fake && cgo

package fake_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

func TestSettingAccessIsRefusedPastTheCeilingOnMappings(t *testing.T) {
	r := newRig(t, fake.Config{MaxMappings: 3})
	p := r.create(page)
	first := r.view(p, p)
	r.ok(r.vm.SetAccess(first, 2*page)) // these two are counted already

	second, err := r.vm.Reserve(2 * page)
	r.ok(err)
	r.ok(r.vm.Map(second, page, p))
	r.ok(r.vm.Map(at(second, page), page, p))
	require.ErrorIs(t, r.vm.SetAccess(second, 2*page), device.ErrOutOfMemory)
	require.Equal(t, 4, r.Ledger().Mappings)

	r.ok(r.vm.Unmap(first, page))
	r.ok(r.vm.SetAccess(second, 2*page))
	require.Equal(t, 3, r.Ledger().Mappings)
	require.Equal(t, 4, r.Ledger().PeakMappings)
}

func TestStreamsAndEventsTakeMemory(t *testing.T) {
	for _, face := range []fake.Face{fake.CUDA, fake.XPU4, fake.XPU5, fake.Plugin} {
		t.Run(face.String(), func(t *testing.T) {
			r := newRig(t, fake.Config{Face: face, Memory: 64 * mib, HandleBytes: mib})
			before := r.Ledger()
			rest := (62 - int64(before.Streams+before.Events)) * mib
			block := r.alloc(rest)
			e := r.record(r.stream())

			_, err := r.dev.NewStream(0)
			require.ErrorIs(t, err, device.ErrOutOfMemory)
			_, err = r.dev.NewEvent()
			require.ErrorIs(t, err, device.ErrOutOfMemory)
			_, err = r.dev.Alloc(1)
			require.ErrorIs(t, err, device.ErrOutOfMemory)

			r.ok(r.dev.WaitEvent(e))
			r.ok(r.dev.Free(block, rest))
			r.stream()
		})
	}
}

// A sleep is never shorter than asked, so a lower bound holds on any machine.
func TestOneCallPaysForEachOfItsMappings(t *testing.T) {
	const cost = 2 * time.Millisecond
	r := newRig(t, fake.Config{MappingCost: cost})
	p := r.create(page)
	addr := r.view(p, p, p, p, p)
	for _, call := range []func(device.Addr, int64) error{r.vm.SetAccess, r.vm.Unmap} {
		start := time.Now()
		r.ok(call(addr, 5*page))
		require.GreaterOrEqual(t, time.Since(start), 5*cost)
	}
}
