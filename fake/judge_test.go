//go:build fake && cgo

package fake_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

// scene is a device with two streams and a buffer of 4 KiB.
type scene struct {
	*rig
	a, b device.Stream
	x    device.Addr
}

func newScene(t *testing.T, cfg fake.Config) scene {
	r := newRig(t, cfg)
	return scene{r, r.stream(), r.stream(), r.alloc(4096)}
}

func pick[T any](right bool, good, bad T) T {
	if right {
		return good
	}
	return bad
}

// refused checks that a call succeeded just when it was right.
func (s scene) refused(right bool, err error) {
	require.Equal(s.t, right, err == nil, "got %v", err)
}

// Each program runs twice, and differs only by the one thing that makes it right.
var programs = []struct {
	name string
	kind fake.Kind
	run  func(s scene, right bool)
}{
	{"read after write", fake.Race, func(s scene, right bool) {
		s.write(s.a, s.x, 4096)
		if right {
			s.follow(s.b, s.a)
		}
		s.read(s.b, s.x, 4096)
	}},
	{"write after read", fake.Race, func(s scene, right bool) {
		s.read(s.a, s.x, 4096)
		if right {
			s.wait(s.a)
		}
		s.fill(s.b, s.x, 1, 4096)
	}},
	{"writes that share one byte", fake.Race, func(s scene, right bool) {
		s.write(s.a, s.x, pick[int64](right, 100, 101))
		s.write(s.b, s.x+100, 100)
	}},
	{"write after only one of two readers", fake.Race, func(s scene, right bool) {
		c := s.stream()
		s.read(s.a, s.x, 4096)
		s.read(s.b, s.x+8, 8)
		s.follow(c, s.a)
		if right {
			s.follow(c, s.b)
		}
		s.write(c, s.x, 4096)
	}},
	{"work after the record is not covered", fake.Race, func(s scene, right bool) {
		e := s.record(s.a)
		s.write(s.a, s.x, 8)
		if right {
			s.ok(s.dev.RecordEvent(e, s.a))
		}
		s.ok(s.caps.StreamWaitEvent(s.b, e))
		s.ok(s.dev.RecordEvent(e, s.a)) // too late to change that wait
		s.read(s.b, s.x, 8)
	}},
	{"an event that was never recorded orders nothing", fake.Race, func(s scene, right bool) {
		s.write(s.a, s.x, 8)
		e, err := s.dev.NewEvent()
		s.ok(err)
		if right {
			s.ok(s.dev.RecordEvent(e, s.a))
		}
		s.ok(s.dev.WaitEvent(e))
		require.True(s.t, s.done(e))
		s.read(s.b, s.x, 8)
	}},
	{"order passes through a destroyed stream", fake.Race, func(s scene, right bool) {
		c := s.stream()
		s.write(s.a, s.x, 8)
		if right {
			s.follow(c, s.a)
		}
		e := s.record(c)
		s.ok(s.dev.DestroyStream(c))
		s.ok(s.caps.StreamWaitEvent(s.b, e))
		s.write(s.b, s.x, 8)
	}},
	{"a recycled handle is another stream", fake.Race, func(s scene, right bool) {
		s.write(s.a, s.x, 8)
		e := s.record(s.a)
		s.ok(s.dev.DestroyStream(s.a))
		require.Equal(s.t, s.a, s.stream())
		if right {
			s.ok(s.caps.StreamWaitEvent(s.a, e))
		}
		s.write(s.a, s.x, 8)
	}},
	{"having run is not being ordered", fake.Race, func(s scene, right bool) {
		s.write(s.a, s.x, 8)
		s.write(s.a, s.x, 8)
		s.Step(s.a)
		s.Drain()
		if right {
			idle, err := s.caps.QueryStream(s.a)
			s.ok(err)
			require.True(s.t, idle)
		}
		s.read(s.b, s.x, 8)
	}},
	{"only a query that succeeds orders", fake.Race, func(s scene, right bool) {
		resume := s.Pause()
		s.write(s.a, s.x, 8)
		e := s.record(s.a)
		require.False(s.t, s.done(e))
		resume()
		for right && !s.done(e) {
			continue
		}
		s.read(s.b, s.x, 8)
	}},
	{"a synchronous copy ignores streams", fake.Race, func(s scene, right bool) {
		s.fill(s.a, s.x, 1, 8)
		if right {
			s.wait(s.a)
		}
		s.download(s.x, 8)
	}},
	{"two addresses of one handle", fake.Race, func(s scene, right bool) {
		p, q := s.create(page), s.create(page)
		s.write(s.a, s.view(p)+64, 8)
		s.read(s.b, at(s.view(q, p), page-8), pick[int64](right, 72, 73))
	}},
	{"two addresses of one handle in one kernel", fake.Race, func(s scene, right bool) {
		p := s.create(page)
		home := s.view(p)
		s.kernel(s.a, nil, fake.Write(home, 8), fake.Read(pick(right, home, s.view(p)), 8))
	}},
	{"pinned memory", fake.Race, func(s scene, right bool) {
		h := s.pinned(64)
		s.ok(s.caps.Async.Upload(s.a, s.x, h))
		s.kernel(s.b, nil, pick(right, fake.Read, fake.Write)(addrOf(h), 64))
	}},
	{"a peer's copy", fake.Race, func(s scene, right bool) {
		far := newScene(s.t, fake.Config{})
		s.ok(far.caps.Peer.Copy(far.a, s.peer(), far.peer(), 8))
		if right {
			s.ok(s.caps.StreamWaitEvent(s.a, far.record(far.a)))
		}
		s.read(s.a, s.x, 8)
	}},

	{"free", fake.FreeInUse, func(s scene, right bool) {
		s.read(s.a, s.x, 8)
		s.read(s.b, s.x, 8)
		s.Drain()
		s.wait(s.b)
		if right {
			s.wait(s.a)
		}
		s.ok(s.dev.Free(s.x, 4096))
	}},
	{"free after a wait for a later stream", fake.FreeInUse, func(s scene, right bool) {
		s.write(s.a, s.x, 8)
		if right {
			s.follow(s.b, s.a)
		}
		s.wait(s.b)
		s.ok(s.dev.Free(s.x, 4096))
	}},
	{"destroying a stream does not wait", fake.FreeInUse, func(s scene, right bool) {
		s.fill(s.a, s.x, 1, 4096)
		e := s.record(s.a)
		s.ok(s.dev.DestroyStream(s.a))
		if right {
			s.ok(s.dev.WaitEvent(e))
		}
		s.ok(s.dev.Free(s.x, 4096))
	}},
	{"free of pinned memory", fake.FreeInUse, func(s scene, right bool) {
		h := s.pinned(64)
		s.ok(s.caps.Async.Download(s.a, h, s.x))
		if right {
			s.wait(s.a)
		}
		s.ok(s.caps.Pinned.Free(h))
	}},
	{"unmap of the address in use", fake.FreeInUse, func(s scene, right bool) {
		p := s.create(page)
		home, view := s.view(p), s.view(p)
		s.write(s.a, view, 8)
		e := s.record(s.a)
		s.write(s.a, home, 8)
		s.ok(s.dev.WaitEvent(e))
		s.ok(s.vm.Unmap(pick(right, view, home), page))
	}},
	{"free under a peer's copy", fake.FreeInUse, func(s scene, right bool) {
		far := newScene(s.t, fake.Config{})
		s.ok(far.caps.Peer.Copy(far.a, s.peer(), far.peer(), 8))
		if right {
			far.wait(far.a)
		}
		s.ok(s.dev.Free(s.x, 4096))
	}},

	{"use after free", fake.BadAddress, func(s scene, right bool) {
		s.ok(s.dev.Free(s.x, 4096))
		if right {
			require.Equal(s.t, s.x, s.alloc(4096))
		}
		s.refused(right, s.launch(s.a, func([][]byte) {}, fake.Read(s.x, 8)))
	}},
	{"second free", fake.BadAddress, func(s scene, right bool) {
		if !right {
			s.ok(s.dev.Free(s.x, 4096))
		}
		s.refused(right, s.dev.Free(s.x, 4096))
	}},
	{"free from the middle", fake.BadAddress, func(s scene, right bool) {
		s.refused(right, s.dev.Free(pick(right, s.x, s.x+256), 4096))
	}},
	{"into the next allocation", fake.BadAddress, func(s scene, right bool) {
		require.Equal(s.t, s.x+4096, s.alloc(4096))
		s.refused(right, s.caps.Fill(s.a, s.x, 0, pick[int64](right, 4096, 4097)))
	}},
	{"past the end of pinned memory", fake.BadAddress, func(s scene, right bool) {
		s.refused(right, s.launch(s.a, nil, fake.Read(addrOf(s.pinned(64)), pick[int64](right, 64, 65))))
	}},
	{"a new mapping has no access", fake.BadAddress, func(s scene, right bool) {
		p := s.create(page)
		addr := s.view(p)
		s.ok(s.vm.Unmap(addr, page))
		s.ok(s.vm.Map(addr, page, p))
		if right {
			s.ok(s.vm.SetAccess(addr, page))
		}
		s.refused(right, s.caps.Fill(s.a, addr, 0, 8))
	}},
	{"map over a mapping", fake.BadAddress, func(s scene, right bool) {
		addr, p := s.reserve(2*page), s.create(page)
		s.ok(s.vm.Map(addr, page, p))
		s.refused(right, s.vm.Map(pick(right, at(addr, page), addr), page, p))
	}},
	{"map past the reservation", fake.BadAddress, func(s scene, right bool) {
		s.refused(right, s.vm.Map(s.reserve(pick(right, 2*page, page)), 2*page, s.create(2*page)))
	}},
	{"map of part of a handle", fake.BadAddress, func(s scene, right bool) {
		s.refused(right, s.vm.Map(s.reserve(2*page), pick(right, 2*page, page), s.create(2*page)))
	}},
	{"access to a hole", fake.BadAddress, func(s scene, right bool) {
		addr := s.reserve(2 * page)
		s.ok(s.vm.Map(addr, page, s.create(page)))
		s.refused(right, s.vm.SetAccess(addr, pick(right, page, 2*page)))
	}},
	{"unmap of part of a mapping", fake.BadAddress, func(s scene, right bool) {
		addr := s.reserve(3 * page)
		s.ok(s.vm.Map(addr, page, s.create(page)))
		s.ok(s.vm.Map(at(addr, page), 2*page, s.create(2*page)))
		s.refused(right, s.vm.Unmap(addr, pick(right, 3*page, 2*page)))
	}},
	{"unreserve under a mapping", fake.BadAddress, func(s scene, right bool) {
		addr := s.view(s.create(page))
		if right {
			s.ok(s.vm.Unmap(addr, page))
		}
		s.refused(right, s.vm.Unreserve(addr, page))
	}},
	{"unreserve of a part", fake.BadAddress, func(s scene, right bool) {
		s.refused(right, s.vm.Unreserve(s.reserve(2*page), pick(right, 2*page, page)))
	}},

	{"another device's memory", fake.WrongDevice, func(s scene, right bool) {
		far := newScene(s.t, fake.Config{})
		s.refused(right, s.launch(s.a, nil, fake.Read(pick(right, s.x, far.x), 8)))
	}},
	{"another device's free", fake.WrongDevice, func(s scene, right bool) {
		far := newScene(s.t, fake.Config{})
		s.refused(right, s.dev.Free(pick(right, s.x, far.x), 4096))
	}},
	{"another device is current", fake.WrongDevice, func(s scene, right bool) {
		s.refused(right, pick(right, s.rig, newRig(s.t, fake.Config{})).launch(s.a, nil))
	}},
	{"no device is current", fake.WrongDevice, func(s scene, right bool) {
		s.refused(right, pick(right, s.launch, fake.Kernel)(s.a, nil))
	}},
	{"another device's event", fake.WrongDevice, func(s scene, right bool) {
		from := pick(right, s, newScene(s.t, fake.Config{}))
		s.refused(right, s.dev.RecordEvent(from.record(from.a), s.a))
	}},

	{"destroyed stream", fake.DeadHandle, func(s scene, right bool) {
		s.ok(s.dev.DestroyStream(s.a))
		s.refused(right, s.dev.WaitStream(pick(right, s.b, s.a)))
	}},
	{"destroyed event", fake.DeadHandle, func(s scene, right bool) {
		e := s.record(s.a)
		if !right {
			s.ok(s.dev.DestroyEvent(e))
		}
		s.refused(right, s.dev.WaitEvent(e))
	}},
	{"released handle", fake.DeadHandle, func(s scene, right bool) {
		p := s.create(page)
		s.view(p)
		if !right {
			s.ok(s.vm.Release(p))
		}
		s.refused(right, s.vm.Map(s.reserve(page), page, p))
	}},

	{"Go memory in a queued copy", fake.PageableCopy, func(s scene, right bool) {
		s.ok(s.caps.Async.Upload(s.a, s.x, pick(right, s.pinned(64), make([]byte, 64))))
		s.wait(s.a) // too late, as the binding has returned to Go
	}},
	{"wait for a capturing stream", fake.BrokenCapture, func(s scene, right bool) {
		end := s.Capture(s.a)
		s.ok(s.dev.Free(s.x, 4096)) // the binding is in relaxed mode
		s.refused(right, s.dev.WaitStream(pick(right, s.b, s.a)))
		require.Equal(s.t, right, end())
	}},
	{"query of a captured event", fake.BrokenCapture, func(s scene, right bool) {
		end := s.Capture(s.a)
		_, err := s.caps.QueryEvent(s.record(pick(right, s.b, s.a)))
		s.refused(right, err)
		require.Equal(s.t, right, end())
	}},
}

