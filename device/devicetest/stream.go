package devicetest

import (
	"errors"
	"fmt"
	"math"

	"github.com/sluice/sluice/device"
)

const workSize = 64 * kib

// pending is work whose effect shows whether it has run.
type pending struct {
	f            *fixture
	addr         device.Addr
	delay        func(device.Stream)
	stale, final func(device.Stream, device.Addr)
}

const finalValue = 0x22

// pending prepares the work, since allocating may wait for a busy device.
func (f *fixture) pending() pending {
	f.t.Helper()
	f.needWork()
	return pending{f: f, addr: f.alloc(workSize), delay: f.delayer(), stale: f.writer(0x11, workSize), final: f.writer(finalValue, workSize)}
}

// queue clears the effect, and puts the work at the end of a long queue.
func (p pending) queue(s device.Stream) {
	p.f.t.Helper()
	p.f.must("Upload", p.f.dev.Upload(p.addr, repeat(0, workSize)))
	p.delay(s)
	p.stale(s, p.addr)
	p.final(s, p.addr)
}

func (p pending) hasRun(when string) {
	p.f.t.Helper()
	p.f.holds(when, p.addr, repeat(finalValue, workSize))
}

// This check and the next two need no capability.
func checkIdleStreams(f *fixture) {
	e := f.event()
	for _, priority := range []int{0, 1, -1, 1000, -1000, math.MaxInt, math.MinInt} {
		s, err := f.dev.NewStream(priority)
		f.must(fmt.Sprintf("NewStream(%d)", priority), err)
		f.should("RecordEvent", f.dev.RecordEvent(e, s))
		f.should("WaitEvent", f.dev.WaitEvent(e))
		f.should("WaitStream", f.dev.WaitStream(s))
		f.should("DestroyStream", f.dev.DestroyStream(s))
	}
}

// rendezvous makes every call that a stream and an event allow without work.
func (f *fixture) rendezvous(e device.Event, s, other device.Stream) {
	f.t.Helper()
	f.must("RecordEvent", f.dev.RecordEvent(e, s))
	if f.caps.StreamWaitEvent != nil {
		f.must("StreamWaitEvent", f.caps.StreamWaitEvent(other, e))
	}
	f.must("WaitEvent", f.dev.WaitEvent(e))
	f.must("WaitStream", errors.Join(f.dev.WaitStream(s), f.dev.WaitStream(other)))
}

// Handles may be null or equal, yet ending one must leave the others alive.
func checkIndependentHandles(f *fixture) {
	a, b, kept := f.stream(), f.stream(), f.event()
	s, err := f.dev.NewStream(0)
	f.must("NewStream", err)
	e, err := f.dev.NewEvent()
	f.must("NewEvent", err)
	f.rendezvous(e, s, a)
	f.must("DestroyEvent", f.dev.DestroyEvent(e))
	f.must("DestroyStream", f.dev.DestroyStream(s))
	f.rendezvous(kept, a, b)
}

func checkEventOutlivesStream(f *fixture) {
	e, other := f.event(), f.stream()
	s, err := f.dev.NewStream(0)
	f.must("NewStream", err)
	f.rendezvous(e, s, other)
	f.must("DestroyStream", f.dev.DestroyStream(s))
	f.must("WaitEvent after DestroyStream", f.dev.WaitEvent(e))
	if f.caps.QueryEvent != nil {
		f.saysDone("QueryEvent after DestroyStream", func() (bool, error) { return f.caps.QueryEvent(e) })
	}
	f.rendezvous(e, other, f.stream())
}

func checkWaitStream(f *fixture) {
	work, s := f.pending(), f.stream()
	work.queue(s)
	f.must("WaitStream", f.dev.WaitStream(s))
	work.hasRun("after WaitStream")
}

// saysDone checks a query about work that is known to have run.
func (f *fixture) saysDone(op string, ask func() (bool, error)) {
	f.t.Helper()
	done, err := ask()
	f.must(op, err)
	if !done {
		f.t.Fatalf("%s: work that was waited for is said to be pending", op)
	}
}

