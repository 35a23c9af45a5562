//go:build fake

package memory_test

import (
	"context"
	"errors"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
	"github.com/sluice/sluice/memory"
)

// threadLimit is what a process must stay under, however much is stuck.
const threadLimit = 150

// crowdRig is a rig for more blocked calls than there may be threads.
type crowdRig struct {
	simRig
	crowd int // how many streams, or calls
	limit int // on the threads of the process
}

func newCrowdRig(t *testing.T, card fake.Config, m mix) crowdRig {
	crowd := 5000
	if card.Face == fake.XPU4 || card.Face == fake.XPU5 {
		crowd = 250 // they have 256 streams
	} else if testing.Short() || card.Face != fake.CUDA {
		crowd = 400
	}
	// Go keeps its threads, so those of earlier tests still count.
	return crowdRig{newSimRigOn(t, card, m, memory.Config{}), crowd, max(threadLimit, threadCount()+1)}
}

func onEachFace(t *testing.T, test func(*testing.T, crowdRig)) {
	for name, card := range map[string]fake.Config{
		"cuda": {}, "xre 4": {Face: fake.XPU4}, "xre 5": {Face: fake.XPU5},
		"plugin": {Face: fake.Plugin}, "plugin without query": {Face: fake.Plugin, NoEventQuery: true},
	} {
		t.Run(name, func(t *testing.T) { test(t, newCrowdRig(t, card, everything)) })
	}
}

func threadCount() int { return pprof.Lookup("threadcreate").Count() }

// until returns once done, and requires few threads all the while.
func (r crowdRig) until(what string, done func() bool) {
	r.t.Helper()
	for looks := time.Tick(time.Millisecond); ; <-looks {
		finished := done()
		require.Less(r.t, threadCount(), r.limit, "threads")
		require.NoError(r.t, r.ctx.Err(), "waiting until %s", what)
		if finished {
			return
		}
	}
}

// settle returns once no other goroutine has had anything to do for several looks in a row.
func (r crowdRig) settle() {
	r.t.Helper()
	samples := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}, {Name: "/sched/goroutines/running:goroutines"}}
	quiet := 0
	r.until("every call has blocked", func() bool {
		metrics.Read(samples)
		if quiet++; samples[0].Value.Uint64()+samples[1].Value.Uint64() > 1 {
			quiet = 0
		}
		return quiet == 5
	})
}

// calls are running on goroutines of their own.
type calls struct {
	cancel  context.CancelFunc
	running atomic.Int64
}

// start makes n calls at once, and returns when they have blocked. Each must end well,
// or for its context.
func (r crowdRig) start(n int, call func(ctx context.Context, i int) error) *calls {
	r.t.Helper()
	ctx, cancel := context.WithCancel(r.ctx)
	c := &calls{cancel: cancel}
	c.running.Store(int64(n))
	for i := range n {
		go func() {
			defer c.running.Add(-1)
			if err := call(ctx, i); err != nil {
				assert.ErrorIs(r.t, err, context.Canceled)
			}
		}()
	}
	r.settle()
	return c
}

// untilLeft returns once at most n of the calls are still running.
func (r crowdRig) untilLeft(c *calls, n int) {
	r.t.Helper()
	r.until("the calls have returned", func() bool { return c.running.Load() <= int64(n) })
}

// streams makes n streams, and a buffer on each that lasts as long as the test.
func (r crowdRig) streams(n int) ([]*memory.Stream, []memory.Buffer) {
	streams, buffers := make([]*memory.Stream, n), make([]memory.Buffer, n)
	for i := range n {
		streams[i] = r.stream()
	}
	whole := r.alloc(streams[0], int64(n)*kib)
	r.t.Cleanup(func() { r.free(whole) })
	for i := range n {
		buffers[i] = r.slice(whole, int64(i)*kib, kib)
	}
	return streams, buffers
}

