package memory_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// testingT is what *testing.T and *rapid.T share.
type testingT interface {
	require.TestingT
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// card is a device to test on.
type card struct {
	spec string
	// audit compares a pool's figures with an outside account, if there is one.
	audit func(t testingT, st memory.Stats, pinned bool)
	// kernel queues fn over dst and then any src, if the card can run Go code.
	kernel func(h device.Stream, fn func(mem [][]byte), dst memory.Buffer, src ...memory.Buffer) error
	// pause stops a stream until resume is called, if the card can do that.
	pause func(h device.Stream) (resume func())
}

// target is a kind of device. Each call of claim may give another card.
type target struct {
	name  string
	claim func(t testingT, seed uint64) card
	mixes []mix // those worth trying on it
}

func sameCard(spec string) target {
	tried := mixes
	if spec == "host" { // its streams are synchronous, so the other mixes add nothing
		tried = []mix{everything, nothing}
	}
	return target{spec, func(testingT, uint64) card { return card{spec: spec} }, tried}
}

// mix hides capabilities, to drive the pool onto its fallbacks.
type mix struct {
	name string
	hide func(*device.Capabilities)
}

var (
	everything = mix{"everything", func(*device.Capabilities) {}}
	noQuery    = mix{"no query", func(c *device.Capabilities) { c.QueryEvent, c.QueryStream = nil, nil }}
	noWait     = mix{"no stream wait", func(c *device.Capabilities) { c.StreamWaitEvent = nil }}
	nothing    = mix{"nothing", func(c *device.Capabilities) { *c = device.Capabilities{} }}
	noVirtual  = mix{"no virtual memory", func(c *device.Capabilities) { c.Virtual = nil }}
	mixes      = []mix{
		everything, noVirtual, noQuery, noWait,
		{"events only", func(c *device.Capabilities) { c.QueryStream, c.Fill, c.Peer, c.Virtual = nil, nil, nil, nil }},
		{"no async copy", func(c *device.Capabilities) { c.Async = nil }},
		nothing,
	}
)

type masked struct {
	device.Device
	caps device.Capabilities
}

func (m masked) Capabilities() device.Capabilities { return m.caps }

// rig is a pool whose books are checked, and which is closed, when the test ends.
type rig struct {
	*memory.Pool
	t    testingT
	ctx  context.Context
	card card
	dev  device.Device       // with nothing hidden
	caps device.Capabilities // that the pool sees
}

func newRig(t testingT, c card, m mix, config memory.Config) *rig {
	t.Helper()
	dev, err := sluice.Open(c.spec)
	require.NoError(t, err)
	caps := dev.Capabilities()
	m.hide(&caps)
	pool, err := memory.New(masked{dev, caps}, config)
	require.NoError(t, err)

	// The deadline only turns a hang into a failure.
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(func() {
		cancel()
		audit := func() {
			if c.audit != nil {
				c.audit(t, pool.Stats(), caps.Pinned != nil)
			}
		}
		audit()
		assert.NoError(t, pool.Close())
		audit()
		assert.NoError(t, dev.Close())
	})
	return &rig{Pool: pool, t: t, ctx: ctx, card: c, dev: dev, caps: caps}
}

// onEachDevice runs test on the host and on every accelerator, simulated or not.
func onEachDevice(t *testing.T, config memory.Config, test func(*testing.T, *rig)) {
	for _, target := range targets(t) {
		t.Run(target.name, func(t *testing.T) { test(t, newRig(t, target.claim(t, 1), everything, config)) })
	}
}

// onEachMix also hides capabilities from the pool.
func onEachMix(t *testing.T, config memory.Config, test func(*testing.T, *rig)) {
	for _, target := range targets(t) {
		for _, m := range target.mixes {
			t.Run(target.name+"/"+m.name, func(t *testing.T) { test(t, newRig(t, target.claim(t, 1), m, config)) })
		}
	}
}

// needExactSizes skips a test whose sizes leave no room for padding or slack.
func (r *rig) needExactSizes(t *testing.T) {
	info := r.dev.Info()
	if info.Padding > 0 || info.Alignment > 512 {
		t.Skip("the device pads its buffers")
	}
}

func (r *rig) stream() *memory.Stream {
	r.t.Helper()
	s, err := r.NewStream(memory.StreamConfig{})
	require.NoError(r.t, err)
	return s
}

func (r *rig) alloc(s *memory.Stream, size int64) memory.Buffer {
	r.t.Helper()
	b, err := r.Alloc(s, size)
	require.NoError(r.t, err)
	return b
}

func (r *rig) allocHost(s *memory.Stream, size int64) memory.Buffer {
	r.t.Helper()
	b, err := r.AllocHost(s, size)
	require.NoError(r.t, err)
	return b
}

// filled allocates a buffer and queues a fill of it.
func (r *rig) filled(s *memory.Stream, size int64, value byte) memory.Buffer {
	r.t.Helper()
	b := r.alloc(s, size)
	require.NoError(r.t, s.Fill(b, value))
	return b
}

func (r *rig) slice(b memory.Buffer, offset, size int64) memory.Buffer {
	r.t.Helper()
	part, err := b.Slice(offset, size)
	require.NoError(r.t, err)
	return part
}

func (r *rig) bytes(b memory.Buffer) []byte {
	r.t.Helper()
	data, err := b.Bytes(r.ctx)
	require.NoError(r.t, err)
	return data
}

func (r *rig) free(buffers ...memory.Buffer) {
	r.t.Helper()
	for _, b := range buffers {
		require.NoError(r.t, b.Free())
	}
}

// expect downloads b on s and compares it with want.
func (r *rig) expect(s *memory.Stream, b memory.Buffer, want []byte) {
	r.t.Helper()
	got := make([]byte, b.Size())
	require.NoError(r.t, s.Download(r.ctx, got, b))
	requireBytes(r.t, want, got)
}

func (r *rig) expectFilled(s *memory.Stream, b memory.Buffer, value byte) {
	r.t.Helper()
	r.expect(s, b, bytes.Repeat([]byte{value}, int(b.Size())))
}

// requireBytes names the first difference, where testify would print megabytes.
func requireBytes(t testingT, want, got []byte) {
	t.Helper()
	if bytes.Equal(want, got) {
		return
	}
	require.Equal(t, len(want), len(got))
	for i := range want {
		require.True(t, want[i] == got[i], "byte %d of %d is %#x, not %#x", i, len(want), got[i], want[i])
	}
}

func noise(seed uint64, size int64) []byte {
	data := make([]byte, size)
	// A prime period shows any misplaced piece, and is quicker than pure noise.
	period := min(size, 4099)
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range period {
		data[i] = byte(random.Uint32())
	}
	for n := period; n < size; n *= 2 {
		copy(data[n:], data[:n])
	}
	return data
}

func noWork(device.Stream) error { return nil }

// inBackground runs fn in a goroutine, and returns where its result goes.
func inBackground(fn func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- fn() }()
	return result
}