func checkQueryStream(f *fixture) {
	f.need(f.caps.QueryStream != nil, "QueryStream")
	s := f.stream()
	ask := func() (bool, error) { return f.caps.QueryStream(s) }
	f.must("WaitStream", f.dev.WaitStream(s))
	f.saysDone("QueryStream", ask)

	work := f.pending()
	work.queue(s)
	f.poll("QueryStream", ask)
	work.hasRun("once QueryStream says idle")
}

func checkDestroyBusyStream(f *fixture) {
	f.need(f.caps.DestroyPending, "DestroyPending")
	work, e := f.pending(), f.event()
	s, err := f.dev.NewStream(0)
	f.must("NewStream", err)
	work.queue(s)
	f.must("RecordEvent", f.dev.RecordEvent(e, s))
	f.must("DestroyStream", f.dev.DestroyStream(s))
	f.must("WaitEvent", f.dev.WaitEvent(e))
	work.hasRun("after an event of a destroyed stream")
}

func checkWaitDevice(f *fixture) {
	f.need(f.caps.WaitDevice != nil, "WaitDevice")
	f.must("WaitDevice", f.caps.WaitDevice())
	first, second := f.pending(), f.pending()
	first.queue(f.stream())
	second.queue(f.stream())
	f.must("WaitDevice", f.caps.WaitDevice())
	first.hasRun("after WaitDevice, on the first stream")
	second.hasRun("after WaitDevice, on the second stream")
}

func checkWaitDeviceAfterDestroy(f *fixture) {
	f.need(f.caps.WaitDevice != nil, "WaitDevice")
	f.need(f.caps.DestroyPending, "DestroyPending")
	work := f.pending()
	s, err := f.dev.NewStream(0)
	f.must("NewStream", err)
	work.queue(s)
	f.must("DestroyStream", f.dev.DestroyStream(s))
	f.must("WaitDevice", f.caps.WaitDevice())
	work.hasRun("after WaitDevice, on a destroyed stream")
}

func checkWaitEvent(f *fixture) {
	work, e, a, b := f.pending(), f.event(), f.stream(), f.stream()
	for i, s := range []device.Stream{a, a, b} {
		work.queue(s)
		f.must("RecordEvent", f.dev.RecordEvent(e, s))
		f.must("WaitEvent", f.dev.WaitEvent(e))
		work.hasRun(fmt.Sprintf("after WaitEvent on recording %d of one event", i+1))
	}
}

func checkQueryEvent(f *fixture) {
	f.need(f.caps.QueryEvent != nil, "QueryEvent")
	e, s := f.event(), f.stream()
	ask := func() (bool, error) { return f.caps.QueryEvent(e) }
	f.must("RecordEvent", f.dev.RecordEvent(e, s))
	f.must("WaitEvent", f.dev.WaitEvent(e))
	f.saysDone("QueryEvent", ask)

	work := f.pending()
	work.queue(s)
	f.must("RecordEvent", f.dev.RecordEvent(e, s))
	f.poll("QueryEvent", ask)
	work.hasRun("once QueryEvent says done")
}

// handOver has a second stream overwrite half of the first one's work behind
// the event e. Having waited only for the second, the host must see both.
func (f *fixture) handOver(e device.Event, awaited func()) {
	work, overwrite := f.pending(), f.writer(0x33, workSize/2)
	first, second := f.stream(), f.stream()
	work.queue(first)
	f.must("RecordEvent", f.dev.RecordEvent(e, first))
	f.must("StreamWaitEvent", f.caps.StreamWaitEvent(second, e))
	awaited()
	overwrite(second, work.addr)
	f.must("WaitStream", f.dev.WaitStream(second))
	f.holds("work behind StreamWaitEvent", work.addr, append(repeat(0x33, workSize/2), repeat(finalValue, workSize/2)...))
}

func checkStreamWaitEvent(f *fixture) {
	f.need(f.caps.StreamWaitEvent != nil, "StreamWaitEvent")
	f.handOver(f.event(), func() {})
}

func checkDestroyAwaitedEvent(f *fixture) {
	f.need(f.caps.StreamWaitEvent != nil, "StreamWaitEvent")
	f.need(f.caps.DestroyPending, "DestroyPending")
	f.needWork()
	f.needRoom(workSize)
	e, err := f.dev.NewEvent()
	f.must("NewEvent", err)
	f.handOver(e, func() { f.must("DestroyEvent", f.dev.DestroyEvent(e)) })
}
