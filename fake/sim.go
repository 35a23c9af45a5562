//go:build fake && cgo

package fake

import (
	"strconv"
	"sync/atomic"

	"github.com/sluice/sluice/internal/sim"
)

// TB is the part of [testing.TB] that a [Sim] needs.
type TB interface {
	Helper()
	Cleanup(func())
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Config describes a simulated device. The zero value is a good one.
type Config struct {
	// Memory is the capacity in bytes, at most 4 TiB; 0 means 80 GiB. All of it
	// can be allocated, and the host pays only for the bytes that are touched.
	Memory int64
	// AddressSpace limits the total of virtual-memory reservations, in bytes.
	// 0 means 16 TiB, which is also the most that a device has.
	AddressSpace int64
	// Seed decides the order in which work runs, and which calls a
	// [Fault.Chance] strikes.
	Seed uint64
	// Manual makes work run only in [Sim.Step] and [Sim.Drain].
	Manual bool
	// BlockingFree makes frees and unmaps wait for all of the device's work, as
	// a real driver may. By default they wait for nothing.
	BlockingFree bool
	// NoVirtualMemory makes a device that lacks virtual memory.
	NoVirtualMemory bool
}

// Sim controls one simulated device. Its methods are safe from any goroutine;
// a bad argument is reported through the test's Fatalf.
//
// Every pause, stall, fault, tenant and capture ends by itself in a cleanup of
// the test, before the cleanups that were registered earlier than it began.
type Sim struct {
	t     TB
	dev   sim.Device
	seed  uint64
	final atomic.Pointer[Ledger] // set before the device is dropped
}

// New makes a device that lasts until the end of t. Then t fails if there are
// violations that it has not taken with [Sim.Violations], or if anything is
// left on the device. Leaks are forgiven once a sticky fault has killed it.
func New(t TB, cfg Config) *Sim {
	t.Helper()
	s := &Sim{t: t, seed: cfg.Seed}
	if cfg.Memory < 0 || cfg.Memory > sim.MaxMemory || cfg.AddressSpace < 0 {
		t.Fatalf("fake: Memory (%d) must be from 0 to %d, and AddressSpace (%d) not negative", cfg.Memory, sim.MaxMemory, cfg.AddressSpace)
		return nil
	}
	var ok bool
	s.dev, ok = sim.NewCUDA(sim.Config{
		Memory: cfg.Memory, AddressSpace: cfg.AddressSpace, Seed: cfg.Seed,
		Manual: cfg.Manual, BlockingFree: cfg.BlockingFree, NoVirtualMemory: cfg.NoVirtualMemory,
	})
	if !ok {
		t.Fatalf("fake: too many simulated devices exist at once")
		return nil
	}
	t.Cleanup(s.finish)
	return s
}

// Spec returns the name under which sluice.Open finds the device. sluice.List
// does not show it, and no later device has the same name.
func (s *Sim) Spec() string { return "cuda:" + strconv.Itoa(int(s.dev)) }

func (s *Sim) finish() {
	s.t.Helper()
	s.dev.Finish()
	ledger := s.Ledger()
	s.final.Store(&ledger)
	violations := s.Violations()
	s.dev.Drop()
	for _, v := range violations {
		s.t.Errorf("fake (seed %d): %v", s.seed, v)
	}
}

// keep returns the function that ends a rule. Ending it in a cleanup of its own
// lets a pool that was made earlier close after a failed test, and not hang.
func (s *Sim) keep(r sim.Rule) (remove func()) {
	remove = func() { r.Remove() }
	s.t.Cleanup(remove)
	return remove
}
