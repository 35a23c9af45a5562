package observe

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A stream may take a burst of samples at once, and then one per samplePeriod.
	sampleBurst  = 64
	samplePeriod = 100 * time.Microsecond
	sampleWindow = sampleBurst * samplePeriod
	// Busy streams share that rate, down to this many samples in a window for each.
	leastBurst = 4
	// After this long with few samples, every allocation is noted again.
	sampleLull = sampleBurst * sampleWindow
	// Every allocation counts for at least this share of the interval, as a power of
	// two, so that a rate which a burst left too low is soon looked at again.
	floorShift = 12
	maxShift   = 50
)

// Sample is what a buffer keeps of the call that made it. The zero Sample is that of
// a buffer which was not sampled.
type Sample struct {
	site  uint16 // its place in Sampler.stacks, from 1; zero if it was not sampled
	shift uint8  // the sampler's at the time
}

// Sampler picks a stream's allocations as Go's heap profiler does: at random points
// in the flow of bytes. No fixed interval suits buffers of 4 bytes to 4 GiB that may
// come every 50 ns, so it adapts to a budget of time. The stream's lock guards it.
type Sampler struct {
	left, floor int64 // bytes until the next sample; what each allocation adds to its own

	shift   uint8 // the mean interval is 2 to this power, or nothing if it is zero
	since   time.Time
	taken   int           // samples since then
	largest int64         // of those
	lull    *time.Timer   // a slow stream might not reach its next sample for minutes
	busy    *atomic.Int32 // the pool's streams whose shift is not zero
	random  *rand.Rand
	stacks  []*Stack
	sites   map[Stack]uint16
}

// Init prepares the sampler. mu is the lock that guards it, which its timer also takes.
// Samplers with the same busy counter share one budget of time.
func (s *Sampler) Init(mu *sync.Mutex, busy *atomic.Int32, seed1, seed2 uint64) {
	s.busy, s.random = busy, rand.New(rand.NewPCG(seed1, seed2))
	s.lull = time.AfterFunc(math.MaxInt64, func() { // made now, so that no hit allocates it
		mu.Lock()
		defer mu.Unlock()
		s.Refresh()
	})
	s.lull.Stop()
}

// Due counts an allocation, and reports whether to call Take.
func (s *Sampler) Due(size int64) bool {
	s.left -= size + s.floor
	return s.left < 0
}

// Take samples an allocation that is due, and draws the next one.
func (s *Sampler) Take(size int64) Sample {
	taken := Sample{site: s.callSite(), shift: s.shift}
	s.taken++
	s.largest = max(s.largest, size)
	s.adapt(time.Now())
	return taken
}

// TakeCertain samples an allocation that stands only for itself, and costs none of the
// budget. If Take is never called, every allocation is due.
func (s *Sampler) TakeCertain() Sample {
	if s.shift == 0 {
		s.left = 0 // or it would fall until it overflows
	}
	return Sample{site: s.callSite()}
}

// callSite returns zero once the stream has seen more stacks than a sample can name.
func (s *Sampler) callSite() uint16 {
	var pcs Stack
	runtime.Callers(3, pcs[:])
	site, known := s.sites[pcs]
	if known || len(s.stacks) == math.MaxUint16 {
		return site
	}
	if s.sites == nil {
		s.sites = make(map[Stack]uint16)
	}
	s.stacks = append(s.stacks, new(pcs))
	s.sites[pcs] = uint16(len(s.stacks))
	return uint16(len(s.stacks))
}

// Refresh lets time that passed with no sample count, as before a miss.
func (s *Sampler) Refresh() {
	if s.shift > 0 {
		s.adapt(time.Now())
	}
}

// adapt sets the interval by the recent rate of samples, and draws the next point.
// To draw again at any time is fair, since the distribution has no memory.
func (s *Sampler) adapt(now time.Time) {
	if elapsed := now.Sub(s.since); elapsed >= 2*sampleWindow || s.taken >= s.burst() {
		shift := int(s.shift)
		switch {
		case elapsed >= sampleLull:
			shift = 0
		case elapsed >= sampleWindow:
			shift -= log2(int64(elapsed / sampleWindow))
		default: // an interval below the buffers' size saves nothing
			shift = max(shift, log2(s.largest)) + 1 + log2(int64(sampleWindow/max(elapsed, samplePeriod)))
		}
		shift = min(max(shift, 0), maxShift)
		if change := min(shift, 1) - min(int(s.shift), 1); change != 0 {
			s.busy.Add(int32(change))
		}
		s.shift, s.since, s.taken, s.largest = uint8(shift), now, 0, 0
		if s.shift > 0 {
			s.lull.Reset(sampleLull)
		}
	}
	s.left, s.floor = 0, floorOf(s.shift)
	if s.shift > 0 {
		s.left = int64(s.random.ExpFloat64() * float64(uint64(1)<<s.shift)) // math.Ldexp allocates under -asan
	}
}

// burst returns how many samples the stream may take in a window.
func (s *Sampler) burst() int {
	if s.shift == 0 {
		return sampleBurst
	}
	return max(leastBurst, sampleBurst/int(s.busy.Load()))
}

func log2(n int64) int { return bits.Len64(uint64(n)) - 1 }

func floorOf(shift uint8) int64 { return 1 << shift >> floorShift }

// chance returns how likely it was that an allocation of size would be sampled.
func (s Sample) chance(size int64) float64 {
	if s.shift == 0 {
		return 1
	}
	return -math.Expm1(-math.Ldexp(float64(size+floorOf(s.shift)), -int(s.shift)))
}

// Stack returns the call stack of one of this sampler's samples, or nil if it has none.
// The stack never changes, so it may be read without the lock.
func (s *Sampler) Stack(of Sample) *Stack {
	if of.site == 0 {
		return nil
	}
	return s.stacks[of.site-1]
}
