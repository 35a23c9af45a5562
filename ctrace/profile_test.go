//go:build cgo

package ctrace

import (
	"bytes"
	"compress/gzip"
	"io"
	"runtime/pprof"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

func TestProfileOfAStressRunFinishes(t *testing.T) {
	if dev := childDevice(t); dev != nil {
		profileStress(t, dev)
		return
	}
	t.Parallel()
	plugin, spare := buildPlugin(t, "stress.cc", "-lstdc++", "-ldl"), buildPlugin(t, "crash.c")
	out, err := runChild(t, t.Name(), plugin, "SPARE_LIBRARY="+spare)
	assert.NoError(t, err, out)
}

func profileStress(t *testing.T, dev device.Device) {
	var profile bytes.Buffer
	require.NoError(t, pprof.StartCPUProfile(&profile))
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() { assert.NoError(t, stress(t, dev)) })
	}
	wg.Wait()
	pprof.StopCPUProfile()
	require.NoError(t, dev.Close())

	unzipped, err := gzip.NewReader(&profile)
	require.NoError(t, err)
	raw, err := io.ReadAll(unzipped)
	require.NoError(t, err)
	// Only the hook puts an offset after a library's name.
	assert.True(t, bytes.Contains(raw, []byte("libgcc_s.so.1+0x")), "no sample fell inside a throw")
}

func stress(t *testing.T, dev device.Device) error {
	pool, err := memory.New(dev, memory.Config{AllocTimeout: -1})
	if err != nil {
		return err
	}
	s, err := pool.NewStream(memory.StreamConfig{})
	if err != nil {
		return err
	}
	for range 300 {
		_, err := pool.Alloc(s, 8<<20)
		assert.ErrorIs(t, err, device.ErrOutOfMemory)
		b, err := pool.Alloc(s, 4096)
		assert.NoError(t, err)
		assert.NoError(t, b.Free())
	}
	return pool.Close()
}
