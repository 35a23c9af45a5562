//go:build fake && cgo

package fake_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/fake"
)

func TestNewMemoryIsJunk(t *testing.T) {
	s := newScene(t, fake.Config{})
	s.fill(s.a, s.x, 0, 4096)
	s.wait(s.a)
	s.ok(s.dev.Free(s.x, 4096))
	require.Equal(t, s.x, s.alloc(4096))
	require.NotContains(t, s.download(s.x, 4096), byte(0))
	require.NotContains(t, s.pinned(4096), byte(0))

	large := s.alloc(8 * mib)
	first := s.download(at(large, 4*mib), 8)
	var ends, again []byte
	s.kernel(s.a, func(mem [][]byte) {
		ends, again = []byte{mem[0][0], mem[0][8*mib-1]}, bytes.Clone(mem[0][4*mib:][:8])
	}, fake.Read(large, 8*mib))
	s.wait(s.a)
	require.NotContains(t, ends, byte(0))
	require.Equal(t, first, again, "junk does not change between reads")
}

func TestKernelSeesOneMemoryThroughTwoAddresses(t *testing.T) {
	s := newScene(t, fake.Config{})
	p, q := s.create(page), s.create(page)
	pq, qp := s.view(p, q), s.view(q, p)
	s.kernel(s.a, func(mem [][]byte) { copy(mem[0], "leftright") }, fake.Write(at(pq, page-4), 9), fake.Read(0, 0))
	s.wait(s.a)
	require.Equal(t, "right", string(s.download(qp, 5)))
	require.Equal(t, "left", string(s.download(at(qp, 2*page-4), 4)))
}

// Fills are kept as notes, copied as notes and written out in pieces, so mix
// sizes on both sides of each threshold, over plain and virtual memory.
func TestBytesAgreeWithAPlainModel(t *testing.T) {
	const size = 3 * page
	for seed := range uint64(6) {
		s := newScene(t, fake.Config{Seed: seed})
		random := rand.New(rand.NewPCG(seed, 0))
		base := s.alloc(size)
		if seed%2 == 0 {
			base = s.view(s.create(page), s.create(page), s.create(page))
		}
		model := s.download(base, size)
		for range 160 {
			n := 1 + random.Int64N([]int64{16, 10000, size / 2}[random.IntN(3)])
			to, from, value := random.Int64N(size-n), random.Int64N(size-n), byte(random.IntN(3))
			switch random.IntN(5) {
			case 0:
				s.fill(s.a, at(base, to), value, n)
				copy(model[to:], repeat(value, n))
			case 1:
				if to+n <= from || from+n <= to {
					s.ok(s.caps.Async.Copy(s.a, at(base, to), at(base, from), n))
					copy(model[to:to+n], model[from:])
				}
			case 2:
				s.wait(s.a)
				data := bytes.Repeat([]byte{value, 7, 9}, int(n))[:n]
				if kind := random.IntN(3); kind > 0 { // of one value, or nearly
					data = repeat(value, n)
					data[random.Int64N(n)] += byte(kind - 1)
				}
				s.ok(s.dev.Upload(at(base, to), data))
				copy(model[to:], data)
			case 3:
				want := bytes.Clone(model[to : to+n])
				s.kernel(s.a, func(mem [][]byte) {
					if !bytes.Equal(want, mem[0]) {
						t.Errorf("seed %d: a kernel saw wrong bytes", seed)
					}
					mem[0][n/2]++
				}, fake.Write(at(base, to), n))
				model[to+n/2]++
			case 4:
				s.wait(s.a)
				require.True(t, bytes.Equal(model[to:to+n], s.download(at(base, to), n)), "seed %d", seed)
			}
		}
		s.wait(s.a)
		require.True(t, bytes.Equal(model, s.download(base, size)), "seed %d", seed)
	}
}

func resident(t *testing.T) int64 {
	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(t, err)
	pages, err := strconv.ParseInt(strings.Fields(string(statm))[1], 10, 64)
	require.NoError(t, err)
	return pages * int64(os.Getpagesize())
}

func TestLargeMemoryIsCheap(t *testing.T) {
	s := newScene(t, fake.Config{})
	before := resident(t)
	touchEnds := func(mem [][]byte) { mem[0][0], mem[0][gib-1] = 1, 2 }
	var blocks []device.Addr
	for i := range 20 {
		x, y := s.alloc(gib), s.alloc(gib)
		if i%2 == 0 {
			s.fill(s.a, x, 0, gib)
		}
		s.kernel(s.a, touchEnds, fake.Write(x, gib))
		s.fill(s.a, x+1, 9, gib-2)
		s.ok(s.caps.Async.Copy(s.a, y, x, gib))
		blocks = append(blocks, y)
	}
	s.wait(s.a)
	for _, y := range blocks {
		require.Equal(t, []byte{1, 9}, s.download(y, 2))
		require.Equal(t, []byte{9}, s.download(at(y, gib/2), 1))
		require.Equal(t, []byte{9, 2}, s.download(at(y, gib-2), 2))
	}
	require.Less(t, resident(t)-before, 64*mib)
}

// This is how the pool clears memory on a device that cannot fill.
func TestDoublingAnUploadOfOneValueIsCheap(t *testing.T) {
	const size, margin = 256 * mib, 37
	eachFace(t, func(t *testing.T, f face) {
		r := newRig(t, f.config)
		before := resident(t)
		for i, chunk := range []int64{1, 1000, 64 << 10} {
			base, value := r.alloc(size), byte(i)
			if r.vm != nil {
				var handles []device.Physical
				for range size / page {
					handles = append(handles, r.create(page))
				}
				base = r.view(handles...)
			}
			junk := r.download(base, 1)[0]
			start, length := at(base, margin), size-2*margin
			r.ok(r.dev.Upload(start, repeat(value, chunk)))
			for done := chunk; done < length; done *= 2 {
				r.ok(r.dev.Copy(at(start, done), start, min(done, length-done)))
			}
			require.Equal(t, []byte{junk, value}, r.download(at(start, -1), 2))
			require.Equal(t, repeat(value, 10000), r.download(at(base, size/2-5000), 10000))
			require.Equal(t, []byte{value, junk}, r.download(at(start, length-1), 2))
		}
		require.Less(t, resident(t)-before, 32*mib)
	})
}
