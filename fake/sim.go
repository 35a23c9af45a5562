//go:build fake && cgo

package fake

import (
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

// Sim controls one simulated device. Its methods are safe from any goroutine;
// a bad argument is reported through the test's Fatalf.
//
// Every pause, stall, fault, tenant and capture ends by itself in a cleanup of
// the test, before the cleanups that were registered earlier than it began.
type Sim struct {
	t     TB
	dev   sim.Device
	spec  string
	face  Face
	seed  uint64
	final atomic.Pointer[Ledger] // set before the device is dropped
}

// New makes a device that lasts until the end of t. Then t fails if there are
// violations that it has not taken with [Sim.Violations], or if anything is
// left on the device. Leaks are forgiven once a sticky fault has killed it.
func New(t TB, cfg Config) *Sim {
	t.Helper()
	if err := cfg.check(); err != nil {
		t.Fatalf("fake: %v", err)
		return nil
	}
	dev, ok := sim.New(cfg.raw())
	if !ok {
		t.Fatalf("fake: too many simulated devices exist at once")
		return nil
	}
	s := &Sim{t: t, dev: dev, spec: dev.Spec(), face: cfg.Face, seed: cfg.Seed}
	t.Cleanup(s.finish)
	return s
}

// Spec returns the name under which sluice.Open finds the device. sluice.List
// does not show it, and no later device has the same name.
func (s *Sim) Spec() string { return s.spec }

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
