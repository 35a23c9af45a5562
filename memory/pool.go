package memory

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

const (
	defaultStagingLimit = 64 << 20
	defaultTimeout      = 5 * time.Second
	defaultPatience     = time.Minute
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
	// IdleTimeout is how long memory may go unneeded before it is given back to
	// the driver. Zero means a minute, and a negative value means never.
	IdleTimeout time.Duration
	// IdleFloor is how much device memory is kept however long it is idle.
	IdleFloor int64
	// StuckTimeout is how long queued work may show no progress before
	// [Pool.Ping] reports its stream. Zero means a minute, and a negative value means never.
	StuckTimeout time.Duration

	// ClearBetweenScopes zeroes a new buffer unless its memory was last used by
	// the same scope, for servers whose tenants must not see each other's bytes.
	// The pool itself counts as a scope. It takes allocations off the fast path.
	ClearBetweenScopes bool

	// NoVirtualMemory makes the pool take whole segments from the driver's
	// malloc, as it does on a device without virtual memory. That wastes more,
	// but suits code that needs such memory, as CUDA's legacy IPC does.
	NoVirtualMemory bool
	// NoViews keeps virtual memory, but never maps it at two addresses at once.
	// Growable buffers then take their maximum at once.
	NoViews bool

	// Tracking says which allocations have their call stack noted.
	Tracking Tracking
	// Logger hears of refusals, leaks, stuck streams and faults. Nil means silence.
	// Its handler runs on a goroutine of its own, and misses records if it lags.
	Logger *slog.Logger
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
	borrowed              *heap // which has no memory of its own, and is not among heaps
	health                *timeline.Health
	log                   *logbook

	// detour sends Alloc the way of a scope's, for what its fast path leaves
	// out: clearing, guarantees and a lost device.
	detour atomic.Bool
	tree   tree
	watch  watch

	streamsMade atomic.Uint64
	hasBorrowed atomic.Bool    // some stream has been
	releases    sync.WaitGroup // of borrowed buffers
	lends       atomic.Int64   // not yet released

	closed  atomic.Bool    // set under mu
	calls   sync.WaitGroup // calls that are on no stream, and background work
	drained chan struct{}  // closed once Close has waited for the streams
	stop    chan struct{}  // closed with the first Close
	gone    chan struct{}  // closed once Close has done all that it can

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
	config.IdleTimeout = cmp.Or(config.IdleTimeout, defaultPatience)
	config.StuckTimeout = cmp.Or(config.StuckTimeout, defaultPatience)

	p := &Pool{
		dev: dev, info: dev.Info(), caps: dev.Capabilities(), config: config,
		stop: make(chan struct{}), drained: make(chan struct{}), gone: make(chan struct{}), streams: make(map[*Stream]struct{}),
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
	p.staging.tracked = false
	if l3 := p.caps.L3; l3 != nil {
		p.l3 = p.addHeap(cardSupply(l3Memory, p.info, l3.Size, config.L3Limit, l3.Alloc, l3.Free))
	}
	p.borrowed = p.newHeap(&supply{kind: borrowedMemory}, nil)
	p.borrowed.loans = make(map[*block]func())
	p.log = newLogbook(config.Logger, p.info.Spec())
	var lost sync.Once
	p.health = timeline.NewHealth(p.info, func(cause error) {
		p.detour.Store(true)
		lost.Do(func() { p.log.lost(cause) })
	})
	p.detour.Store(config.ClearBetweenScopes)
	p.tree.init(p)
	p.every(config.IdleTimeout/idleTicks, config.IdleTimeout > 0, p.releaseIdle)
	p.every(config.StuckTimeout/stuckTicks, config.StuckTimeout > 0, p.patrol)
	return p, nil
}

func (c Config) check() error {
	for _, field := range []struct {
		name  string
		value int64
	}{
		{"Limit", c.Limit}, {"HostLimit", c.HostLimit}, {"L3Limit", c.L3Limit},
		{"StagingLimit", c.StagingLimit}, {"IdleFloor", c.IdleFloor}, {"CloseTimeout", int64(c.CloseTimeout)},
	} {
		if field.value < 0 {
			return fmt.Errorf("%w: Config.%s is negative (%d)", ErrInvalid, field.name, field.value)
		}
	}
	if c.Tracking > TrackNone {
		return fmt.Errorf("%w: Config.Tracking (%d) is none of TrackSampled, TrackAll and TrackNone", ErrInvalid, c.Tracking)
	}
	return nil
}

// Device describes the pool's device.
func (p *Pool) Device() device.Info { return p.info }

// Alloc returns size bytes of device memory, not cleared, with s as the
// buffer's own stream. Work on s may use it at once, declared or not; work on
// other streams must declare it. A size below one is [ErrInvalid]. For lack of
// memory the error is [ErrTooLarge] or an [*OOMError].
func (p *Pool) Alloc(s *Stream, size int64) (Buffer, error) {
	h := p.device
	if !h.accepts(s, size) {
		return Buffer{}, p.tree.root.failed(h.refuse(s, size))
	}
	if p.detour.Load() {
		return p.tree.root.Alloc(s, size)
	}
	var r place.Request
	if h.space != nil { // request is too long to be inlined
		r = place.VirtualRequest(h.supply.blockSize(size))
	} else {
		r = h.request(size)
	}
	s.mu.Lock()
	if !s.closed && !p.tree.guarded && !h.mustGather(&s.cache, size) {
		var v *view
		b := s.cache.arena.Alloc(r)
		if b == nil {
			b, v = h.secondChanceLocked(&s.cache, r)
		}
		if b != nil {
			buf, check := h.issueLocked(s, &s.cache, b, v, size)
			s.mu.Unlock()
			if check {
				h.checkPeak(nil)
			}
			return buf, nil
		}
	}
	s.mu.Unlock()
	return p.tree.root.allocSlowly(h, s, size)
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
	return p.tree.root.AllocHost(s, size)
}

// beginCall holds Close back until calls.Done. It refuses once the device is lost.
func (p *Pool) beginCall() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.usable(); err != nil {
		return err
	}
	p.calls.Add(1)
	return nil
}

func (p *Pool) usable() error {
	if p.closed.Load() {
		return errPoolClosed
	}
	return p.health.Err()
}

// every does a background job, if it is wanted, until the pool is closed or its
// device lost.
func (p *Pool) every(interval time.Duration, wanted bool, job func()) {
	if !wanted {
		return
	}
	p.calls.Go(func() {
		interval = max(interval, time.Millisecond)
		timer := time.NewTimer(interval)
		defer timer.Stop()
		for {
			select {
			case <-timer.C:
			case <-p.stop:
			case <-p.health.Lost():
			}
			if p.usable() != nil {
				return
			}
			job()
			timer.Reset(interval)
		}
	})
}

// report keeps a failure that has no caller, for the next Trim or Close.
func (p *Pool) report(err error) {
	if p.health.Note(err) == nil {
		return
	}
	if !errors.Is(err, device.ErrDeviceLost) { // which is logged once
		p.log.backgroundFailure(err)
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
