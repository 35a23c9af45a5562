package trace

import (
	"fmt"

	"github.com/sluice/sluice/internal/bytesize"
)

// Other programs record a window of a run, and miss events. So their blocks, which go
// by address, are taken as they come, and the user is told what did not add up.

// oddity counts events of one sort.
type oddity struct {
	count int
	place int   // of the first
	size  int64 // of the first
}

func (o *oddity) add(place int, size int64) {
	if o.count++; o.count == 1 {
		o.place, o.size = place, size
	}
}

func (b *builder) allocAt(place int, address uint64, size int64, stream uint64) error {
	if old, ok := b.live[address]; ok {
		if old >= 0 {
			b.lostFrees.add(place, 0)
		}
		if err := b.free(place, address); err != nil {
			return err
		}
	}
	return b.alloc(place, address, size, stream)
}

func (b *builder) freeAt(place int, address uint64) error {
	if _, ok := b.live[address]; !ok {
		b.strayFrees.add(place, 0)
		return b.file.count()
	}
	return b.free(place, address)
}

func (b *builder) failed(place int, size int64) error {
	b.failures.add(place, size)
	return b.file.count()
}

func (b *builder) noteOddities() {
	if o := b.strayFrees; o.count > 0 {
		b.note("Left out %s of memory that was allocated before the recording, first at %s.", plural(o.count, "free"), b.describe(o.place))
	}
	if o := b.lostFrees; o.count > 0 {
		b.note("Added %s that the recording lacks, where an address was allocated again, first at %s.", plural(o.count, "free"), b.describe(o.place))
	}
	if o := b.failures; o.count > 0 {
		b.note("Left out %s that ran out of memory in the recorded run, first for %s at %s.",
			plural(o.count, "allocation"), bytesize.Format(o.size), b.describe(o.place))
	}
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
