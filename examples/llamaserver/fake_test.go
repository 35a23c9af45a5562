//go:build fake && cgo

package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

var faces = map[string]fake.Config{
	"cuda":          {},
	"cuda segments": {NoVirtualMemory: true},
	"xpu4":          {Face: fake.XPU4},
	"xpu5":          {Face: fake.XPU5},
	"plugin":        {Face: fake.Plugin},
	"bare plugin":   {Face: fake.Plugin, Minimal: true},
}

var backends = func() []backend {
	all := []backend{host}
	for name, face := range faces {
		variant := face.NoVirtualMemory || face.Face == fake.XPU4 || face.Minimal
		all = append(all, backend{name, variant, func(t *testing.T, seed uint64, bytes int64) (string, func() func()) {
			config := face
			config.Seed, config.Memory = seed, bytes
			sim := fake.New(t, config)
			return sim.Spec(), sim.Pause
		}})
	}
	return all
}()

func TestWarmStepAllocatesNothingInTheDriver(t *testing.T) {
	for name, face := range faces {
		t.Run(name, func(t *testing.T) {
			sim := fake.New(t, face)
			s := begin(t, open(t, configFor(t, sim.Spec(), small)), 10)
			step := func() {
				require.NoError(t, s.feed(5))
				_, err := s.predict(t.Context())
				require.NoError(t, err)
			}
			step()
			before := sim.Ledger().Calls
			for range 9 {
				step()
			}
			after := sim.Ledger().Calls
			assert.Greater(t, after[fake.Launch], before[fake.Launch])
			for _, call := range []fake.Call{
				fake.Malloc, fake.Free, fake.HostAlloc, fake.HostFree, fake.Reserve, fake.Unreserve,
				fake.Create, fake.Release, fake.Map, fake.SetAccess, fake.Unmap,
			} {
				assert.Equal(t, before[call], after[call], call.String())
			}
		})
	}
}

// busy returns two requests on a paused device: one that runs, and one that waits.
func busy(ctx context.Context, s site) (running, waiting <-chan answer) {
	running = s.begin(ctx, "", 5)
	s.await(1, 0)
	waiting = s.begin(s.t.Context(), "", 5)
	s.await(1, 1)
	return running, waiting
}

func TestCancelWithWorkPending(t *testing.T) {
	sim := fake.New(t, fake.Config{})
	s := newSite(t, oneAtATime(t, tight(t, sim.Spec())))
	resume := sim.Pause()
	ctx, cancel := context.WithCancel(t.Context())
	left, stays := busy(ctx, s)
	cancel()
	assert.ErrorIs(t, receive(t, left).err, context.Canceled)
	s.await(1, 0) // the second has the first one's memory, though nothing has run
	resume()
	receive(t, stays).has(t, expected(s.engine, small, "", 5))
	s.holdsOnlyWeights(t)
}

func TestLostDevice(t *testing.T) {
	sim := fake.New(t, fake.Config{})
	e, err := openEngine(t.Context(), tight(t, sim.Spec()))
	require.NoError(t, err)
	s := newSite(t, e.fitOnly(t, 1, 7))
	sim.Pause()
	running, waiting := busy(t.Context(), s)
	sim.Inject(fake.Fault{Call: fake.AnyCall, Sticky: true})
	s.probe().is(t, 503, "700")
	receive(t, running).is(t, 503, "700")
	receive(t, waiting).is(t, 503, "700")
	s.post(`{"max_tokens": 1}`).is(t, 503, "700")
	assert.ErrorIs(t, e.close(), device.ErrDeviceLost)
}

func TestStuckDevice(t *testing.T) {
	sim := fake.New(t, fake.Config{})
	c := tight(t, sim.Spec())
	c.pool.StuckTimeout, c.runTimeout = 20*time.Millisecond, 20*time.Millisecond
	s := newSite(t, oneAtATime(t, c))
	resume := sim.Pause()
	_, err := s.generate(t.Context(), "", 5)
	assert.ErrorIs(t, err, errRunTimeout)
	assert.Equal(t, 503, statusOf(err))
	require.Eventually(t, func() bool { return s.probe().status == 503 }, patience, poll)
	s.post(`{"max_tokens": 1}`).is(t, 503, "stuck")
	resume()
	require.Eventually(t, func() bool { return s.probe().status == 200 }, patience, poll)
	s.holdsOnlyWeights(t)
}

func TestFailedKernelCostsOneRequest(t *testing.T) {
	sim := fake.New(t, fake.Config{})
	s := newSite(t, oneAtATime(t, tight(t, sim.Spec())))
	sim.Inject(fake.Fault{Call: fake.Launch, Nth: 12})
	s.post(`{"max_tokens": 5}`).is(t, 500, "999")
	s.holdsOnlyWeights(t)
	s.post(`{"max_tokens": 5}`).has(t, expected(s.engine, small, "", 5))
}

func TestShutdownDrains(t *testing.T) {
	sim := fake.New(t, fake.Config{})
	s, stop := newServedSite(t, oneAtATime(t, tight(t, sim.Spec())), time.Hour)
	resume := sim.Pause()
	running, waiting := busy(t.Context(), s)
	done := stop()
	receive(t, waiting).is(t, 503, "shutting down")
	assert.Empty(t, done)
	resume()
	receive(t, running).has(t, expected(s.engine, small, "", 5))
	assert.NoError(t, receive(t, done))
	s.holdsOnlyWeights(t)
}

func TestShutdownCancelsWhatIsLeft(t *testing.T) {
	sim := fake.New(t, fake.Config{})
	s, stop := newServedSite(t, oneAtATime(t, tight(t, sim.Spec())), time.Millisecond)
	sim.Pause()
	running, waiting := busy(t.Context(), s)
	assert.NoError(t, receive(t, stop()))
	receive(t, running).is(t, 503, "shutting down")
	receive(t, waiting).is(t, 503, "shutting down")
	s.holdsOnlyWeights(t)
}

// The stream is shared, so a step must not wait for others' work where its context cannot end the wait.
func TestRequestBehindStuckWorkEndsInTime(t *testing.T) {
	for name, face := range faces {
		t.Run(name, func(t *testing.T) {
			sim := fake.New(t, face)
			c := configFor(t, sim.Spec(), small)
			c.streams, c.runTimeout = 1, 20*time.Millisecond
			e := open(t, c)
			defer sim.Pause()()
			for range 2 { // the second finds the first one's work in the stream
				ended := make(chan error, 1)
				go func() {
					_, err := e.generate(t.Context(), "", 5)
					ended <- err
				}()
				require.ErrorIs(t, receive(t, ended), errRunTimeout)
			}
		})
	}
}
