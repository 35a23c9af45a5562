//go:build fake && cgo

package dlpack

import (
	"context"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
)

func init() {
	add := func(name string, config fake.Config, card, pinned deviceType) {
		targets = append(targets, target{name, func(t *testing.T) string { return fake.New(t, config).Spec() }, card, pinned})
	}
	add("cuda", fake.Config{}, deviceCUDA, deviceCUDAHost)
	add("xre 4", fake.Config{Face: fake.XPU4}, deviceExt, deviceCPU)
	add("xre 5", fake.Config{Face: fake.XPU5}, deviceExt, deviceCPU)
	add("plugin", fake.Config{Face: fake.Plugin}, deviceExt, deviceCPU)
}

func newSimRig(t *testing.T) (*rig, *fake.Sim) {
	sim := fake.New(t, fake.Config{})
	return newRig(t, target{spec: func(*testing.T) string { return sim.Spec() }, card: deviceCUDA}), sim
}

func TestImportIsDeletedOnlyAfterOurWork(t *testing.T) {
	r, sim := newSimRig(t)
	o := r.offer()
	x := r.must(Import(r.theirs, o.pointer()))
	resume := sim.PauseStream(r.ours.Handle())
	defer resume()
	require.NoError(t, r.ours.Fill(x.Buffer(), 1))
	waits := sim.Ledger().Calls[fake.EventWait]
	require.NoError(t, x.Free())
	for sim.Ledger().Calls[fake.EventWait] == waits && o.deletions.Load() == 0 {
		require.NoError(t, r.ctx.Err())
		runtime.Gosched()
	}
	require.Zero(t, o.deletions.Load())
	resume()
	r.awaitDeletion(o)
}

// The simulator fails the test for any two accesses that are not ordered.
func TestConsumerIsOrderedBothWays(t *testing.T) {
	for name, c := range map[string]struct {
		export func(context.Context, *memory.Stream, tensor.Tensor) (unsafe.Pointer, error)
		remove func(unsafe.Pointer)
		writes bool
	}{"versioned": {Export, Delete, true}, "legacy": {ExportLegacy, DeleteLegacy, true}, "read-only": {ExportReadOnly, Delete, false}} {
		t.Run(name, func(t *testing.T) {
			r, _ := newSimRig(t)
			x, use := r.counting(4), fake.Read
			if c.writes {
				use = fake.Write
			}
			p, err := c.export(t.Context(), r.theirs, x)
			require.NoError(t, err)
			require.NoError(t, r.theirs.Launch(func(h device.Stream) error { return fake.Kernel(h, nil, use(x.Addr(), x.Size())) }))
			c.remove(p)
			r.floats(x)
			require.NoError(t, r.ours.Fill(x.Buffer(), 0))
		})
	}
}

func TestUnpinnedMemoryIsNotCUDAHost(t *testing.T) {
	r, _ := newSimRig(t)
	pool, err := memory.New(unpinning{r.dev}, memory.Config{})
	require.NoError(t, err)
	s, err := pool.NewStream(memory.StreamConfig{})
	require.NoError(t, err)
	b, err := pool.AllocHost(s, 1)
	require.NoError(t, err)
	require.Equal(t, dlDevice{deviceType: deviceCPU}, deviceOf(r.must(tensor.FromBuffer(b, tensor.Uint8, 1))))
	require.NoError(t, b.Free())
	require.NoError(t, pool.Close())
}

type unpinning struct{ device.Device }

func (unpinning) Capabilities() device.Capabilities { return device.Capabilities{} }

func TestPinnedExportGivesUpWithItsContext(t *testing.T) {
	r, sim := newSimRig(t)
	b, err := r.pool.AllocHost(r.ours, 16)
	require.NoError(t, err)
	x := r.counting(4)
	defer sim.Pause()()
	require.NoError(t, r.ours.Copy(b, x.Buffer()))
	ctx, cancel := context.WithTimeout(r.ctx, 10*time.Millisecond)
	defer cancel()
	_, err = Export(ctx, r.theirs, r.must(tensor.FromBuffer(b, tensor.Float32, 4)))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, b.Free())
}

// DLPack calls card 0 of every vendor but NVIDIA kDLExtDev 0.
func TestOurOwnExportIsRefusedOnAnotherVendorsCard(t *testing.T) {
	on := func(spec string) *rig { return newRig(t, target{spec: func(*testing.T) string { return spec }}) }
	xpu, plugin := on("xpu:0"), on("fake:0")
	x := xpu.counting(4)

	p, err := Export(t.Context(), xpu.theirs, x)
	require.NoError(t, err)
	_, err = Import(plugin.theirs, p)
	require.ErrorIs(t, err, memory.ErrInvalid)
	require.ErrorContains(t, err, "on xpu:0, and the stream on fake:0")

	p, err = ExportLegacy(t.Context(), xpu.theirs, x)
	require.NoError(t, err)
	_, err = ImportLegacy(plugin.theirs, p)
	require.ErrorIs(t, err, memory.ErrInvalid)
}