// openLaunch returns while a Launch is open, with the function that ends it.
func openLaunch(t *testing.T, s *memory.Stream, queue func(device.Stream) error, accesses ...memory.Access) (finish func()) {
	entered, proceed := make(chan struct{}), make(chan struct{})
	result := inBackground(func() error {
		return s.Launch(func(h device.Stream) error {
			close(entered)
			<-proceed
			return queue(h)
		}, accesses...)
	})
	select {
	case <-entered:
	case err := <-result:
		require.FailNow(t, "the Launch did not open", "%v", err)
	}
	return func() {
		close(proceed)
		require.NoError(t, <-result)
	}
}

// rawCopy stands in for a kernel: it copies behind the pool's back.
func (r *rig) rawCopy(dst, src memory.Buffer) func(device.Stream) error {
	return func(h device.Stream) error {
		if async := r.dev.Capabilities().Async; async != nil {
			return async.Copy(h, dst.Addr(), src.Addr(), dst.Size())
		}
		if r.card.kernel != nil {
			return r.card.kernel(h, func(mem [][]byte) { copy(mem[0], mem[1]) }, dst, src)
		}
		return errors.Join(r.dev.WaitStream(h), r.dev.Copy(dst.Addr(), src.Addr(), dst.Size()))
	}
}

// rawFill is rawCopy for a kernel that only writes.
func (r *rig) rawFill(dst memory.Buffer, value byte) func(device.Stream) error {
	return func(h device.Stream) error {
		if fill := r.dev.Capabilities().Fill; fill != nil {
			return fill(h, dst.Addr(), value, dst.Size())
		}
		data := bytes.Repeat([]byte{value}, int(dst.Size()))
		if r.card.kernel != nil {
			return r.card.kernel(h, func(mem [][]byte) { copy(mem[0], data) }, dst)
		}
		return errors.Join(r.dev.WaitStream(h), r.dev.Upload(dst.Addr(), data))
	}
}
