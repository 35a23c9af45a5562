package memory

import "sync/atomic"

// Stats are a pool's figures, in bytes unless they count something.
type Stats struct {
	// Allocated is the sum of the sizes asked for by live device buffers.
	Allocated, PeakAllocated int64
	// Reserved is the device memory held from the driver. It never passes
	// [Config.Limit].
	Reserved, PeakReserved int64
	// Pending was freed, but work that its own stream does not wait for is not
	// yet known to be done with it.
	Pending int64
	// LargestFree is the longest reserved range that no buffer holds. With
	// virtual memory, a larger request may fit without growth all the same.
	LargestFree int64
	// Buffers counts the live device buffers.
	Buffers int64
	// DriverAllocs and DriverFrees count the segments and handles taken and given back.
	DriverAllocs, DriverFrees int64

	// HostAllocated and HostReserved are the same figures for AllocHost.
	HostAllocated, PeakHostAllocated int64
	HostReserved, PeakHostReserved   int64
	// And so are these for L3, which counts toward none of the others.
	L3Allocated, PeakL3Allocated int64
	L3Reserved, PeakL3Reserved   int64
	// StagingReserved is the pinned memory held for Upload and Download.
	StagingReserved int64
}

// Stats returns the current figures. Peaks are exact, and date from New or the
// last ResetPeaks. It calls no driver, and still works after Close.
func (p *Pool) Stats() Stats {
	var st Stats
	st.HostAllocated, st.PeakHostAllocated = p.host.allocated.read()
	st.HostReserved, st.PeakHostReserved = p.host.supply.reserved.read()
	st.StagingReserved = p.staging.supply.reserved.now.Load()
	if p.l3 != nil {
		st.L3Allocated, st.PeakL3Allocated = p.l3.allocated.read()
		st.L3Reserved, st.PeakL3Reserved = p.l3.supply.reserved.read()
	}

	h := p.device
	h.lockAll()
	defer h.unlockAll()
	st.Allocated, st.PeakAllocated = h.allocated.read()
	st.Reserved, st.PeakReserved = h.supply.reserved.read()
	st.DriverAllocs, st.DriverFrees = h.supply.allocs.Load(), h.supply.frees.Load()
	st.Pending = h.reclaimLocked()
	st.LargestFree = h.blocks.Largest(h.arenas)
	for _, c := range h.caches {
		st.Buffers += c.buffers
	}
	return st
}

// ResetPeaks sets every peak in Stats to its current value.
func (p *Pool) ResetPeaks() {
	for _, h := range p.heaps {
		h.lockAll()
		h.allocated.resetPeak()
		h.supply.reserved.resetPeak()
		h.unlockAll()
	}
}

// gauge is a total with its exact peak.
type gauge struct {
	now atomic.Int64
	_   [120]byte // every stream writes now, but mostly only reads the rest

	peak     atomic.Int64
	previous atomic.Int64 // the highest peak before the last reset
	_        [112]byte
}

func (g *gauge) add(n int64) { raise(&g.peak, g.now.Add(n)) }
func (g *gauge) sub(n int64) { g.now.Add(-n) }

func (g *gauge) read() (now, peak int64) {
	now = g.now.Load()
	return now, max(now, g.peak.Load())
}

// highest ignores resets, so that watching a pool does not change its placement.
func (g *gauge) highest() int64 { return max(g.peak.Load(), g.previous.Load()) }

func (g *gauge) resetPeak() {
	raise(&g.previous, g.peak.Load())
	g.peak.Store(0)
	raise(&g.peak, g.now.Load())
}

func raise(v *atomic.Int64, to int64) {
	for old := v.Load(); old < to && !v.CompareAndSwap(old, to); {
		old = v.Load()
	}
}
