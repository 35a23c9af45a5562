package customdevice

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/device"
)

// card is what all Opens of one id share. It is initialised once and never
// deinitialised: Paddle does that only on its way out, so real plugins reset
// state there that their other cards, or a second init_device, still need.
type card struct {
	lib   *library
	index int

	events      events
	idleStreams idleStreams
	turn        sync.Mutex // see inTurn

	starting sync.Mutex
	c        *C.sl_plugin_card // nil until init_device has worked
	id       atomic.Int64      // as init_device left it
	opens    atomic.Int64

	allocating sync.RWMutex // exclusive only when memory is tight
	requested  atomic.Int64 // bytes of the allocations in flight
}

// card returns a card that is initialised.
func (l *library) card(index int) (*card, error) {
	if l.one != nil {
		return l.one.take(l, index)
	}
	return l.initCard(index)
}

func (l *library) initCard(index int) (*card, error) {
	l.mu.Lock()
	c := l.cards[index]
	if c == nil {
		c = &card{lib: l, index: index, events: pluginEvents{}}
		if l.remedies.eventsByStream {
			c.events = newStreamEvents()
		}
		l.cards[index] = c
	}
	l.mu.Unlock()

	c.starting.Lock()
	defer c.starting.Unlock()
	if c.c != nil {
		return c, nil
	}
	r := C.sl_plugin_init_card(l.c, C.int(index))
	c.c = (*C.sl_plugin_card)(r.memory)
	c.id.Store(int64(int32(r.value)))
	if err := c.failure(r); err != nil {
		return nil, fmt.Errorf("%w: %w", device.ErrUnavailable, err)
	}
	return c, nil
}

// inUse reports whether a card with the plugin's own id is open.
func (l *library) inUse(id int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.cards {
		if c.opens.Load() > 0 && c.id.Load() == int64(id) {
			return true
		}
	}
	return false
}

// describe initialises a card if need be, and asks for its figures.
func (l *library) describe(index int) (*card, device.Info, error) {
	c, err := l.card(index)
	if err != nil {
		return nil, device.Info{}, err
	}
	info := device.Info{Backend: l.deviceType, Index: index, Name: l.name, Driver: l.version, Simulated: l.simulated, Unaligned: true}

	const plausible = 1 << 30
	chunk, err := c.size(C.SL_device_min_chunk_size, plausible)
	if err != nil {
		return nil, device.Info{}, err
	}
	info.Alignment = 1 << bits.Len64(max(chunk, 1)-1)
	padding, err := c.size(C.SL_device_extra_padding_size, plausible)
	if err != nil {
		return nil, device.Info{}, err
	}
	info.Padding = int64(padding)
	most, err := c.size(C.SL_device_max_alloc_size, math.MaxUint64)
	if err != nil {
		return nil, device.Info{}, err
	}
	info.MaxAlloc = knownSize(most)

	if l.remedies.hostCapacity {
		info.Memory = hostMemory()
	} else if l.has(C.SL_device_memory_stats) {
		_, info.Memory, err = c.stats()
		if err != nil && !declined(err) {
			return nil, device.Info{}, err
		}
	}
	return c, info, nil
}

// declined reports whether err is the plugin saying that it has no statistics.
func declined(err error) bool {
	e, ok := errors.AsType[*device.Error](err)
	return ok && e.Call == slotName(C.SL_device_memory_stats) && (e.Code == C.SLUICE_FAILED || e.Code == C.SLUICE_ERROR)
}

// knownSize turns a figure such as SIZE_MAX, which means no limit, into 0.
func knownSize(size uint64) int64 {
	if size >= math.MaxInt64 {
		return 0
	}
	return int64(size)
}

// size returns the answer of one of the size slots, or 0 if that is absent.
func (c *card) size(slot C.int, most uint64) (uint64, error) {
	if !c.lib.has(slot) {
		return 0, nil
	}
	r := C.sl_plugin_size(c.c, slot)
	if err := c.failure(r); err != nil {
		return 0, err
	}
	if uint64(r.value) > most {
		return 0, fmt.Errorf("%s:%d: %w: %s reports %d bytes, which cannot be right", c.lib.deviceType, c.index, device.ErrUnavailable, slotName(slot), r.value)
	}
	return uint64(r.value), nil
}

func (c *card) stats() (free, total int64, err error) {
	r := C.sl_plugin_stats(c.c)
	if err := c.failure(r); err != nil {
		return 0, 0, err
	}
	total = knownSize(uint64(r.value))
	return int64(min(uint64(r.second), uint64(total))), total, nil
}
