//go:build fake

package memory_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// endless makes any wait for the driver a hang.
var endless = memory.Config{AllocTimeout: time.Hour}

// outcome returns what a call in the background ends with.
func (r simRig) outcome(result <-chan error) error {
	r.t.Helper()
	select {
	case err := <-result:
		return err
	case <-time.After(10 * time.Second): // This only turns a hang into a failure.
		return errors.New("the call is still waiting")
	}
}

// stallOne returns once start has been held in its first driver call of a kind. Later calls pass.
func (r simRig) stallOne(kind fake.Call, start func() error) (finish func()) {
	r.t.Helper()
	before := r.calls(kind)
	release := r.sim.Inject(fake.Fault{Call: kind, Nth: 1, Delay: time.Hour})
	result := inBackground(start)
	r.until("the driver was never called", func() bool { return r.calls(kind) > before })
	return func() {
		release()
		require.NoError(r.t, <-result)
	}
}

// stall is a driver call that is held up, in the course of growth or of a Trim.
type stall struct {
	kind     fake.Call
	mix      mix
	inGrowth bool
}

var stalls = []stall{
	{fake.Create, everything, true}, {fake.Map, everything, true}, {fake.SetAccess, everything, true}, {fake.Malloc, noVirtual, true},
	{fake.Free, noVirtual, false}, {fake.Release, everything, false}, {fake.Unmap, everything, false},
}

// begin stalls a call that concerns size bytes.
func (st stall) begin(r simRig, size int64) (finish func()) {
	s := r.stream()
	cycle := func() error {
		b, err := r.Alloc(s, size)
		if err != nil {
			return err
		}
		return b.Free()
	}
	if st.inGrowth {
		return r.stallOne(st.kind, cycle)
	}
	require.NoError(r.t, errors.Join(cycle(), s.Wait(r.ctx)))
	return r.stallOne(st.kind, func() error { return r.Trim(r.ctx) })
}

// demands each take 16 MiB more. The request has 2 MiB, and a buffer.
var demands = map[string]func(r simRig, s *memory.Stream, request *memory.Scope) error{
	"TryAdmit": func(r simRig, _ *memory.Stream, _ *memory.Scope) error { return errorOf(r.TryAdmit(16 * mib)) },
	"Admit":    func(r simRig, _ *memory.Stream, _ *memory.Scope) error { return errorOf(r.Admit(r.ctx, 16*mib)) },
	"Resize":   func(_ simRig, _ *memory.Stream, request *memory.Scope) error { return request.Resize(18 * mib) },
	"AllocGrowable": func(r simRig, s *memory.Stream, _ *memory.Scope) error {
		b, err := r.AllocGrowable(s, 8*mib, 16*mib)
		if err != nil {
			return err
		}
		grown, err := b.Grow(16 * mib)
		return errors.Join(err, grown.Free())
	},
}

func TestIdleMemoryServesWhileADriverCallStalls(t *testing.T) {
	for _, st := range stalls {
		for name, demand := range demands {
			for left, leaveIdle := range map[string]func(simRig, *memory.Stream) func() error{
				"by a buffer":  func(r simRig, s *memory.Stream) func() error { return r.filled(s, 24*mib, 1).Free },
				"by a request": func(r simRig, _ *memory.Stream) func() error { return r.admit(r, 24*mib).Close },
			} {
				t.Run(st.kind.String()+"/"+name+"/"+left, func(t *testing.T) {
					r := newSimRig(t, st.mix, endless)
					s, request := r.stream(), r.admit(r, 2*mib)
					r.allocIn(request, s, mib)
					free := leaveIdle(r, s)
					finish := st.begin(r, 40*mib)
					defer finish()
					require.NoError(t, errors.Join(free(), s.Wait(r.ctx)))
					require.NoError(t, r.outcome(inBackground(func() error { return demand(r, s, request) })))
					r.closeScopes(request)
				})
			}
		}
	}
}

func TestALoneRequestDoesWithoutHeadroomWhileGrowthStalls(t *testing.T) {
	for _, st := range stalls[:4] {
		t.Run(st.kind.String(), func(t *testing.T) {
			r := newSimRig(t, st.mix, endless)
			s := r.stream()
			idle := r.alloc(s, 24*mib)
			defer st.begin(r, 40*mib)()
			r.free(idle)
			require.NoError(t, s.Wait(r.ctx))
			require.NoError(t, r.outcome(inBackground(func() error { return errorOf(r.TryAdmit(24 * mib)) })))
		})
	}
}

