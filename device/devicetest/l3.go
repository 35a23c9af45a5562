package devicetest

import (
	"fmt"
	"math"

	"github.com/sluice/sluice/device"
)

// needL3 returns a buffer size of which L3 holds several.
func (f *fixture) needL3() int64 {
	f.t.Helper()
	f.need(f.caps.L3 != nil, "L3")
	return max(min(64*kib, f.caps.L3.Size/8), 1)
}

func (f *fixture) allocL3(size int64) device.Addr {
	f.t.Helper()
	addr, free, err := f.take(heap{f.caps.L3.Alloc, f.caps.L3.Free}, size)
	f.must("L3.Alloc", err)
	f.later("L3.Free", free)
	if addr%device.Addr(f.alignment()) != 0 {
		f.t.Errorf("L3.Alloc(%d) = %#x, which is not aligned to %d", size, addr, f.alignment())
	}
	return addr
}

func checkL3(f *fixture) {
	size := f.needL3()
	f.allocL3(1) // so that the next is aligned by design only
	a, b, inMain := f.allocL3(size), f.allocL3(size), f.holding(noise(3, size))
	f.must("Upload to L3", f.dev.Upload(a, noise(1, size)))
	f.must("Upload to L3", f.dev.Upload(b, noise(2, size)))
	f.holds("one L3 buffer after writing another", a, noise(1, size))
	f.holds("main memory after writing L3", inMain, noise(3, size))

	f.must("Copy to L3", f.dev.Copy(a, inMain, size))
	f.must("Copy from L3", f.dev.Copy(inMain, b, size))
	f.must("Copy within L3", f.dev.Copy(b, a, size))
	f.holds("after Copy from L3", inMain, noise(2, size))
	f.holds("after Copy to and within L3", b, noise(3, size))
}

func checkL3QueuedWork(f *fixture) {
	size := f.needL3()
	write, addr, s := f.writer(0x6b, size), f.allocL3(size), f.stream()
	write(s, addr)
	f.must("WaitStream", f.dev.WaitStream(s))
	f.holds("L3 after queued work", addr, repeat(0x6b, size))
}

func checkL3Capacity(f *fixture) {
	f.needL3()
	l3 := f.caps.L3
	for _, size := range []int64{l3.Size + 1, math.MaxInt64} {
		addr, err := l3.Alloc(size)
		f.fails(fmt.Sprintf("L3.Alloc(%d)", size), err, device.ErrOutOfMemory)
		if err == nil {
			f.should("L3.Free", l3.Free(addr, size))
		}
	}
	size := max(min(32*mib, l3.Size/4), 1)
	for range l3.Size/size + 1 {
		addr, err := l3.Alloc(size)
		f.must("L3.Alloc, with all earlier ones freed", err)
		f.must("L3.Free", l3.Free(addr, size))
	}
}
