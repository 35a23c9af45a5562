package devicetest

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/sluice/sluice/device"
)

// sizes lie on both sides of the usual alignments and staging thresholds. Each
// fits the device, with a margin at both ends.
func (f *fixture) sizes() []int64 {
	f.needRoom(1 + 2*margin)
	return slices.DeleteFunc([]int64{1, 3, 255, 256, 4097, 64*kib + 1, 2*mib + 5},
		func(size int64) bool { return f.fit(size+2*margin) < size+2*margin })
}

func checkAlloc(f *fixture) {
	alignment, sizes := device.Addr(f.alignment()), f.sizes()
	var addrs []device.Addr
	for i, size := range sizes {
		addr := f.alloc(size)
		if addr%alignment != 0 {
			f.t.Errorf("Alloc(%d) = %#x, which is not aligned to %d", size, addr, alignment)
		}
		for j, other := range addrs {
			if addr < other+device.Addr(sizes[j]) && other < addr+device.Addr(size) {
				f.t.Fatalf("%d bytes at %#x overlap the %d at %#x", size, addr, sizes[j], other)
			}
		}
		f.must("Upload", f.dev.Upload(addr, noise(byte(i), size)))
		addrs = append(addrs, addr)
	}
	for i, addr := range addrs {
		f.holds("after writing the other allocations", addr, noise(byte(i), sizes[i]))
	}
}

// churn calls cycle, which takes size bytes and returns them, until that adds
// up to more than the device has. A card's free figure cannot show a leak,
// because other processes move it.
func (f *fixture) churn(unit int64, cycle func(size int64)) {
	memory := f.info.Memory
	f.need(memory > 0, "known capacity")
	size := max(f.fit(min(32*mib, memory/4))/unit, 1) * unit
	const maxCycles = 1 << 14
	if memory/size >= maxCycles {
		f.t.Skipf("cycling through %d bytes would take too long", memory)
	}
	for range memory/size + 1 {
		cycle(size)
	}
}

func checkFreeReturnsMemory(f *fixture) {
	f.churn(1, func(size int64) {
		addr, err := f.dev.Alloc(size)
		f.must("Alloc, with all earlier ones freed", err)
		f.must("Free", f.dev.Free(addr, size))
	})
}

func checkOutOfMemory(f *fixture) {
	data := noise(1, kib)
	before := f.holding(data)
	tooLarge := []int64{math.MaxInt64}
	if f.info.Memory > 0 && f.info.MaxAlloc == 0 {
		tooLarge = append(tooLarge, 4*f.info.Memory)
	}
	for _, size := range tooLarge {
		addr, err := f.dev.Alloc(size)
		f.fails(fmt.Sprintf("Alloc(%d)", size), err, device.ErrOutOfMemory)
		if err == nil {
			f.should("Free", f.dev.Free(addr, size))
		}
	}
	f.holds("an earlier allocation", before, data)
	f.holds("a later allocation", f.holding(data), data)
}

func checkBadSizes(f *fixture) {
	data := noise(1, kib)
	a, b, s := f.holding(data), f.holding(data), f.stream()
	for _, size := range []int64{0, -1, math.MinInt64} {
		refused := func(op string, err error) { f.fails(fmt.Sprintf("%s of %d bytes", op, size), err, device.ErrInvalid) }
		refused("Alloc", errOf(f.dev.Alloc(size)))
		refused("Free", f.dev.Free(a, size))
		if p := f.caps.Pinned; p != nil {
			refused("Pinned.Alloc", errOf(p.Alloc(size)))
		}
		if l3 := f.caps.L3; l3 != nil {
			refused("L3.Alloc", errOf(l3.Alloc(size)))
			refused("L3.Free", l3.Free(f.allocL3(1), size))
		}
		if v := f.caps.Virtual; v != nil {
			at, p := f.reserve(1), f.create(1)
			refused("Reserve", errOf(v.Reserve(size)))
			refused("Create", errOf(v.Create(size)))
			refused("Map", v.Map(at, size, p))
			refused("SetAccess", v.SetAccess(at, size))
			refused("Unmap", v.Unmap(at, size))
			refused("Unreserve", v.Unreserve(at, size))
		}
		if size < 0 {
			for op, err := range f.sizedCopies(s, a, b, size) {
				refused(op, err)
			}
		}
	}
	f.must("WaitStream", f.dev.WaitStream(s))
	f.holds("after the refused calls", a, data)
}

