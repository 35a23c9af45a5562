package memory

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// Holding is the live device buffers that one call stack made in one scope.
type Holding struct {
	// Scope is the scope's [Scope.Name] without the parts that have none, so a
	// request's buffers count toward its model. It is empty for the pool itself.
	Scope string
	// Stack has the innermost call first, from the line that called the library.
	// It is nil for the buffers that no sample stands for.
	Stack          []Frame
	Buffers, Bytes int64
}

// Holdings says who holds the live device buffers, largest first. Each scope's total
// is exact. How it divides among call stacks is an estimate if some were not noted:
// see [Tracking]. Allocations wait while it lists the buffers. Package
// memory/profile makes a profile of it.
func (p *Pool) Holdings() []Holding {
	if !p.made() {
		return nil
	}
	scopes := make(map[string]*scopeTotal)
	for _, b := range p.device.liveBuffers() {
		if scopes[b.scope] == nil {
			scopes[b.scope] = &scopeTotal{sites: make(map[stack]*siteTotal)}
		}
		scopes[b.scope].add(b)
	}
	var all []Holding
	for scope, total := range scopes {
		all = append(all, total.holdings(scope)...)
	}
	slices.SortFunc(all, func(a, b Holding) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), strings.Compare(a.Scope, b.Scope), compareStacks(a.Stack, b.Stack))
	})
	return all
}

func compareStacks(a, b []Frame) int {
	return slices.CompareFunc(a, b, func(a, b Frame) int {
		return cmp.Or(strings.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
}

type liveBuffer struct {
	scope  string
	stack  *stack
	size   int64
	sample sample
}

func (h *heap) liveBuffers() (live []liveBuffer) {
	h.lockAll()
	defer h.unlockAll()
	for r := range h.liveLocked {
		live = append(live, liveBuffer{r.scope().label, r.stackLocked(), r.size, r.sample})
	}
	return live
}

// scopeTotal divides one scope's buffers among call stacks.
type scopeTotal struct {
	sites          map[stack]*siteTotal
	unsampled      Holding
	buffers, bytes float64 // the sums of the sites' guesses
}

type siteTotal struct {
	sampled        Holding
	buffers, bytes float64 // the unsampled ones that those suggest
}

func (s *scopeTotal) add(b liveBuffer) {
	known := &s.unsampled
	if b.stack != nil {
		site := s.sites[*b.stack]
		if site == nil {
			site = new(siteTotal)
			s.sites[*b.stack] = site
		}
		others := 1/b.sample.chance(b.size) - 1
		site.buffers, s.buffers = site.buffers+others, s.buffers+others
		site.bytes, s.bytes = site.bytes+others*float64(b.size), s.bytes+others*float64(b.size)
		known = &site.sampled
	}
	known.Buffers++
	known.Bytes += b.size
}

// holdings scales the guesses down to what is really there, but never up: a sample
// that was nearly certain says nothing of other buffers.
func (s *scopeTotal) holdings(scope string) (all []Holding) {
	rest := s.unsampled
	for stack, site := range s.sites {
		buffers := min(rest.Buffers, portion(site.buffers, s.buffers, s.unsampled.Buffers))
		bytes := min(rest.Bytes, portion(site.bytes, s.bytes, s.unsampled.Bytes))
		rest.Buffers, rest.Bytes = rest.Buffers-buffers, rest.Bytes-bytes
		all = append(all, Holding{scope, stack.frames(), site.sampled.Buffers + buffers, site.sampled.Bytes + bytes})
	}
	if rest.Buffers > 0 || rest.Bytes > 0 {
		all = append(all, Holding{scope, nil, rest.Buffers, rest.Bytes})
	}
	return merged(all)
}

func portion(guess, guesses float64, there int64) int64 {
	if guesses > float64(there) {
		guess *= float64(there) / guesses
	}
	return int64(math.Floor(guess))
}

// merged joins the holdings whose stacks differed only inside the library, as those
// of a hit and of a miss do.
func merged(all []Holding) (joined []Holding) {
	slices.SortFunc(all, func(a, b Holding) int { return compareStacks(a.Stack, b.Stack) })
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
