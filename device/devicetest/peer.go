package devicetest

import "github.com/sluice/sluice/device"

func (f *fixture) peerAddr(addr device.Addr) device.PeerAddr {
	return device.PeerAddr{Index: f.dev.Info().Index, Addr: addr}
}

// isOwnPeer reports whether Peer.Copy takes two addresses of one card.
func (f *fixture) isOwnPeer() bool { return f.info.Backend == "cuda" }

// second opens another Device, which is the same card where there is only one.
func (f *fixture) second(sameWillDo bool) *fixture {
	other := newFixture(f.t, f.open)
	f.need(other.info.Backend == f.info.Backend && (sameWillDo || other.info.Index != f.info.Index), "second card in this run")
	f.t.Logf("between %s and %s", f.info.Spec(), other.info.Spec())
	return other
}

func (f *fixture) peer() *fixture {
	f.need(f.caps.Peer != nil, "Peer")
	return f.second(f.isOwnPeer())
}

// across checks a copy between two cards, in both directions.
func (f *fixture) across(other *fixture, op string, transfer func(dst, src device.PeerAddr, size int64)) {
	for _, ends := range [][2]*fixture{{other, f}, {f, other}} {
		to, from := ends[0], ends[1]
		to.inside(op, func(dst device.Addr, size int64) []byte {
			data := noise(1, size+1)
			src := from.holding(data)
			transfer(to.peerAddr(dst), from.peerAddr(src+1), size)
			transfer(to.peerAddr(dst), from.peerAddr(src), 0)
			from.holds("the source of "+op, src, data)
			return data[1:]
		})
	}
}

func checkPeerCopy(f *fixture) {
	other, s := f.peer(), f.stream()
	f.across(other, "Peer.Copy", func(dst, src device.PeerAddr, size int64) {
		f.must("Peer.Copy", f.caps.Peer.Copy(s, dst, src, size))
		f.must("WaitStream", f.dev.WaitStream(s))
	})
}

func checkSyncPeerCopy(f *fixture) {
	f.need(f.caps.SyncPeerCopy != nil, "SyncPeerCopy")
	f.across(f.second(false), "SyncPeerCopy", func(dst, src device.PeerAddr, size int64) {
		f.must("SyncPeerCopy", f.caps.SyncPeerCopy(dst, src, size))
	})
}

func checkPortablePinned(f *fixture) {
	f.need(f.caps.Pinned != nil && f.caps.Pinned.Portable, "Pinned.Portable")
	other := f.second(true)
	other.need(other.caps.Async != nil, "Async, which is what needs pinned memory")
	data, up, down := noise(1, kib), f.pinned(kib), f.pinned(kib)
	copy(up, data)
	clear(down)
	addr, s := other.alloc(kib), other.stream()
	f.must("Async.Upload from the other card's pinned memory", other.caps.Async.Upload(s, addr, up))
	f.must("Async.Download to the other card's pinned memory", other.caps.Async.Download(s, down, addr))
	f.must("WaitStream", other.dev.WaitStream(s))
	f.equal("a round trip through the other card", down, data)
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
