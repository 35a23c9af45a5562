package devicetest

import "github.com/sluice/sluice/device"

func (f *fixture) peerAddr(addr device.Addr) device.PeerAddr {
	return device.PeerAddr{Index: f.dev.Info().Index, Addr: addr}
}

// peer opens a second Device, which is the same card where there is only one.
func (f *fixture) peer() *fixture {
	f.need(f.caps.Peer != nil, "Peer")
	other := newFixture(f.t, f.open)
	f.t.Logf("between %s and %s", f.dev.Info().Spec(), other.dev.Info().Spec())
	return other
}

func checkPeerCopy(f *fixture) {
	other, s := f.peer(), f.stream()
	across := func(to, from *fixture) {
		to.inside("Peer.Copy", func(dst device.Addr, size int64) []byte {
			data := noise(1, size+1)
			f.must("Peer.Copy", f.caps.Peer.Copy(s, to.peerAddr(dst), from.peerAddr(from.holding(data)+1), size))
			f.must("WaitStream", f.dev.WaitStream(s))
			return data[1:]
		})
	}
	across(other, f)
	across(f, other)
}

func checkPeerEvents(f *fixture) {
	other := f.peer()
	f.need(f.caps.Peer.SharedEvents, "Peer.SharedEvents")
	work, e, theirs := other.pending(), other.event(), other.stream()
	dst, ours := f.holding(repeat(0, workSize)), f.stream()
	work.queue(theirs)
	f.must("RecordEvent", other.dev.RecordEvent(e, theirs))
	f.must("StreamWaitEvent", f.caps.StreamWaitEvent(ours, e))
	f.must("Peer.Copy", f.caps.Peer.Copy(ours, f.peerAddr(dst), other.peerAddr(work.addr), workSize))
	f.must("WaitStream", f.dev.WaitStream(ours))
	f.holds("a copy behind the other card's event", dst, repeat(finalValue, workSize))
}