// stuckStreams makes n streams that run nothing until resume.
func (r crowdRig) stuckStreams(n int) (streams []*memory.Stream, resume func()) {
	var resumes []func()
	for range n {
		s := r.stream()
		streams, resumes = append(streams, s), append(resumes, r.pauseStream(s))
	}
	return streams, func() {
		for _, resume := range resumes {
			resume()
		}
	}
}

func TestAbandonedStreamsHoldFewThreads(t *testing.T) {
	onEachFace(t, func(_ *testing.T, r crowdRig) {
		streams, _ := r.streams(r.crowd)
		resume := r.pause()
		waits := r.start(r.crowd, func(ctx context.Context, i int) error {
			defer func() { assert.NoError(r.t, streams[i].Close()) }()
			return streams[i].Wait(ctx)
		})
		require.EqualValues(r.t, r.crowd, waits.running.Load())
		waits.cancel()
		r.untilLeft(waits, 0)

		// Nobody waits any more, so nothing is asked either.
		r.settle()
		queries := r.calls(fake.EventQuery)
		r.settle()
		require.Equal(r.t, queries, r.calls(fake.EventQuery))
		resume()
	})
}

func TestWaitsWithoutAThreadEndWithTheWork(t *testing.T) {
	onEachFace(t, func(t *testing.T, r crowdRig) {
		streams, _ := r.streams(250)
		resume := r.pause()
		waits := r.start(len(streams), func(_ context.Context, i int) error { return streams[i].Wait(r.ctx) })
		require.EqualValues(t, len(streams), waits.running.Load())
		resume()
		r.untilLeft(waits, 0)
	})
}

func TestWaitsWithoutAThreadHearOfALostDevice(t *testing.T) {
	onEachFace(t, func(t *testing.T, r crowdRig) {
		streams, resume := r.stuckStreams(100)
		waits := r.start(len(streams), func(_ context.Context, i int) error {
			assert.ErrorIs(t, streams[i].Wait(r.ctx), device.ErrDeviceLost)
			return nil
		})
		r.kill()
		r.untilLeft(waits, 0)
		resume()
		require.ErrorIs(t, r.Close(), device.ErrDeviceLost)
	})
}

func TestHealthyStreamGoesOnBesideAbandonedOnes(t *testing.T) {
	onEachFace(t, func(t *testing.T, r crowdRig) {
		stuck := 200
		if r.dev.Capabilities().QueryEvent == nil { // each takes a thread for good
			stuck = 40
		}
		streams, _ := r.stuckStreams(stuck)
		waits := r.start(stuck, func(ctx context.Context, i int) error { return streams[i].Wait(ctx) })
		waits.cancel()
		r.untilLeft(waits, 0)

		// Its first wait may have to poll. After that it blocks in the driver, as ever.
		healthy := r.stream()
		var before int64
		for range 2 {
			r.settle()
			before = r.calls(fake.EventWait)
			resume := r.pauseStream(healthy)
			wait := r.start(1, func(ctx context.Context, _ int) error { return healthy.Wait(ctx) })
			require.EqualValues(t, 1, wait.running.Load())
			resume()
			r.untilLeft(wait, 0)
		}
		require.Equal(t, before+1, r.calls(fake.EventWait))
	})
}

func TestBorrowsOnStuckStreamsHoldFewThreads(t *testing.T) {
	onEachFace(t, func(t *testing.T, r crowdRig) {
		streams, buffers := r.streams(250)
		resume := r.pause()
		var released atomic.Int64
		for i, s := range streams {
			b, err := s.Borrow(buffers[i].Addr(), kib, func() { released.Add(1) })
			require.NoError(t, err)
			r.free(b)
		}
		r.settle()
		require.Zero(t, released.Load())
		resume()
		r.until("all are released", func() bool { return released.Load() == int64(len(streams)) })
	})
}

