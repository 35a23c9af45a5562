package memory

import (
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/observe"
	"github.com/sluice/sluice/internal/place"
	"github.com/sluice/sluice/internal/timeline"
)

// maxReports bounds the failures kept for the next Trim or Close.
const maxReports = 16

// Pool hands out one device's memory.
type Pool struct {
	// Fixed by New.
	dev     device.Device
	lasting *lastingDevice // which lies under dev
	info    device.Info
	caps    device.Capabilities
	config  Config

	device, host, staging *heap
	l3                    *heap // nil if the device has none
	heaps                 []*heap
	borrowed              *heap // which has no memory of its own, and is not among heaps
	health                *timeline.Health
	log                   logbook
	wholeDevice           *timeline.Timeline // nil if the device cannot wait for all its work
	threads               threads

	// detour sends Alloc the way of a scope's, for what its fast path leaves
	// out: clearing, guarantees and a lost device.
	detour atomic.Bool
	tree   tree
	watch  watch

	failedRoutes   failedRoutes
	stagingShares  stagingShares
	addresses      addressShare
	closingStreams closingStreams

	streamsMade  atomic.Uint64
	busySamplers atomic.Int32
	hasBorrowed  atomic.Bool    // some stream has been
	releases     sync.WaitGroup // of borrowed buffers
	lends        atomic.Int64   // not yet released, or held outside and not yet freed
	aliases      aliases
	kept         kept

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
	config = config.withDefaults()

	lasting := newLastingDevice(dev)
	p := &Pool{
		dev: lasting, lasting: lasting, info: dev.Info(), caps: lasting.Capabilities(), config: config,
		stop: make(chan struct{}), drained: make(chan struct{}), gone: make(chan struct{}), streams: make(map[*Stream]struct{}),
	}
	if err := checkLayout(p.info); err != nil {
		return nil, err
	}
	p.limitThreads()
	p.device = p.addHeap(cardSupply(KindDevice, p.info, p.info.Memory, config.Limit, dev.Alloc, lasting.Free))
	if vm := p.caps.Virtual; vm != nil && !config.NoVirtualMemory {
		if vm.Granularity < p.device.supply.unit || bits.OnesCount64(uint64(vm.Granularity)) != 1 {
			return nil, fmt.Errorf("%w: %s declares a granularity of %d, which is no power of two above its alignment",
				ErrInvalid, p.info.Spec(), vm.Granularity)
		}
		vm = p.unmappingBetweenCaptures(p.addresses.bounding(p.info.Spec(), *vm))
		p.device.space = &space{vm: vm, supply: p.device.supply, views: !config.NoViews}
	}
	p.host = p.addHeap(hostSupply(p.info, p.caps.Pinned, config.HostLimit))
	p.staging = p.addHeap(hostSupply(p.info, p.caps.Pinned, config.StagingLimit))
	p.staging.tracked = false
	p.stagingShares.init(p.staging.supply)
	if l3 := p.caps.L3; l3 != nil {
		p.l3 = p.addHeap(cardSupply(KindL3, p.info, l3.Size, config.L3Limit, l3.Alloc, l3.Free))
	}
	p.borrowed = p.newHeap(&supply{kind: KindBorrowed}, nil)
	p.borrowed.loans = make(map[*block]func())
	p.log = logbook{observe.NewLog(config.Logger, p.info.Spec())}
	var lost sync.Once
	p.health = timeline.NewHealth(p.info, func(cause error) {
		p.detour.Store(true)
		lost.Do(func() { p.log.lost(cause) })
	})
	p.detour.Store(config.ClearBetweenScopes)
	p.wholeDevice = p.newWholeDevice(timeline.Owner{Report: p.report, MakeRoom: p.makeRoom})
	p.tree.init(p)
	p.every(config.IdleTimeout/idleTicks, config.IdleTimeout > 0, p.releaseIdle)
	p.every(config.StuckTimeout/stuckTicks, config.StuckTimeout > 0, p.patrol)
	return p, nil
}

func checkLayout(info device.Info) error {
	if info.Alignment < 0 || info.Alignment > place.Page || bits.OnesCount64(uint64(info.Alignment)) > 1 {
		return fmt.Errorf("%w: %s declares an alignment of %d, which is no power of two up to 2 MiB", ErrInvalid, info.Spec(), info.Alignment)
	}
	if info.Padding < 0 || info.Padding > place.Page {
		return fmt.Errorf("%w: %s declares a padding of %d, which is not from 0 to 2 MiB", ErrInvalid, info.Spec(), info.Padding)
	}
	return nil
}

// DeviceInfo describes the pool's device.
func (p *Pool) DeviceInfo() device.Info {
	if !p.made() {
		return device.Info{}
	}
	return p.info
}

// made reports whether the pool came from New.
func (p *Pool) made() bool { return p != nil && p.device != nil }

// root returns nil, which every method of a scope refuses, unless the pool was made.
func (p *Pool) root() *Scope {
	if !p.made() {
		return nil
	}
	return p.tree.root
}

// beginCall holds Close back until calls.Done. It refuses once the device is lost.
func (p *Pool) beginCall() error {
	if !p.made() {
		return errNoPool
	}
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
