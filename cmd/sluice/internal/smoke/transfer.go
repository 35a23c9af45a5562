package smoke

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/bytesize"
)

type part struct{ offset, size int64 }

// partsOf returns ranges within a block, apart from each other, and an offset
// beyond the last. Odd offsets and sizes catch a driver that rounds, and the
// gaps one that writes too much.
func partsOf(block int64) (parts []part, end int64) {
	end = min(block, unit)
	return []part{{1, 1}, {7, 255}, {4095, 4097}, {8195, end/2 | 1}}, end
}

func (t *target) roundTrip(ctx context.Context) (string, error) {
	r := t.newRig(ctx, t.budget)
	s, size := r.stream(0), t.block()
	x, want, got := r.alloc(s, size), noise(size), make([]byte, size)
	up := r.bandwidth(s, size, func() { r.upload(s, x, want) })
	down := r.bandwidth(s, size, func() { r.download(s, got, x) })
	r.equal("after an upload and a download", got, want)

	parts, partsEnd := partsOf(size)
	head, want := r.slice(x, 0, partsEnd), want[:partsEnd]
	for _, p := range parts {
		copy(want[p.offset:], noise(p.size))
		r.upload(s, r.slice(x, p.offset, p.size), want[p.offset:][:p.size])
		r.expect("after a partial upload and download", s, r.slice(x, p.offset, p.size), want[p.offset:][:p.size])
	}
	r.expect("around partial uploads", s, head, want)

	// The pool prefers queued copies, so the device's blocking ones get a
	// turn of their own. The stream is idle by now.
	for _, p := range parts {
		copy(want[p.offset:], noise(p.size))
		r.do("blocking upload", func() error { return t.dev.Upload(x.Addr()+device.Addr(p.offset), want[p.offset:][:p.size]) })
	}
	r.do("blocking download", func() error { return t.dev.Download(got[:partsEnd], x.Addr()) })
	r.equal("after blocking uploads and a download", got[:partsEnd], want)
	return r.finish("%s from Go memory: up %s, down %s", bytesize.Format(size), up, down)
}

func (t *target) fill(ctx context.Context) (string, error) {
	if t.caps.Fill == nil && t.caps.SyncFill == nil {
		return "", skip("the device has no fill; the pool copies instead")
	}
	r := t.newRig(ctx, t.budget)
	s, size := r.stream(0), t.block()
	x := r.alloc(s, size)
	r.upload(s, x, noise(size))
	r.wait(s)
	speed := r.bandwidth(s, size, func() { r.fill(s, x, 0xa5) })
	want := repeat(0xa5, size)
	parts, _ := partsOf(size)
	for i, p := range parts {
		copy(want[p.offset:], repeat(byte(i), p.size))
		r.fill(s, r.slice(x, p.offset, p.size), byte(i))
	}
	r.expect("after whole and partial fills", s, x, want)
	return r.finish("%s at %s", bytesize.Format(size), speed)
}

func (t *target) copy(ctx context.Context) (string, error) {
	r := t.newRig(ctx, t.budget)
	s, size := r.stream(0), t.block()
	src, dst, data := r.alloc(s, size), r.alloc(s, size), noise(size)
	r.upload(s, src, data)
	r.wait(s)
	speed := r.bandwidth(s, size, func() { r.copy(s, dst, src) })
	want := slices.Clone(data)
	parts, partsEnd := partsOf(size)
	for _, p := range parts {
		copy(want[p.offset:], data[3:][:p.size])
		r.copy(s, r.slice(dst, p.offset, p.size), r.slice(src, 3, p.size))
	}
	r.expect("after whole and partial copies", s, dst, want)

	for _, p := range parts {
		copy(want[p.offset:], data[5:][:p.size])
		r.do("blocking copy", func() error { return t.dev.Copy(dst.Addr()+device.Addr(p.offset), src.Addr()+5, p.size) })
	}
	r.expect("after blocking copies", s, r.slice(dst, 0, partsEnd), want[:partsEnd])
	return r.finish("%s within the device at %s", bytesize.Format(size), speed)
}