func TestBlockedUploadsOnOneStreamHoldOneThread(t *testing.T) {
	onEachFace(t, func(t *testing.T, r crowdRig) {
		const uploads = 800
		s, data := r.stream(), noise(1, kib)
		x := r.alloc(s, uploads*kib)
		before := r.calls(fake.Copy)
		entered, release := r.sim.Stall(fake.Copy)
		c := r.start(uploads, func(ctx context.Context, i int) error { return s.Upload(ctx, r.slice(x, int64(i)*kib, kib), data) })
		<-entered
		c.cancel()
		r.untilLeft(c, 1)
		require.Equal(t, before+1, r.calls(fake.Copy))
		release()
		r.untilLeft(c, 0)
		r.free(x)
	})
}

func TestBlockedUploadsOnManyStreamsHoldFewThreads(t *testing.T) {
	onEachFace(t, func(t *testing.T, r crowdRig) {
		streams, buffers := r.streams(r.crowd)
		healthy, data := r.stream(), noise(1, kib)
		entered, release := r.sim.Stall(fake.Copy)
		c := r.start(r.crowd, func(ctx context.Context, i int) error { return streams[i].Upload(ctx, buffers[i], data) })
		<-entered
		if r.dev.Capabilities().Fill != nil {
			r.free(r.filled(healthy, kib, 1))
		}
		require.NoError(t, healthy.Wait(r.ctx))
		c.cancel()
		r.untilLeft(c, 20)
		release()
		r.untilLeft(c, 0)
	})
}

func TestBlockedCallsOfEveryKindHoldFewThreads(t *testing.T) {
	type subject struct {
		crowdRig
		s *memory.Stream
		x memory.Buffer
	}
	newStream := func(_ context.Context, r subject) error {
		_, err := r.NewStream(memory.StreamConfig{})
		return err
	}
	wait := func(ctx context.Context, r subject) error { return r.s.Wait(ctx) }
	closeStream := func(_ context.Context, r subject) error { return r.s.Close() }
	for _, test := range []struct {
		name        string
		stalled     fake.Call
		call        func(context.Context, subject) error
		withContext bool
	}{
		{"Wait records", fake.EventRecord, wait, true},
		{"Wait queries", fake.EventQuery, wait, true},
		{"Fill", fake.Fill, func(_ context.Context, r subject) error { return r.s.Fill(r.x, 1) }, false},
		{"Download", fake.Copy, func(ctx context.Context, r subject) error { return r.s.Download(ctx, make([]byte, kib), r.x) }, true},
		{"one stream follows another", fake.StreamWaitEvent, func(_ context.Context, r subject) error {
			return r.s.Launch(noWork, r.x.Read())
		}, false},
		{"Close records", fake.EventRecord, closeStream, false},
		{"Close destroys an event", fake.EventDestroy, closeStream, false},
		{"Close destroys the stream", fake.StreamDestroy, closeStream, false},
		{"NewStream", fake.StreamCreate, newStream, false},
		{"NewStream makes events", fake.EventCreate, newStream, false},
	} {
		for name, card := range map[string]fake.Config{"cuda": {}, "xre 5": {Face: fake.XPU5}, "plugin": {Face: fake.Plugin}} {
			t.Run(test.name+"/"+name, func(t *testing.T) {
				r := newCrowdRig(t, card, everything)
				caps := r.dev.Capabilities()
				if test.stalled == fake.Fill && caps.Fill == nil && caps.SyncFill == nil || test.stalled == fake.StreamDestroy && !caps.DestroyPending {
					t.Skip("the pool makes no such call on this face")
				}
				const crowd = 250
				streams, buffers := r.streams(1)
				if test.stalled != fake.StreamCreate && test.stalled != fake.EventCreate {
					streams, buffers = r.streams(crowd)
				}
				if test.stalled == fake.StreamWaitEvent {
					r.pause()
					require.NoError(t, r.stream().Launch(noWork, buffers[0].Write()))
				}
				entered, release := r.sim.Stall(test.stalled)
				c := r.start(crowd, func(ctx context.Context, i int) error {
					i %= len(streams)
					return test.call(ctx, subject{crowdRig: r, s: streams[i], x: buffers[i]})
				})
				<-entered
				if test.withContext {
					c.cancel()
					r.untilLeft(c, 20)
				}
				release()
				r.untilLeft(c, 0)
			})
		}
	}
}