// sizedCopies tries each copy or fill that takes a size. Peer copies stay on
// this card, so most backends get only those that must fail anyway.
func (f *fixture) sizedCopies(s device.Stream, dst, src device.Addr, size int64) map[string]error {
	results := map[string]error{"Copy": f.dev.Copy(dst, src, size)}
	if f.caps.Fill != nil {
		results["Fill"] = f.caps.Fill(s, dst, 0xee, size)
	}
	if f.caps.Async != nil {
		results["Async.Copy"] = f.caps.Async.Copy(s, dst, src, size)
	}
	if f.caps.SyncFill != nil {
		results["SyncFill"] = f.caps.SyncFill(dst, 0xee, size)
	}
	if f.caps.SyncPeerCopy != nil && size != 0 {
		results["SyncPeerCopy"] = f.caps.SyncPeerCopy(f.peerAddr(dst), f.peerAddr(src), size)
	}
	if f.caps.Peer != nil && (size != 0 || f.isOwnPeer()) {
		results["Peer.Copy"] = f.caps.Peer.Copy(s, f.peerAddr(dst), f.peerAddr(src), size)
	}
	return results
}

func checkZeroBytes(f *fixture) {
	data := noise(1, kib)
	dst, src, s := f.holding(data), f.holding(noise(2, kib)), f.stream()
	for op, err := range f.sizedCopies(s, dst, src, 0) {
		f.should(op, err)
	}
	for _, empty := range [][]byte{nil, {}} {
		f.should("Upload", f.dev.Upload(dst, empty))
		f.should("Download", f.dev.Download(empty, src))
		if a := f.caps.Async; a != nil {
			f.should("Async.Upload", a.Upload(s, dst, empty))
			f.should("Async.Download", a.Download(s, empty, src))
		}
	}
	f.must("WaitStream", f.dev.WaitStream(s))
	f.holds("after copying nothing", dst, data)
}

func checkMemoryInfo(f *fixture) {
	f.need(f.caps.MemoryInfo != nil, "MemoryInfo")
	size := f.fit(mib)
	f.alloc(size)
	free, total, err := f.caps.MemoryInfo()
	f.must("MemoryInfo", err)
	if free < 0 || free > total-size {
		f.t.Errorf("MemoryInfo says that %d of %d bytes are free while %d are allocated", free, total, size)
	}
}

// margin is odd, so that the ranges inside it are unaligned.
const margin = 37

// inside calls write for a range of each size within a larger allocation, and
// checks that exactly the range has the bytes that write returns.
func (f *fixture) inside(op string, write func(dst device.Addr, size int64) []byte) {
	f.t.Helper()
	for _, size := range f.sizes() {
		want := noise(0xaa, size+2*margin)
		addr := f.holding(want)
		copy(want[margin:], write(addr+margin, size))
		f.holds(fmt.Sprintf("%s of %d bytes at offset %d", op, size, margin), addr, want)
	}
}

func checkRoundTrip(f *fixture) {
	f.inside("Upload", func(dst device.Addr, size int64) []byte {
		src := noise(1, size)
		f.must("Upload", f.dev.Upload(dst, src))
		f.equal("the source of Upload", src, noise(1, size))
		clear(src) // the copy is complete, so this must not matter
		return noise(1, size)
	})
	for _, size := range f.sizes() {
		data, got := noise(2, size+2*margin), noise(3, size+2*margin)
		want := slices.Clone(got)
		copy(want[margin:], data[margin:margin+size])
		f.must("Download", f.dev.Download(got[margin:margin+size], f.holding(data)+margin))
		f.equal(fmt.Sprintf("Download of %d bytes at offset %d", size, margin), got, want)
	}
}

func checkCopy(f *fixture) {
	f.inside("Copy", func(dst device.Addr, size int64) []byte {
		data := noise(1, size+1)
		src := f.holding(data)
		f.must("Copy", f.dev.Copy(dst, src+1, size))
		f.holds("the source of Copy", src, data)
		return data[1:]
	})
	data := noise(2, 2*kib)
	addr := f.holding(data)
	f.must("Copy", f.dev.Copy(addr+kib, addr, kib))
	f.holds("Copy to the adjacent range", addr, slices.Concat(data[:kib], data[:kib]))
}

