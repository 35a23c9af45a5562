package memory_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/addressonly"
	"github.com/sluice/sluice/memory"
)

func withoutSites(err *memory.LeakError) (leaks []memory.Leak) {
	for _, leak := range err.Leaks {
		leak.Site = memory.Frame{}
		leaks = append(leaks, leak)
	}
	return leaks
}

// sites notes the line of each call that it wraps.
type sites map[memory.Buffer]memory.Frame

func (s sites) note(b memory.Buffer, err error) memory.Buffer {
	if pc, file, line, _ := runtime.Caller(1); err == nil {
		s[b] = memory.Frame{Function: runtime.FuncForPC(pc).Name(), File: file, Line: line}
	}
	return b
}

// roomyRig is on a device of addresses only, where sizes cost nothing.
func roomyRig(t *testing.T, config memory.Config) *rig {
	pool, err := memory.New(addressonly.New(1<<40), config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	return &rig{Pool: pool, t: t, ctx: t.Context()}
}

func TestHoldingsNameLineAndScope(t *testing.T) {
	onEachDevice(t, memory.Config{Tracking: memory.TrackAll}, func(t *testing.T, r *rig) {
		s, closed, at := r.stream(), r.stream(), sites{}
		model := r.scope(r, memory.ScopeConfig{Name: "llama"})
		inner := r.scope(r.scope(model, memory.ScopeConfig{}), memory.ScopeConfig{Name: "kv"})
		request := r.admit(model, 16*mib)
		plain := at.note(r.Alloc(closed, 5*mib))
		require.NoError(t, closed.Close())
		var weights memory.Buffer
		for range 3 { // a miss and hits
			weights = at.note(model.Alloc(s, 100*kib))
		}
		scratch := at.note(request.Alloc(s, 1000))
		kv := at.note(inner.AllocGrowable(s, kib, 8*mib))
		_, err := kv.Grow(3 * mib)
		require.NoError(t, err)
		r.free(r.alloc(s, mib))
		defer r.free(plain, r.allocHost(s, mib))

		got := r.Holdings()
		for i := range got {
			require.Equal(t, "testing.tRunner", got[i].Stack[len(got[i].Stack)-1].Function)
			got[i].Stack = got[i].Stack[:1]
		}
		require.Equal(t, []memory.Holding{
			{Stack: []memory.Frame{at[plain]}, Buffers: 1, Bytes: 5 * mib},
			{Scope: "llama/kv", Stack: []memory.Frame{at[kv]}, Buffers: 1, Bytes: 3 * mib},
			{Scope: "llama", Stack: []memory.Frame{at[weights]}, Buffers: 3, Bytes: 300 * kib},
			{Scope: "llama", Stack: []memory.Frame{at[scratch]}, Buffers: 1, Bytes: 1000},
		}, got)
		r.closeScopes(model)
		require.Len(t, r.Holdings(), 1)
	})
}

func TestHoldingsLeaveOutWhatIsFreedButPinned(t *testing.T) {
	r := newRig(t, card{spec: "host"}, everything, memory.Config{})
	s := r.stream()
	x := r.alloc(s, mib)
	defer openLaunch(t, s, noWork, x.Write())()
	r.free(x)
	require.Empty(t, r.Holdings())
}

func TestUntrackedHoldingsStillHaveTheirScope(t *testing.T) {
	r := roomyRig(t, memory.Config{Tracking: memory.TrackNone})
	model, s := r.scope(r, memory.ScopeConfig{Name: "llama"}), r.stream()
	defer r.closeScopes(model)
	r.allocIn(model, s, 100)
	_, err := model.AllocGrowable(s, 200, mib)
	require.NoError(t, err)
	require.Equal(t, []memory.Holding{{Scope: "llama", Buffers: 2, Bytes: 300}}, r.Holdings())

	_, err = memory.New(addressonly.New(mib), memory.Config{Tracking: 3})
	require.ErrorIs(t, err, memory.ErrInvalid)
}

func TestLeaksNameTheAllocatingLine(t *testing.T) {
	onEachDevice(t, memory.Config{Tracking: memory.TrackAll}, func(t *testing.T, r *rig) {
		s, at := r.stream(), sites{}
		for range 1000 { // after which sampling would have thinned out
			r.free(r.alloc(s, mib))
		}
		leaked := []memory.Buffer{
			at.note(r.Alloc(s, 400)),
			at.note(r.admit(r, mib).Alloc(s, 300)),
			at.note(r.AllocHost(s, 200)),
			at.note(r.AllocGrowable(s, 100, mib)),
		}
		var leak *memory.LeakError
		require.ErrorAs(t, r.Close(), &leak)
		require.Len(t, leak.Leaks, len(leaked))
		for i, b := range leaked {
			require.Equal(t, at[b], leak.Leaks[i].Site)
			require.ErrorContains(t, leak, fmt.Sprintf("holdings_test.go:%d", at[b].Line))
		}
	})
}

func allocSmall(r *rig, in allocator, s *memory.Stream) { r.allocIn(in, s, 4*kib) }
func allocLarge(r *rig, in allocator, s *memory.Stream) { r.allocIn(in, s, 256*kib) }
func allocHuge(r *rig, in allocator, s *memory.Stream)  { r.allocIn(in, s, 1<<30) }

// heldBy sums the holdings whose stack has the function, or that have none if it is empty.
func heldBy(holdings []memory.Holding, function string) (bytes int64) {
	for _, h := range holdings {
		if function == "" && h.Stack == nil || len(h.Stack) > 1 && strings.HasSuffix(h.Stack[1].Function, "."+function) {
			bytes += h.Bytes
		}
	}
	return bytes
}

// The bubble's clock makes the rate of allocation, and with it the sample, the same in each run.
// One stream's estimate has a standard error of 16%, so it takes 16 to show a bias.
func TestSamplesAreFairAndTotalsExact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := roomyRig(t, memory.Config{})
		model := r.scope(r, memory.ScopeConfig{Name: "llama"})
		defer r.closeScopes(model)
		random := rand.New(rand.NewPCG(1, 2))
		var s *memory.Stream
		var small, large int64
		for i := range 16 * 60_000 {
			if i%60_000 == 0 {
				s = r.stream()
			}
			if i%100 == 0 {
				time.Sleep(200 * time.Microsecond)
			}
			switch n := random.IntN(100); {
			case i == 50_000:
				allocHuge(r, model, s)
			case n == 0:
				allocLarge(r, model, s)
				large += 256 * kib
			case n < 40:
				allocSmall(r, model, s)
				small += 4 * kib
			default:
				r.free(r.allocIn(model, s, 4*kib))
			}
		}
		holdings := r.Holdings()
		var total memory.Holding
		for _, h := range holdings {
			total.Buffers, total.Bytes = total.Buffers+h.Buffers, total.Bytes+h.Bytes
		}
		require.Equal(t, memory.Holding{Buffers: r.Stats().Buffers, Bytes: r.Stats().Allocated}, total)
		require.EqualValues(t, 1<<30, heldBy(holdings, "allocHuge"))
		require.InEpsilon(t, small, heldBy(holdings, "allocSmall"), 0.15)
		require.InEpsilon(t, large, heldBy(holdings, "allocLarge"), 0.15)
		require.NotEqual(t, small, heldBy(holdings, "allocSmall"), "nothing was left out")
	})
}

func TestSamplingThinsOutInABurstAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := roomyRig(t, memory.Config{})
		model, s := r.scope(r, memory.ScopeConfig{}), r.stream()
		for i := range 100_000 { // ten million a second
			if r.allocIn(model, s, 512); i%1000 == 0 {
				time.Sleep(100 * time.Microsecond)
			}
		}
		time.Sleep(time.Second)
		for range 200 {
			allocLarge(r, model, s)
			time.Sleep(time.Millisecond)
		}

		var leak *memory.LeakError
		require.ErrorAs(t, r.Close(), &leak)
		noted := make(map[int64]int)
		for _, l := range leak.Leaks {
			if l.Site != (memory.Frame{}) {
				noted[l.Size]++
			}
		}
		require.Less(t, noted[512], 500)
		require.Greater(t, noted[256*kib], 190)
	})
}

func TestSamplingRecoversWithoutAMiss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := roomyRig(t, memory.Config{})
		model, s := r.scope(r, memory.ScopeConfig{}), r.stream()
		defer r.closeScopes(model)
		for range 2 {
			allocSmall(r, model, s) // after which the others of its size are hits
			for range 10_000 {
				r.free(r.allocIn(model, s, mib))
			}
			time.Sleep(time.Second)
			before := heldBy(r.Holdings(), "allocSmall")
			for range 20 {
				allocSmall(r, model, s)
				time.Sleep(time.Millisecond)
			}
			require.Equal(t, before+20*4*kib, heldBy(r.Holdings(), "allocSmall"))
		}
	})
}

func TestBusyStreamsShareTheSamples(t *testing.T) {
	noted := func(streams int) (count int) {
		synctest.Test(t, func(t *testing.T) {
			r := roomyRig(t, memory.Config{})
			var all []*memory.Stream
			for range streams {
				all = append(all, r.stream())
			}
			for i := range 100_000 { // a million a second
				if r.alloc(all[i%streams], 512); i%100 == 0 {
					time.Sleep(100 * time.Microsecond)
				}
			}
			var leak *memory.LeakError
			require.ErrorAs(t, r.Close(), &leak)
			for _, l := range leak.Leaks {
				if l.Site != (memory.Frame{}) {
					count++
				}
			}
		})
		return count
	}
	require.Less(t, noted(16), 4*noted(1))
}
