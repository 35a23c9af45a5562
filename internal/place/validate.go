package place

import (
	"fmt"
	"slices"
)

// Validate checks that the blocks tile their segments, and that the lists of the given
// arenas hold exactly the blocks that they should. The arenas must be settled.
func (m *Map[T]) Validate(arenas []*Arena[T]) error {
	arenas = append(slices.Clip(arenas), &m.Unmapped)
	listed := make(map[*Block[T]]bool)
	for _, a := range arenas {
		var held int64
		for b := range a.Unused {
			if b.arena != a || b.state == Used || listed[b] {
				return fmt.Errorf("the block at %#x is in a list where it does not belong", b.Addr)
			}
			listed[b] = true
			if b.state == Held {
				held += b.Size
			}
		}
		if held != a.heldBytes {
			return fmt.Errorf("an arena counts %d held bytes, and has %d", a.heldBytes, held)
		}
	}
	for _, s := range m.segments {
		next := s.Addr
		for b := range s.Blocks() {
			below := b.before()
			switch {
			case b.Addr != next || b.Size <= 0 || b.segment != s:
				return fmt.Errorf("the block of %d bytes at %#x does not continue its segment at %#x", b.Size, b.Addr, next)
			case !slices.Contains(arenas, b.arena):
				return fmt.Errorf("the block at %#x belongs to an unknown arena", b.Addr)
			case b.state != Used && !listed[b]:
				return fmt.Errorf("the unused block at %#x is in no list", b.Addr)
			case below != nil && (below.arena != b.arena) != (b.prev.state == seam):
				return fmt.Errorf("a seam at %#x is missing, or stands within one arena", b.Addr)
			case b.state == Free && b.prev.state == Free:
				return fmt.Errorf("two free blocks have not merged at %#x", b.Addr)
			}
			delete(listed, b)
			next += uint64(b.Size)
		}
		if next != s.Addr+uint64(s.Size) {
			return fmt.Errorf("the blocks of the segment at %#x end at %#x", s.Addr, next)
		}
	}
	if len(listed) > 0 {
		return fmt.Errorf("%d listed blocks lie in no segment", len(listed))
	}
	return nil
}