func TestAbandonedTrimsHoldFewThreads(t *testing.T) {
	for _, stalled := range []fake.Call{fake.Free, fake.EventQuery} {
		t.Run(stalled.String(), func(t *testing.T) {
			r := newCrowdRig(t, fake.Config{}, noVirtual)
			streams, _ := r.streams(250)
			keeper := r.stream()
			var buffers []memory.Buffer
			for range streams {
				buffers = append(buffers, r.alloc(keeper, 2*mib))
			}
			entered, release := r.sim.Stall(stalled)
			defer release()
			for i, s := range streams {
				// Each Trim has a closed stream to reap, and memory to give back.
				r.free(buffers[i])
				require.NoError(t, s.Close())
				ctx, cancel := context.WithTimeout(r.ctx, time.Millisecond)
				if err := r.Trim(ctx); err != nil {
					require.ErrorIs(t, err, context.DeadlineExceeded)
				}
				cancel()
			}
			<-entered
			r.settle()
			release()
			require.NoError(t, r.Trim(r.ctx)) // which waits for the frees that the others began
		})
	}
}

// shortQueues blocks a fill, on its thread, once a stream that is stuck has taken
// queueDepth of them. So does a real driver.
type shortQueues struct {
	mu      sync.Mutex
	queued  map[device.Stream]int // only of stuck streams
	unstuck chan struct{}
}

const queueDepth = 300

func (q *shortQueues) limit(caps *device.Capabilities) {
	fill := caps.Fill
	caps.Fill = func(s device.Stream, dst device.Addr, value byte, size int64) error {
		q.mu.Lock()
		n, stuck := q.queued[s]
		if stuck {
			q.queued[s]++
		}
		q.mu.Unlock()
		if n >= queueDepth {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			<-q.unstuck
		}
		return fill(s, dst, value, size)
	}
}

func TestHealthyStreamQueuesBesideFullOnes(t *testing.T) {
	const stuck = 30
	q := &shortQueues{queued: make(map[device.Stream]int), unstuck: make(chan struct{})}
	r := newCrowdRig(t, fake.Config{}, mix{"short queues", q.limit})
	unstick := sync.OnceFunc(func() { close(q.unstuck) })
	defer unstick()
	fillMany := func(s *memory.Stream, x memory.Buffer, n int) (err error) {
		for i := 0; i < n && err == nil; i++ {
			err = s.Fill(x, byte(i))
		}
		return err
	}

	streams, resume := r.stuckStreams(stuck)
	var buffers []memory.Buffer
	for _, s := range streams {
		q.queued[s.Handle()] = 0
		buffers = append(buffers, r.alloc(s, kib))
	}
	healthy := r.stream()
	x := r.alloc(healthy, kib)
	blocked := r.start(stuck, func(_ context.Context, i int) error { return fillMany(streams[i], buffers[i], queueDepth+1) })

	r.untilLeft(r.start(1, func(context.Context, int) error { return fillMany(healthy, x, 4*256) }), 0)
	r.expectFilled(healthy, x, 255)
	require.EqualValues(t, stuck, blocked.running.Load())
	unstick()
	resume()
	r.untilLeft(blocked, 0)
	r.free(append(buffers, x)...)
}

func TestCallsInsideALaunchTakeTheirTurn(t *testing.T) {
	onEachFace(t, func(t *testing.T, r crowdRig) {
		s := r.stream()
		x, y := r.alloc(s, kib), r.alloc(s, kib)
		require.NoError(t, s.Launch(func(device.Stream) error {
			require.NoError(t, s.Upload(r.ctx, x, noise(1, kib)))
			require.NoError(t, s.Fill(y, 1))
			require.NoError(t, s.Copy(y, x))
			return s.Wait(r.ctx)
		}, x.Write(), y.Write()))
		r.expect(s, y, noise(1, kib))
		r.free(x, y)
	})
}

