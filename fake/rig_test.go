//go:build fake && cgo

package fake_test

import (
	"bytes"
	"fmt"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

const (
	mib  = int64(1) << 20
	gib  = int64(1) << 30
	page = 2 * mib
)

// owner stands in for the test that owns a device, so that the real test can
// choose when it ends and see how it fails.
type owner struct {
	cleanups []func()
	failures []string
}

func (o *owner) Helper()          {}
func (o *owner) Cleanup(f func()) { o.cleanups = append(o.cleanups, f) }
func (o *owner) Errorf(format string, args ...any) {
	o.failures = append(o.failures, fmt.Sprintf(format, args...))
}
func (o *owner) Fatalf(format string, args ...any) { o.Errorf(format, args...) }

func (o *owner) end() []string {
	for len(o.cleanups) > 0 {
		last := o.cleanups[len(o.cleanups)-1]
		o.cleanups = o.cleanups[:len(o.cleanups)-1]
		last()
	}
	return o.failures
}

// rig is a private device, opened through the real binding. Its helpers fail
// the test on an error. Leaks do not matter unless a test looks at owner.
type rig struct {
	*fake.Sim
	t     *testing.T
	owner *owner
	dev   device.Device
	caps  device.Capabilities
	vm    *device.VirtualMemory
}

func newRig(t *testing.T, cfg fake.Config) *rig {
	t.Helper()
	r := &rig{t: t, owner: &owner{}}
	r.Sim = fake.New(r.owner, cfg)
	t.Cleanup(func() {
		defer r.owner.end()
		require.Empty(t, r.Violations())
	})
	var err error
	r.dev, err = sluice.Open(r.Spec())
	r.ok(err)
	r.caps = r.dev.Capabilities()
	r.vm = r.caps.Virtual
	return r
}

func (r *rig) ok(err error) {
	if err != nil {
		r.t.Helper()
		require.NoError(r.t, err)
	}
}

func (r *rig) alloc(size int64) device.Addr {
	addr, err := r.dev.Alloc(size)
	r.ok(err)
	return addr
}

func (r *rig) pinned(size int64) []byte {
	b, err := r.caps.Pinned.Alloc(size)
	r.ok(err)
	return b
}

func addrOf(b []byte) device.Addr { return device.Addr(uintptr(unsafe.Pointer(&b[0]))) }

func (r *rig) stream() device.Stream {
	s, err := r.dev.NewStream(0)
	r.ok(err)
	return s
}

func (r *rig) record(s device.Stream) device.Event {
	e, err := r.dev.NewEvent()
	r.ok(err)
	r.ok(r.dev.RecordEvent(e, s))
	return e
}

// follow orders the later work of s after the work so far of first.
func (r *rig) follow(s, first device.Stream) {
	e := r.record(first)
	r.ok(r.caps.StreamWaitEvent(s, e))
	r.ok(r.dev.DestroyEvent(e))
}

func (r *rig) done(e device.Event) bool {
	done, err := r.caps.QueryEvent(e)
	r.ok(err)
	return done
}

func (r *rig) wait(s device.Stream) { r.ok(r.dev.WaitStream(s)) }

func (r *rig) fill(s device.Stream, addr device.Addr, value byte, size int64) {
	r.ok(r.caps.Fill(s, addr, value, size))
}

func (r *rig) launch(s device.Stream, fn func([][]byte), ranges ...fake.Range) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	b, err := r.dev.Bind()
	r.ok(err)
	defer func() { r.ok(r.dev.Unbind(b)) }()
	return fake.Kernel(s, fn, ranges...)
}

func (r *rig) kernel(s device.Stream, fn func([][]byte), ranges ...fake.Range) {
	r.ok(r.launch(s, fn, ranges...))
}

func (r *rig) read(s device.Stream, addr device.Addr, size int64) {
	r.kernel(s, nil, fake.Read(addr, size))
}

func (r *rig) write(s device.Stream, addr device.Addr, size int64) {
	r.kernel(s, nil, fake.Write(addr, size))
}

func (r *rig) download(addr device.Addr, size int64) []byte {
	b := make([]byte, size)
	r.ok(r.dev.Download(b, addr))
	return b
}

func (r *rig) reserve(size int64) device.Addr {
	addr, err := r.vm.Reserve(size)
	r.ok(err)
	return addr
}

func (r *rig) create(size int64) device.Physical {
	p, err := r.vm.Create(size)
	r.ok(err)
	return p
}

// view maps handles of one page each, side by side at a new address.
func (r *rig) view(handles ...device.Physical) device.Addr {
	size := int64(len(handles)) * page
	addr := r.reserve(size)
	for i, p := range handles {
		r.ok(r.vm.Map(at(addr, int64(i)*page), page, p))
	}
	r.ok(r.vm.SetAccess(addr, size))
	return addr
}

func at(addr device.Addr, offset int64) device.Addr { return addr + device.Addr(offset) }

func repeat(value byte, n int64) []byte { return bytes.Repeat([]byte{value}, int(n)) }

func (r *rig) kinds() []fake.Kind {
	var kinds []fake.Kind
	for _, v := range r.Violations() {
		kinds = append(kinds, v.Kind)
	}
	return kinds
}

func codeOf(t *testing.T, err error) int {
	t.Helper()
	var e *device.Error
	require.ErrorAs(t, err, &e)
	return e.Code
}

// background runs f on a goroutine and delivers its result.
func background(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

// awaitCalls returns once n calls of a kind have begun.
func (r *rig) awaitCalls(c fake.Call, n int64) {
	for r.Ledger().Calls[c] < n {
		runtime.Gosched()
	}
}