func (t *target) pinned(ctx context.Context) (string, error) {
	if t.caps.Pinned == nil {
		return "", skip("the device has no pinned memory")
	}
	r := t.newRig(ctx, t.budget)
	s, size := r.stream(0), t.block()
	x, in, out := r.alloc(s, size), r.allocHost(s, size), r.allocHost(s, size)
	held := r.stats().HostAllocated
	r.require(held == 2*size, "the pool counts %d pinned bytes, not %d", held, 2*size)

	want := noise(size)
	copy(r.bytes(in), want)
	up := r.bandwidth(s, size, func() { r.copy(s, x, in) })
	down := r.bandwidth(s, size, func() { r.copy(s, out, x) })
	r.equal("after copies to and from the device", r.bytes(out), want)

	// A buffer freed with its copy still queued must not reach its next owner early.
	want = noise(size)
	copy(r.bytes(in), want)
	r.copy(s, x, in)
	r.free(in)
	clear(r.bytes(r.allocHost(s, size)))
	r.copy(s, out, x)
	r.equal("after freeing a pinned buffer in flight", r.bytes(out), want)
	return r.finish("%s: up %s, down %s", bytesize.Format(size), up, down)
}

func (t *target) peerCopy(ctx context.Context) (detail string, err error) {
	peer, err := t.openPeer()
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, peer.dev.Close()) }()

	size := min(t.block(), peer.block())
	watched, routes := *t, &peerWatcher{Device: t.dev}
	watched.dev = routes
	r, far := watched.newRig(ctx, t.budget), peer.newRig(ctx, peer.budget)
	farStream := far.stream(0)
	there := far.alloc(farStream, size)
	r.keep(peer.info.Spec(), far.err)

	s, want := r.stream(0), noise(size)
	here, back := r.alloc(s, size), r.alloc(s, size)
	r.upload(s, here, want)
	r.wait(s)
	speed := r.bandwidth(s, size, func() { r.copy(s, there, here) })
	route := routes.describe() // before the copies back, part of which it cannot see
	// Read where it landed: a copy there and back would hide a shared mistake.
	got := make([]byte, size)
	r.do("blocking download", func() error { return peer.dev.Download(got, there.Addr()) })
	r.equal("on "+peer.info.Spec()+" after a copy to it", got, want)

	// No host waits this time, so the pool must order the two cards' streams.
	r.fill(s, here, 0x3c)
	r.copy(farStream, there, here)
	r.copy(s, back, there)
	r.expect("after copies in both directions", s, back, repeat(0x3c, size))

	_, farErr := far.finish("")
	r.keep(peer.info.Spec(), farErr)
	return r.finish("%s to %s at %s, %s", bytesize.Format(size), peer.info.Spec(), speed, route)
}

// peerWatcher sees which way copies to another card go, since the pool hides a
// peer copy's failure by taking a slower route. It belongs to one goroutine.
type peerWatcher struct {
	device.Device
	route   string // of a peer copy that worked
	failure error
}

func (w *peerWatcher) Capabilities() device.Capabilities {
	caps := w.Device.Capabilities()
	if inner := caps.Peer; inner != nil {
		peer := *inner
		peer.Copy = func(s device.Stream, dst, src device.PeerAddr, size int64) error {
			return w.note("queued", inner.Copy(s, dst, src, size))
		}
		caps.Peer = &peer
	}
	if inner := caps.SyncPeerCopy; inner != nil {
		caps.SyncPeerCopy = func(dst, src device.PeerAddr, size int64) error { return w.note("blocking", inner(dst, src, size)) }
	}
	return caps
}

func (w *peerWatcher) note(route string, err error) error {
	if err != nil {
		w.route, w.failure = "", err
	} else if w.route == "" {
		w.route = route
	}
	return err
}

func (w *peerWatcher) describe() string {
	route := cmp.Or(w.route, "through host memory")
	if w.failure != nil {
		return fmt.Sprintf("%s, after this failure: %v", route, w.failure)
	}
	return route
}

// openPeer opens the first other card of the backend that has room. One that
// is full or taken is no fault of the card under test.
func (t *target) openPeer() (*target, error) {
	reason := skip(fmt.Sprintf("there is no second %s device", t.info.Backend))
	if t.info.Backend == "host" { // spares loading every driver to learn it
		return nil, reason
	}
	for _, b := range t.cfg.List() {
		for _, info := range b.Devices {
			if info.Backend != t.info.Backend || info.Index == t.info.Index {
				continue
			}
			peer, err := openTarget(t.cfg, info.Spec())
			if !errors.Is(err, device.ErrUnavailable) && !errors.Is(err, device.ErrOutOfMemory) {
				return peer, err
			}
			reason = skip(fmt.Sprintf("%s cannot be used: %v", info.Spec(), err))
		}
	}
	return nil, reason
}