func TestStreamThatNoThreadWatchesIsNotCalledStuck(t *testing.T) {
	sim := newSimRigOn(t, fake.Config{Face: fake.XPU4}, everything, memory.Config{StuckTimeout: 20 * time.Millisecond})
	r := crowdRig{simRig: sim, limit: max(threadLimit, threadCount()+1)}
	streams, _ := r.stuckStreams(40)
	waits := r.start(len(streams), func(ctx context.Context, i int) error {
		if err := streams[i].Wait(ctx); !errors.Is(err, memory.ErrStuck) {
			return err
		}
		return nil
	})
	waits.cancel()
	_, err := r.NewStream(memory.StreamConfig{Name: "idle"})
	require.NoError(t, err)
	require.Never(t, func() bool {
		err := r.Ping(r.ctx)
		return err != nil && strings.Contains(err.Error(), `"idle"`)
	}, 100*time.Millisecond, time.Millisecond)
	r.until("the others are found stuck", func() bool { return errors.Is(r.Ping(r.ctx), memory.ErrStuck) })
}

func TestHealthyWaitBesideQueuesThatAreFullOfKernels(t *testing.T) {
	const stuck = 30
	r := newCrowdRig(t, fake.Config{}, everything)
	streams, _ := r.stuckStreams(stuck)
	for _, s := range streams {
		for range queueDepth {
			require.NoError(t, s.Launch(noWork))
		}
	}
	before := r.calls(fake.EventRecord)
	_, release := r.sim.Stall(fake.EventRecord)
	waits := r.start(stuck, func(ctx context.Context, i int) error { return streams[i].Wait(ctx) })
	r.until("the common threads are taken", func() bool { return r.calls(fake.EventRecord) >= before+8 })
	r.settle()

	// The stall would hold any record, so it is enough that this one reaches the driver.
	before = r.calls(fake.EventRecord)
	healthy := r.stream()
	wait := r.start(1, func(ctx context.Context, _ int) error { return healthy.Wait(ctx) })
	r.until("the healthy stream records", func() bool { return r.calls(fake.EventRecord) > before })
	waits.cancel()
	release()
	r.untilLeft(wait, 0)
	r.untilLeft(waits, 0)
}

func TestMissDoesNotHangOnAnotherStreamsFullQueue(t *testing.T) {
	r := newSimRig(t, mix{"no way to follow", func(c *device.Capabilities) { c.StreamWaitEvent, c.Virtual = nil, nil }},
		memory.Config{AllocTimeout: 10 * time.Millisecond})
	full, healthy := r.stream(), r.stream()
	r.pauseStream(full)
	x := r.alloc(full, 60*mib)
	for range queueDepth {
		require.NoError(t, full.Fill(r.slice(x, 0, 1), 1))
	}
	r.free(x)
	r.sim.Stall(fake.EventRecord)
	result := inBackground(func() error {
		_, err := r.Alloc(healthy, 60*mib)
		return err
	})
	select {
	case err := <-result:
		require.ErrorIs(t, err, device.ErrOutOfMemory)
	case <-r.ctx.Done():
		t.Fatal("the allocation hangs")
	}
}

func TestBlockedEvictionsHoldFewThreads(t *testing.T) {
	const segments = 30
	r := crowdRig{simRig: newSimRigOn(t, fake.Config{Memory: 2 * segments * mib}, noVirtual, memory.Config{Limit: 2 * segments * mib, AllocTimeout: time.Millisecond})}
	r.limit = max(threadLimit, threadCount()+1)
	s := r.stream()
	var buffers []memory.Buffer
	for range segments {
		buffers = append(buffers, r.alloc(s, 2*mib))
	}
	r.free(buffers...)
	require.NoError(t, s.Wait(r.ctx))
	entered, release := r.sim.Stall(fake.Free)
	misses := r.start(segments/2, func(context.Context, int) error {
		if b, err := r.Alloc(s, 4*mib); err == nil {
			return b.Free()
		}
		return nil
	})
	<-entered
	r.settle()
	require.LessOrEqual(t, r.calls(fake.Free), int64(4))
	release()
	r.untilLeft(misses, 0)
}
