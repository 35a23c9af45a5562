package observe

import (
	"math"
	"slices"
)

// Share is the buffers that one call stack is thought to have made.
type Share struct {
	Stack          []Frame // nil for the buffers that no sample stands for
	Buffers, Bytes int64
}

// Estimate divides a set of live buffers among call stacks. The total is exact. The
// zero Estimate has no buffers.
type Estimate struct {
	sites          map[Stack]*siteTotal
	unsampled      Share
	buffers, bytes float64 // the sums of the sites' guesses
}

type siteTotal struct {
	sampled        Share
	buffers, bytes float64 // the unsampled ones that those suggest
}

// Add counts a buffer, with its sample and the stack that [Sampler.Stack] gives for it.
func (e *Estimate) Add(size int64, sample Sample, stack *Stack) {
	known := &e.unsampled
	if stack != nil {
		if e.sites == nil {
			e.sites = make(map[Stack]*siteTotal)
		}
		site := e.sites[*stack]
		if site == nil {
			site = new(siteTotal)
			e.sites[*stack] = site
		}
		others := 1/sample.chance(size) - 1
		site.buffers, e.buffers = site.buffers+others, e.buffers+others
		site.bytes, e.bytes = site.bytes+others*float64(size), e.bytes+others*float64(size)
		known = &site.sampled
	}
	known.Buffers++
	known.Bytes += size
}

// Shares scales the guesses down to what is really there, but never up: a sample
// that was nearly certain says nothing of other buffers. They come in the order of
// their stacks.
func (e *Estimate) Shares() (all []Share) {
	rest := e.unsampled
	for stack, site := range e.sites {
		buffers := min(rest.Buffers, portion(site.buffers, e.buffers, e.unsampled.Buffers))
		bytes := min(rest.Bytes, portion(site.bytes, e.bytes, e.unsampled.Bytes))
		rest.Buffers, rest.Bytes = rest.Buffers-buffers, rest.Bytes-bytes
		all = append(all, Share{stack.Frames(), site.sampled.Buffers + buffers, site.sampled.Bytes + bytes})
	}
	if rest.Buffers > 0 || rest.Bytes > 0 {
		all = append(all, Share{nil, rest.Buffers, rest.Bytes})
	}
	return merged(all)
}

func portion(guess, guesses float64, there int64) int64 {
	if guesses > float64(there) {
		guess *= float64(there) / guesses
	}
	return int64(math.Floor(guess))
}

// merged joins the shares whose stacks differed only inside the library, as those
// of a hit and of a miss do.
func merged(all []Share) (joined []Share) {
	slices.SortFunc(all, func(a, b Share) int { return compareStacks(a.Stack, b.Stack) })
	for _, h := range all {
		if last := len(joined) - 1; last >= 0 && compareStacks(joined[last].Stack, h.Stack) == 0 {
			joined[last].Buffers += h.Buffers
			joined[last].Bytes += h.Bytes
		} else {
			joined = append(joined, h)
		}
	}
	return joined
}
