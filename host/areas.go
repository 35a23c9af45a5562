package host

import (
	"fmt"

	"github.com/sluice/sluice/device"
)

// The kernel lets a process have only vm.max_map_count areas of memory, and the
// Go runtime dies if it is refused one. Virtual memory therefore stops at three
// quarters of them. Plain allocations are not counted, since the kernel merges those
// that lie side by side.
type areas struct{ used, most int }

// areasPerReservation allows for the plain allocation that it may keep from merging.
const areasPerReservation = 2

func newAreas(maxMapCount int) areas { return areas{most: maxMapCount / 4 * 3} }

func (a areas) check(op string, more int) error {
	if a.used+more > a.most {
		return fmt.Errorf("host: %s: %w: virtual memory has taken its %d mappings, three quarters of vm.max_map_count",
			op, device.ErrOutOfMemory, a.most)
	}
	return nil
}

// areasOfLocked returns how many areas a range adds when it holds the given number
// of mappings. One that touches no other mapping also cuts its reservation in two,
// and one that touches two closes the gap between them.
func (s *space) areasOfLocked(addr device.Addr, size int64, mappings int) int {
	n := mappings + 1
	for _, neighbour := range [...]device.Addr{addr - granularity, addr + device.Addr(size)} {
		if _, mapped := s.granules[neighbour]; mapped {
			n--
		}
	}
	return n
}
