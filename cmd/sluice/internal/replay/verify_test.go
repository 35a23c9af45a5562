package replay

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

func TestVerifyReadsEveryBlockBack(t *testing.T) {
	const blocks = 8 * batchBlocks // each stream reuses a batch
	res, err := Run(t.Context(), churn(t, blocks), Config{Device: openHost(t), Verify: true, Passes: 2})
	require.NoError(t, err)
	assert.EqualValues(t, 2*blocks, res.VerifiedBlocks)
}

// nested hands out its second allocation inside its first.
type nested struct {
	device.Device
	first device.Addr
}

func (d *nested) Alloc(size int64) (addr device.Addr, err error) {
	if d.first != 0 {
		return d.first + device.Addr(page), nil
	}
	d.first, err = d.Device.Alloc(size)
	return d.first, err
}

func (d *nested) Free(addr device.Addr, size int64) error {
	if addr != d.first {
		return nil
	}
	return d.Device.Free(addr, size)
}

func TestOverlapFromTheDriverNamesItsLine(t *testing.T) {
	tr := parse(t, "a 1 %d 0\na 2 %d 0\n", 16*mib, 4*mib)
	_, err := measure(t.Context(), tr, Config{Device: &nested{Device: openHost(t)}, Verify: true, NoVMM: true})
	require.ErrorContains(t, err, "t.trace:2: ")
	assert.ErrorContains(t, err, "overlap")
}

// The pool refuses a driver's overlap, so the test plays a pool that errs.
func TestVerifyFindsOverlapAwayFromTheEnds(t *testing.T) {
	pool, err := memory.New(openHost(t), memory.Config{})
	require.NoError(t, err)
	s, err := pool.NewStream(memory.StreamConfig{})
	require.NoError(t, err)
	outer, err := pool.Alloc(s, 4096)
	require.NoError(t, err)
	inner, err := outer.Slice(1024, 512)
	require.NoError(t, err)

	tr := parse(t, "a 1 4096 0\na 2 512 0\n")
	v := newVerifier(&player{trace: tr, pool: pool, streams: []*memory.Stream{s}, slots: []memory.Buffer{outer, inner}})
	require.NoError(t, v.afterAlloc(t.Context(), 0))
	err = v.afterAlloc(t.Context(), 1)
	assert.ErrorIs(t, err, ErrCorrupt)
	assert.ErrorContains(t, err, "overlaps the live block")
	assert.NoError(t, errors.Join(outer.Free(), pool.Close()))
}

// aliased puts one page of physical memory behind a page of every allocation,
// so addresses alone show nothing wrong.
type aliased struct {
	device.Device
	t      *testing.T
	shared device.Physical
	at     int64 // the offset of the shared page
}

func (d aliased) Alloc(size int64) (device.Addr, error) {
	v := d.Capabilities().Virtual
	base, err := v.Reserve(size)
	require.NoError(d.t, err)
	for offset := int64(0); offset < size; offset += page {
		p := d.shared
		if offset != d.at {
			p, err = v.Create(page)
			require.NoError(d.t, err)
			d.t.Cleanup(func() { assert.NoError(d.t, v.Release(p)) })
		}
		require.NoError(d.t, v.Map(base+device.Addr(offset), page, p))
	}
	return base, v.SetAccess(base, size)
}

func (d aliased) Free(addr device.Addr, size int64) error {
	v := d.Capabilities().Virtual
	require.NoError(d.t, v.Unmap(addr, size))
	return v.Unreserve(addr, size)
}

func TestVerifyFindsAliasedMemory(t *testing.T) {
	for name, at := range map[string]int64{"head": 0, "tail": page} {
		for when, frees := range map[string]string{"freed": "f 1\nf 2\n", "left live": ""} {
			t.Run(name+" "+when, func(t *testing.T) {
				dev := openHost(t)
				v := dev.Capabilities().Virtual
				shared, err := v.Create(page)
				require.NoError(t, err)
				t.Cleanup(func() { assert.NoError(t, v.Release(shared)) })

				tr := parse(t, "a 1 %[1]d 0\na 2 %[1]d 0\n%s", 2*page, frees)
				_, err = measure(t.Context(), tr, Config{Device: aliased{dev, t, shared, at}, Verify: true, NoVMM: true})
				assert.ErrorIs(t, err, ErrCorrupt)
				assert.ErrorContains(t, err, "t.trace:1: ")
			})
		}
	}
}