func (s scene) peer() device.PeerAddr { return device.PeerAddr{Index: s.dev.Info().Index, Addr: s.x} }

func TestJudgeTellsMisuseFromItsCorrectTwin(t *testing.T) {
	for _, p := range programs {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(20) {
				for _, right := range []bool{true, false} {
					s := newScene(t, fake.Config{Seed: seed})
					p.run(s, right)
					s.Drain() // even wrong work must run without harm to the host
					require.Equal(t, pick(right, nil, []fake.Kind{p.kind}), s.kinds(), "seed %d, right %v", seed, right)
				}
			}
		})
	}
}

func TestViolationNamesBothSides(t *testing.T) {
	s := newScene(t, fake.Config{})
	s.fill(s.a, s.x, 1, 4096)
	s.read(s.b, s.x+16, 8)
	want := fmt.Sprintf("race: %[1]s: kernel reading %#[2]x+8 on stream #3 (%#[3]x) of %[1]s is not ordered after "+
		"cuMemsetD8Async writing %#[4]x+4096 on stream #2 (%#[5]x) of %[1]s", s.Spec(), s.x+16, s.b, s.x, s.a)
	got := s.Violations()
	require.Len(t, got, 1)
	require.Equal(t, want, got[0].String())
}

func TestViolationsAreBounded(t *testing.T) {
	s := newScene(t, fake.Config{})
	for range 200 {
		s.write(s.a, s.x, 8)
		s.write(s.b, s.x, 8)
	}
	require.Len(t, s.Violations(), 100)
}

