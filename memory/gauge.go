package memory

import "sync/atomic"

// gauge is a total with its exact peak. Three readers count the peak from
// different moments, so the hot path keeps only the peak since the last of those,
// and each reader carries over its own part from before.
type gauge struct {
	now atomic.Int64
	_   [120]byte // every stream writes now, but mostly only reads the rest

	peak                atomic.Int64
	ever, shown, lately atomic.Int64 // for highest, read and recent
	_                   [96]byte
}

func (g *gauge) add(n int64) { raise(&g.peak, g.now.Add(n)) }
func (g *gauge) sub(n int64) { g.now.Add(-n) }

func (g *gauge) read() (now, peak int64) {
	now = g.now.Load()
	return now, max(now, g.peak.Load(), g.shown.Load())
}

// highest ignores resets, so that watching a pool does not change its placement.
func (g *gauge) highest() int64 { return max(g.peak.Load(), g.ever.Load()) }

func (g *gauge) resetPeak() {
	g.carryOver()
	g.shown.Store(0)
}

// recent returns the peak since its last call.
func (g *gauge) recent() int64 {
	g.carryOver()
	return g.lately.Swap(0)
}

func (g *gauge) carryOver() {
	peak := g.peak.Load()
	raise(&g.ever, peak)
	raise(&g.shown, peak)
	raise(&g.lately, peak)
	g.peak.Store(0)
	raise(&g.peak, g.now.Load())
}

func raise(v *atomic.Int64, to int64) {
	for old := v.Load(); old < to && !v.CompareAndSwap(old, to); {
		old = v.Load()
	}
}
