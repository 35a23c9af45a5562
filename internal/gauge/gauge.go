// Package gauge counts a total together with its exact peak.
package gauge

import "sync/atomic"

// Gauge is safe from any goroutine. Three readers count the peak from different
// moments, so the hot path keeps only the peak since the last of those, and each
// reader carries over its own part from before.
type Gauge struct {
	now atomic.Int64
	_   [120]byte // Every stream writes now, but mostly only reads the rest.

	peak                atomic.Int64
	ever, shown, lately atomic.Int64 // for Highest, Read and Recent
	_                   [96]byte
}

// Add changes the total, and raises the peak to it.
func (g *Gauge) Add(n int64) { Raise(&g.peak, g.now.Add(n)) }

// Sub lowers the total.
func (g *Gauge) Sub(n int64) { g.now.Add(-n) }

// AddUnconfirmed changes the total, and reports whether it is now above the peak. It is
// for a caller whose total may overstate, and who calls Confirm once it is exact.
func (g *Gauge) AddUnconfirmed(n int64) (total int64, abovePeak bool) {
	total = g.now.Add(n)
	return total, total > g.peak.Load()
}

// Confirm raises the peak to total, and reports whether it was lower.
func (g *Gauge) Confirm(total int64) bool { return Raise(&g.peak, total) }

// Now returns the total.
func (g *Gauge) Now() int64 { return g.now.Load() }

// Read returns the total, and its peak since ResetPeak.
func (g *Gauge) Read() (now, peak int64) {
	now = g.now.Load()
	return now, max(now, g.peak.Load(), g.shown.Load())
}

// Highest ignores resets, so that watching a pool does not change its placement.
func (g *Gauge) Highest() int64 { return max(g.peak.Load(), g.ever.Load()) }

// ResetPeak makes the peak of Read start again from the total.
func (g *Gauge) ResetPeak() {
	g.carryOver()
	g.shown.Store(0)
}

// Recent returns the peak since its last call.
func (g *Gauge) Recent() int64 {
	g.carryOver()
	return g.lately.Swap(0)
}

func (g *Gauge) carryOver() {
	// The peak is copied before it is cleared, so that no reader sees it dip.
	for cleared := false; !cleared; {
		peak := g.peak.Load()
		Raise(&g.ever, peak)
		Raise(&g.shown, peak)
		Raise(&g.lately, peak)
		cleared = g.peak.CompareAndSwap(peak, 0)
	}
	Raise(&g.peak, g.now.Load())
}

// Raise makes v at least to, and reports whether it was less.
func Raise(v *atomic.Int64, to int64) bool {
	for old := v.Load(); old < to; old = v.Load() {
		if v.CompareAndSwap(old, to) {
			return true
		}
	}
	return false
}
