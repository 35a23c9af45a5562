package memory

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/place"
)

const (
	defaultStagingLimit = 64 << 20
	defaultTimeout      = 5 * time.Second
	// maxReports bounds the failures kept for the next Trim or Close.
	maxReports = 16
)

// Config sets up a Pool. The zero Config is a good one.
type Config struct {
	// Limit is the most device memory to hold from the driver, in bytes.
	// Zero means the whole device.
	Limit int64
	// HostLimit is the same for the pinned memory behind AllocHost. Zero means
	// the machine's RAM, or the cgroup's limit if that is less.
	HostLimit int64
	// L3Limit is the same for L3, on a device that has it. Zero means all of it.
	L3Limit int64
	// StagingLimit is the same for the pinned memory that Upload and Download
	// copy through. When it is all in use they wait for their stream instead.
	// Zero means 64 MiB.
	StagingLimit int64
	// AllocTimeout is how long an allocation that does not fit may wait for
	// queued work that would make room. Zero means 5 s, and a negative value
	// means not at all.
	AllocTimeout time.Duration
	// CloseTimeout is how long Close waits for the device. Zero means 5 s.
	CloseTimeout time.Duration

	// NoVirtualMemory makes the pool take whole segments from the driver's
	// malloc, as it does on a device without virtual memory. That wastes more,
	// but suits code that needs such memory, as CUDA's legacy IPC does.
	NoVirtualMemory bool
	// NoViews keeps virtual memory, but never maps it at two addresses at once.
	// Growable buffers then take their maximum at once.
	NoViews bool
}

// Pool hands out one device's memory.
type Pool struct {
	// Fixed by New.
	dev    device.Device
	info   device.Info
	caps   device.Capabilities
	config Config

	device, host, staging *heap
	l3                    *heap // nil if the device has none
	heaps                 []*heap

	closed atomic.Bool    // set under mu
	calls  sync.WaitGroup // NewStream and Trim calls, and evictions, in progress
	gone   chan struct{}  // closed once Close has done all that it can

	mu      sync.Mutex
	streams map[*Stream]struct{} // all that may still own something in the driver
	closing []*Stream            // those of them that are down, longest unchecked first
	reports []error
	leaks   *LeakError
}

// New makes an empty pool on dev. The caller closes dev after the pool.
func New(dev device.Device, config Config) (*Pool, error) {
	if dev == nil {
		return nil, fmt.Errorf("%w: nil device", ErrInvalid)
	}
	if err := config.check(); err != nil {
		return nil, err
	}
	config.StagingLimit = cmp.Or(config.StagingLimit, defaultStagingLimit)
	config.AllocTimeout = cmp.Or(config.AllocTimeout, defaultTimeout)
	config.CloseTimeout = cmp.Or(config.CloseTimeout, defaultTimeout)

	p := &Pool{
		dev: dev, info: dev.Info(), caps: dev.Capabilities(), config: config,
		gone: make(chan struct{}), streams: make(map[*Stream]struct{}),
	}
	if p.info.Alignment < 0 || p.info.Alignment > place.Page || bits.OnesCount64(uint64(p.info.Alignment)) > 1 {
		return nil, fmt.Errorf("%w: %s declares an alignment of %d, which is no power of two up to 2 MiB",
			ErrInvalid, p.info.Spec(), p.info.Alignment)
	}
	if p.info.Padding < 0 || p.info.Padding > place.Page {
		return nil, fmt.Errorf("%w: %s declares a padding of %d, which is not from 0 to 2 MiB", ErrInvalid, p.info.Spec(), p.info.Padding)
	}
	p.device = p.addHeap(cardSupply(mainMemory, p.info, p.info.Memory, config.Limit, dev.Alloc, dev.Free))
	if vm := p.caps.Virtual; vm != nil && !config.NoVirtualMemory {
		if vm.Granularity < p.device.supply.unit || bits.OnesCount64(uint64(vm.Granularity)) != 1 {
			return nil, fmt.Errorf("%w: %s declares a granularity of %d, which is no power of two above its alignment",
				ErrInvalid, p.info.Spec(), vm.Granularity)
		}
		p.device.space = &space{vm: vm, supply: p.device.supply, views: !config.NoViews}
	}
	p.host = p.addHeap(hostSupply(p.info, p.caps.Pinned, config.HostLimit))
	p.staging = p.addHeap(hostSupply(p.info, p.caps.Pinned, config.StagingLimit))
	if l3 := p.caps.L3; l3 != nil {
		p.l3 = p.addHeap(cardSupply(l3Memory, p.info, l3.Size, config.L3Limit, l3.Alloc, l3.Free))
	}
	return p, nil
}

func (c Config) check() error {
	for _, field := range []struct {
		name  string
		value int64
	}{
		{"Limit", c.Limit}, {"HostLimit", c.HostLimit}, {"L3Limit", c.L3Limit},
		{"StagingLimit", c.StagingLimit}, {"CloseTimeout", int64(c.CloseTimeout)},
	} {
		if field.value < 0 {
			return fmt.Errorf("%w: Config.%s is negative (%d)", ErrInvalid, field.name, field.value)
		}
	}
	return nil
}

// Alloc returns size bytes of device memory, not cleared, with s as the
// buffer's own stream. Work on s may use it at once, declared or not; work on
// other streams must declare it. A size below one is [ErrInvalid]. For lack of
// memory the error is [ErrTooLarge] or an [*OOMError].
func (p *Pool) Alloc(s *Stream, size int64) (Buffer, error) {
	h := p.device
	if !h.accepts(s, size) {
		return Buffer{}, h.refuse(s, size)
	}
	var r place.Request
	if h.space != nil { // request is too long to be inlined
		r = place.VirtualRequest(h.supply.blockSize(size))
	} else {
		r = h.request(size)
	}
	s.cache.mu.Lock()
	if !s.closed && !h.mustGather(&s.cache, size) {
		var v *view
		b := s.cache.arena.Alloc(r)
		if b == nil {
			b, v = h.secondChanceLocked(&s.cache, r)
		}
		if b != nil {
			buf, check := h.issueLocked(s, &s.cache, b, v, size)
			s.cache.mu.Unlock()
			if check {
				h.checkPeak()
			}
			return buf, nil
		}
	}
	s.cache.mu.Unlock()
	return h.allocOpen(s, size)
}

// secondChanceLocked is for the hits that a plain fit does not find.
func (h *heap) secondChanceLocked(c *cache, r place.Request) (*block, *view) {
	if len(c.views) > 0 && !r.Small() {
		if v := c.takeView(r.Size, h.space.vm.Granularity); v != nil {
			return v.parts[0], v
		}
	}
	if h.full.Load() {
		return c.arena.AllocInUse(r), nil
	}
	return nil, nil
}

// AllocHost is Alloc for host memory that the device can copy to and from
// without the host waiting; see [Buffer.Bytes]. It is pinned if the device can
// pin. No queued work still uses the memory that it returns.
func (p *Pool) AllocHost(s *Stream, size int64) (Buffer, error) {
	h := p.host
	if !h.accepts(s, size) {
		return Buffer{}, h.refuse(s, size)
	}
	return h.allocOpen(s, size)
}

// beginCall holds Close back until calls.Done.
func (p *Pool) beginCall() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed.Load() {
		return errPoolClosed
	}
	p.calls.Add(1)
	return nil
}

// report keeps a failure that has no caller, for the next Trim or Close.
func (p *Pool) report(err error) {
	if err == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.reports) < maxReports {
		p.reports = append(p.reports, err)
	}
}

func (p *Pool) takeReports() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := errors.Join(p.reports...)
	p.reports = nil
	return err
}
