package memory

import (
	"cmp"
	"errors"
	"slices"
	"sync"
)

// nobody has had memory that comes from the driver, which may hold anything.
const nobody = 0

// tenure remembers which scope last had each range of a heap, by home address.
// A nil one remembers nothing.
type tenure struct {
	mu    sync.Mutex
	terms []term // in address order, with like neighbours joined
}

type term struct {
	span
	scope uint64
}

// search returns the index of the first term that ends above addr.
func (t *tenure) search(addr uint64) int {
	i, _ := slices.BinarySearchFunc(t.terms, addr+1, func(t term, addr uint64) int { return cmp.Compare(t.end(), addr) })
	return i
}

func (t *tenure) is(r span, scope uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := t.search(r.addr)
	return i < len(t.terms) && t.terms[i].scope == scope && t.terms[i].addr <= r.addr && r.end() <= t.terms[i].end()
}

func (t *tenure) set(r span, scope uint64) {
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// The terms that overlap or touch r are written again.
	first := t.search(max(r.addr, 1) - 1)
	last := first
	for last < len(t.terms) && t.terms[last].addr <= r.end() {
		last++
	}
	terms := make([]term, 0, 3)
	put := func(from, to, scope uint64) {
		if n := len(terms); from >= to || scope == nobody {
			return
		} else if n > 0 && terms[n-1].scope == scope && terms[n-1].end() == from {
			from, terms = terms[n-1].addr, terms[:n-1]
		}
		terms = append(terms, term{span{from, int64(to - from)}, scope})
	}
	if first < last {
		put(t.terms[first].addr, r.addr, t.terms[first].scope)
	}
	put(r.addr, r.end(), scope)
	if first < last {
		put(r.end(), t.terms[last-1].end(), t.terms[last-1].scope)
	}
	t.terms = slices.Replace(t.terms, first, last, terms...)
}

// clearNew returns b once it is safe to show to its scope, and else frees it.
func (sc *Scope) clearNew(s *Stream, b Buffer) (Buffer, error) {
	o, err := s.enter() // a capture matters only if there is something to clear
	if err == nil {
		defer s.exit()
		err = o.keeping(func(o operation) error { return sc.clear(o, b) }, b)
	}
	if err == nil {
		return b, nil
	}
	if errors.Is(err, ErrFreed) {
		return Buffer{}, errScopeClosed
	}
	_ = b.Free() // which fails only if the scope has closed
	return Buffer{}, err
}

// clear zeroes the blocks that b has gained, to their ends, unless the scope had
// them last. It needs b to be kept, and not to grow meanwhile.
func (sc *Scope) clear(o operation, b Buffer) error {
	r := b.record
	blocks, from := []*block{r.block}, int64(0)
	if r.view != nil {
		blocks, from = r.view.parts, r.view.cleared
	}
	var homes []span
	var end int64
	known := true
	for _, block := range blocks {
		if end += block.Size; end > from {
			home := span{block.Addr, block.Size}
			homes, known = append(homes, home), known && r.heap.tenure.is(home, sc.id)
		}
	}
	if !known {
		gained := b.part(from, end-from)
		if bytes := gained.hostBytes(); bytes != nil {
			clear(bytes)
		} else if err := o.stream.line.CheckCapture(); err != nil {
			return err
		} else if err := o.fill(gained, 0); err != nil {
			return err
		}
		for _, home := range homes {
			r.heap.tenure.set(home, sc.id)
		}
	}
	if r.view != nil && r.view.max > 0 {
		r.view.cleared = end
	}
	return nil
}
