package memory

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/observe"
)

// Tracking says which allocations have their call stack noted, for
// [Pool.Holdings] and [Leak].
type Tracking uint8

const (
	// TrackSampled notes all of them while a stream allocates slowly, and else a
	// random sample that favours large ones, which costs a few percent.
	TrackSampled Tracking = iota
	// TrackAll notes every one, which makes a warm Alloc ten or more times as slow.
	TrackAll
	// TrackNone notes none.
	TrackNone
)

// Frame is one call in a stack.
type Frame struct {
	Function string
	File     string
	Line     int
}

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
	scopes := make(map[string]*observe.Estimate)
	for _, b := range p.liveBuffers() {
		if scopes[b.scope] == nil {
			scopes[b.scope] = new(observe.Estimate)
		}
		scopes[b.scope].Add(b.size, b.sample, b.stack)
	}
	var all []Holding
	for scope, estimate := range scopes {
		for _, share := range estimate.Shares() { // in the order of their stacks
			all = append(all, Holding{scope, publicFrames(share.Stack), share.Buffers, share.Bytes})
		}
	}
	slices.SortStableFunc(all, func(a, b Holding) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), strings.Compare(a.Scope, b.Scope))
	})
	return all
}

func publicFrames(stack []observe.Frame) (frames []Frame) {
	for _, f := range stack {
		frames = append(frames, Frame(f))
	}
	return frames
}

type liveBuffer struct {
	scope  string
	stack  *observe.Stack
	size   int64
	sample observe.Sample
}

func (p *Pool) liveBuffers() (live []liveBuffer) {
	p.streams.stop(func(all stopped) {
		for r := range all.liveOnDevice {
			live = append(live, liveBuffer{r.scope().label, r.stackLocked(), r.size, r.sample})
		}
	})
	return live
}

// stackLocked returns the stack of the call that made the buffer, or nil.
func (r *record) stackLocked() *observe.Stack { return r.stream.sampler.Stack(r.sample) }

// sampleLocked notes the call stack of an allocation that is due.
func (s *Stream) sampleLocked(size int64) observe.Sample {
	if s.pool.config.Tracking == TrackAll {
		return s.sampler.TakeCertain()
	}
	return s.sampler.Take(size)
}
