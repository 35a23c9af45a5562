// Package pairbench times an allocation and its free in a warm pool. The Go
// benchmarks, the sluice command and the comparison with PyTorch share it.
package pairbench

import (
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/memory"
)

// Sizes yields sizes from 512 B to 4 MiB, as many in each doubling. The zero
// value gives the sequence that the PyTorch harness uses.
type Sizes struct{ drawn uint64 }

// Next returns the next size.
func (s *Sizes) Next() int64 {
	// SplitMix64, seeded with 1.
	s.drawn++
	x := 1 + s.drawn*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	x ^= x >> 31
	floor := uint64(512) << (x % 13)
	return int64(floor + (x>>32)%floor)
}

// Cycle is how many sizes the pairs go through.
const Cycle = 256

// Shape describes the pool in which pairs are timed.
type Shape struct {
	Goroutines int  // that run at once
	Streams    int  // of each goroutine, which takes them in turn
	Live       int  // blocks that stay allocated, dealt over the streams
	Holes      bool // a freed block lies beside each
	Nesting    Nesting
}

// Nesting says where the blocks come from.
type Nesting int

// The scopes lie in a model's, which has a limit and a guarantee.
const (
	InPool    Nesting = iota
	InScope           // with a limit of its own
	InRequest         // from Admit
)

// Pairs is a warm pool in which to allocate and free.
type Pairs struct {
	pool         *memory.Pool
	model, scope *memory.Scope // nil for InPool
	sizes        [Cycle]int64
	streams      [][]*memory.Stream // by goroutine
	live         []memory.Buffer
}

// NewPairs brings pool into shape and warms it. Close it even after an error.
func NewPairs(pool *memory.Pool, shape Shape) (*Pairs, error) {
	p := &Pairs{pool: pool, streams: make([][]*memory.Stream, shape.Goroutines)}
	var sizes Sizes
	for i := range p.sizes {
		p.sizes[i] = sizes.Next()
	}
	if err := p.nest(shape); err != nil {
		return p, err
	}
	alloc := pool.Alloc
	if p.scope != nil {
		alloc = p.scope.Alloc
	}
	var holes []memory.Buffer
	defer func() { p.live = append(p.live, holes...) }()
	for i := range shape.Goroutines * shape.Streams {
		s, err := pool.NewStream(memory.StreamConfig{})
		if err != nil {
			return p, err
		}
		p.streams[i%shape.Goroutines] = append(p.streams[i%shape.Goroutines], s)
		lists := []*[]memory.Buffer{&p.live}
		if shape.Holes {
			lists = []*[]memory.Buffer{&holes, &p.live}
		}
		for range shape.Live / (shape.Goroutines * shape.Streams) {
			for _, list := range lists {
				b, err := alloc(s, sizes.Next())
				if err != nil {
					return p, err
				}
				*list = append(*list, b)
			}
		}
	}
	err := free(holes)
	holes = nil
	if err != nil {
		return p, err
	}
	return p, p.Run(2 * Cycle * shape.Streams)
}

func (p *Pairs) nest(shape Shape) (err error) {
	if shape.Nesting == InPool {
		return nil
	}
	room := int64(shape.Live+4*shape.Goroutines*shape.Streams) * 4 << 20
	if p.model, err = p.pool.NewScope(memory.ScopeConfig{Limit: 2 * room, Guarantee: room}); err != nil {
		return err
	}
	if shape.Nesting == InScope {
		p.scope, err = p.model.NewScope(memory.ScopeConfig{Limit: room})
	} else {
		p.scope, err = p.model.TryAdmit(room)
	}
	return err
}

// Size returns the size at place i of the cycle, which repeats.
func (p *Pairs) Size(i int) int64 { return p.sizes[i%Cycle] }

// Stream returns the first goroutine's first stream.
func (p *Pairs) Stream() *memory.Stream { return p.streams[0][0] }

// Run has every goroutine make n pairs.
func (p *Pairs) Run(n int) error {
	errs := make([]error, len(p.streams))
	var done sync.WaitGroup
	for g, streams := range p.streams {
		done.Go(func() { errs[g] = p.run(streams, n) })
	}
	done.Wait()
	return errors.Join(errs...)
}

func (p *Pairs) run(streams []*memory.Stream, n int) error {
	// The shift takes every stream through every size, whatever their number.
	for i, shift := 0, 0; i < n; shift++ {
		for j, s := range streams {
			var b memory.Buffer
			var err error
			if size := p.sizes[uint(shift+j)%Cycle]; p.scope == nil {
				b, err = p.pool.Alloc(s, size)
			} else {
				b, err = p.scope.Alloc(s, size)
			}
			if err != nil {
				return err
			}
			if err := b.Free(); err != nil {
				return err
			}
		}
		i += len(streams)
	}
	return nil
}

// Time returns the median, over 21 samples of n pairs, of the wall time that a
// pair takes as one goroutine sees it, in nanoseconds.
func (p *Pairs) Time(n int) (float64, error) {
	samples := make([]float64, 21)
	for i := range samples {
		start := time.Now()
		if err := p.Run(n); err != nil {
			return 0, err
		}
		samples[i] = float64(time.Since(start).Nanoseconds()) / float64(n)
	}
	return Median(samples), nil
}

// Close frees the live blocks and closes the streams, but not the pool.
func (p *Pairs) Close() error {
	errs := []error{free(p.live)}
	if p.model != nil {
		errs = append(errs, p.model.Close())
	}
	for _, s := range slices.Concat(p.streams...) {
		errs = append(errs, s.Close())
	}
	return errors.Join(errs...)
}

func free(buffers []memory.Buffer) (err error) {
	for _, b := range buffers {
		if failure := b.Free(); err == nil {
			err = failure
		}
	}
	return err
}

// Median returns the middle value, or NaN if there is none.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