// The model forgets nothing: it keeps every access with the set of all that
// came before it. The judge, which prunes, must first object at the same step.
func TestJudgeAgreesWithAPlainModel(t *testing.T) {
	type access struct {
		lo, hi int64
		write  bool
	}
	type past map[int]bool
	join := func(into, from past) past {
		for i := range from {
			into[i] = true
		}
		return into
	}
	rapid.Check(t, func(rt *rapid.T) {
		const size = 64
		r := newRig(t, fake.Config{Seed: rapid.Uint64().Draw(rt, "seed")})
		defer r.owner.end()
		x := r.alloc(size)
		streams := []device.Stream{r.stream(), r.stream(), r.stream(), r.stream()}
		pasts, host := []past{{}, {}, {}, {}}, past{}
		var accesses []access
		var events []device.Event
		var eventPasts []past
		for range 120 {
			i := rapid.IntRange(0, len(streams)-1).Draw(rt, "stream")
			switch op := rapid.IntRange(0, 9).Draw(rt, "op"); {
			case op < 5:
				lo := rapid.Int64Range(0, size-1).Draw(rt, "lo")
				a := access{lo, rapid.Int64Range(lo+1, size).Draw(rt, "hi"), op < 2}
				race := false
				for j, old := range accesses {
					race = race || (old.lo < a.hi && a.lo < old.hi && (old.write || a.write) && !pasts[i][j] && !host[j])
				}
				if race && rapid.IntRange(0, 9).Draw(rt, "dare") < 9 {
					continue
				}
				pick(a.write, r.write, r.read)(streams[i], at(x, a.lo), a.hi-a.lo)
				require.Equal(rt, pick(race, []fake.Kind{fake.Race}, nil), r.kinds())
				if race {
					return
				}
				pasts[i][len(accesses)] = true
				accesses = append(accesses, a)
			case op < 7 || len(events) == 0:
				events, eventPasts = append(events, r.record(streams[i])), append(eventPasts, join(past{}, pasts[i]))
			default:
				e := len(events) - 1 - rapid.IntRange(0, len(events)-1).Draw(rt, "event")
				if op < 9 {
					r.ok(r.caps.StreamWaitEvent(streams[i], events[e]))
					join(pasts[i], eventPasts[e])
				} else if r.done(events[e]) {
					join(host, eventPasts[e])
				}
			}
		}
		r.ok(r.dev.Free(x, size))
		require.Equal(rt, pick(len(host) == len(accesses), nil, []fake.Kind{fake.FreeInUse}), r.kinds())
	})
}