func TestWhatNeverWaitsNamesTheStalledCall(t *testing.T) {
	for _, st := range stalls {
		for name, demand := range map[string]func(simRig, *memory.Scope) error{
			"TryAdmit": func(r simRig, _ *memory.Scope) error { return errorOf(r.TryAdmit(60 * mib)) },
			"Resize":   func(_ simRig, request *memory.Scope) error { return request.Resize(60 * mib) },
		} {
			t.Run(st.kind.String()+"/"+name, func(t *testing.T) {
				r := newSimRig(t, st.mix, endless)
				request, cause, size := r.admit(r, 2*mib), memory.CausePending, int64(80*mib)
				if st.inGrowth {
					cause, size = memory.CauseDriverBusy, 20*mib
				}
				finish := st.begin(r, size)
				err := r.outcome(inBackground(func() error { return demand(r, request) }))
				finish()
				r.requireOOM(err, cause)
				require.NoError(t, demand(r, request))
			})
		}
	}
}

func TestAdmitOutlastsAStalledCall(t *testing.T) {
	for _, st := range stalls {
		t.Run(st.kind.String(), func(t *testing.T) {
			r := newSimRig(t, st.mix, memory.Config{AllocTimeout: time.Millisecond})
			finish := st.begin(r, 80*mib)
			result := inBackground(func() error { return errorOf(r.Admit(r.ctx, 60*mib)) })
			r.until("it never waited", func() bool { return r.Stats().Waiting == 1 })
			finish()
			require.NoError(t, r.outcome(result))
		})
	}
}

func TestAnAllocBehindAStalledCallEndsWithItsScope(t *testing.T) {
	for _, st := range stalls {
		t.Run(st.kind.String(), func(t *testing.T) {
			r := newSimRig(t, st.mix, endless)
			s, sc := r.stream(), r.scope(r, memory.ScopeConfig{})
			defer st.begin(r, 80*mib)()
			result := inBackground(func() error { return errorOf(sc.Alloc(s, 60*mib)) })
			require.Error(t, errorOf(r.TryAdmit(60*mib))) // The Alloc has time to begin its wait meanwhile.
			r.closeScopes(sc)
			require.ErrorIs(t, r.outcome(result), memory.ErrClosed)
		})
	}
}

func TestAnAllocThatWaitsForWorkEndsWithItsScope(t *testing.T) {
	for name, closed := range map[string]func(parent, sc *memory.Scope) *memory.Scope{
		"itself":     func(_, sc *memory.Scope) *memory.Scope { return sc },
		"its parent": func(parent, _ *memory.Scope) *memory.Scope { return parent },
	} {
		t.Run(name, func(t *testing.T) {
			r := newSimRig(t, noWait, endless)
			s, busy, parent := r.stream(), r.stream(), r.scope(r, memory.ScopeConfig{})
			sc := r.scope(parent, memory.ScopeConfig{})
			r.pauseStream(busy)
			r.free(r.filled(busy, 80*mib, 1))
			waits := r.calls(fake.EventWait)
			result := inBackground(func() error { return errorOf(sc.Alloc(s, 60*mib)) })
			r.untilWaiting(waits)
			r.closeScopes(closed(parent, sc))
			require.ErrorIs(t, r.outcome(result), memory.ErrClosed)
		})
	}
}

func TestAScopesAllocThatWaitsEndsWithThePool(t *testing.T) {
	r := newSimRig(t, noWait, endless)
	s, busy, sc := r.stream(), r.stream(), r.scope(r, memory.ScopeConfig{})
	resume := r.pauseStream(busy)
	r.free(r.filled(busy, 80*mib, 1))
	waits := r.calls(fake.EventWait)
	result := inBackground(func() error { return errorOf(sc.Alloc(s, 60*mib)) })
	r.untilWaiting(waits)
	closed := inBackground(r.Close)
	require.ErrorIs(t, r.outcome(result), memory.ErrClosed)
	resume()
	require.NoError(t, <-closed)
}