// A stream is not ordered after Upload or Copy, so it would overtake one that
// was still on its way.
func checkCopiesAreComplete(f *fixture) {
	const tail = kib
	size := f.fit(8 * mib)
	write, s := f.writer(0x5a, tail), f.stream()
	data := noise(1, size)
	want := slices.Concat(data[:size-tail], repeat(0x5a, tail))
	src, dst := f.holding(data), f.alloc(size)
	overwrite := func(op string, err error) {
		f.must(op, err)
		write(s, dst+device.Addr(size-tail))
		f.must("WaitStream", f.dev.WaitStream(s))
		f.holds("queued work after "+op, dst, want)
	}
	overwrite("Upload", f.dev.Upload(dst, data))
	overwrite("Copy", f.dev.Copy(dst, src, size))
	if f.caps.SyncFill != nil {
		copy(want, repeat(0x3c, size-tail))
		overwrite("SyncFill", f.caps.SyncFill(dst, 0x3c, size))
	}
}

func checkFill(f *fixture) {
	f.need(f.caps.Fill != nil, "Fill")
	s := f.stream()
	f.inside("Fill", func(dst device.Addr, size int64) []byte {
		f.must("Fill", f.caps.Fill(s, dst, byte(size), size))
		f.must("WaitStream", f.dev.WaitStream(s))
		return repeat(byte(size), size)
	})
}

func checkSyncFill(f *fixture) {
	f.need(f.caps.SyncFill != nil, "SyncFill")
	f.inside("SyncFill", func(dst device.Addr, size int64) []byte {
		f.must("SyncFill", f.caps.SyncFill(dst, byte(size), size))
		return repeat(byte(size), size)
	})
}

func checkPinned(f *fixture) {
	f.need(f.caps.Pinned != nil, "Pinned")
	for _, size := range f.sizes() {
		data := noise(1, size)
		up, down := f.pinned(size), f.pinned(size)
		copy(up, data)
		clear(down)
		f.must("Download", f.dev.Download(down, f.holding(up)))
		f.equal("a round trip through pinned memory", down, data)
	}
	f.fails("Pinned.Free of nil", f.caps.Pinned.Free(nil), device.ErrInvalid)
}

func checkAsyncCopy(f *fixture) {
	f.need(f.caps.Async != nil, "Async")
	async, s := f.caps.Async, f.stream()
	f.inside("Async.Copy", func(dst device.Addr, size int64) []byte {
		data := noise(1, size+1)
		f.must("Async.Copy", async.Copy(s, dst, f.holding(data)+1, size))
		f.must("WaitStream", f.dev.WaitStream(s))
		return data[1:]
	})
	f.need(f.caps.Pinned != nil, "Pinned, which asynchronous uploads and downloads need")
	f.inside("Async.Upload", func(dst device.Addr, size int64) []byte {
		data := noise(2, size)
		up, down := f.pinned(size+1), f.pinned(size+2)
		copy(up[1:], data)
		clear(down)
		f.must("Async.Upload", async.Upload(s, dst, up[1:]))
		f.must("Async.Download", async.Download(s, down[1:size+1], dst))
		f.must("WaitStream", f.dev.WaitStream(s))
		f.equal("Async.Download", down, slices.Concat([]byte{0}, data, []byte{0}))
		return data
	})
}

func checkStreamAlloc(f *fixture) {
	pool := f.caps.StreamAlloc
	f.need(pool != nil, "StreamAlloc")
	const size = 4096
	s, write := f.stream(), f.writer(7, size)
	addr, err := pool.Alloc(s, size)
	f.must("StreamAlloc.Alloc", err)
	write(s, addr)
	f.must("WaitStream", f.dev.WaitStream(s))
	f.holds("after a write in stream order", addr, bytes.Repeat([]byte{7}, size))
	write(s, addr)
	f.must("StreamAlloc.Free", pool.Free(s, addr))
	f.must("WaitStream", f.dev.WaitStream(s))
	_, err = pool.Alloc(s, 0)
	f.fails("StreamAlloc.Alloc of 0 bytes", err, device.ErrInvalid)
}
