package replay

import (
	"errors"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/meter"
	"github.com/sluice/sluice/memory"
)

// maxColumns is about the pixels across a chart.
const maxColumns = 1000

// Picture is what the last pass to run looked like.
type Picture struct {
	Pass     int   // from 1
	Capacity int64 // as in Config
	// Columns cover the whole trace, in stretches of equal length give or take an event.
	Columns []Column

	// Event is the index of the allocation that first reached the peak of live
	// bytes, or else of the one that ran out of memory. The rest shows the moment after it.
	Event       int
	OutOfMemory bool
	Cause       memory.Cause // of that, if the pool names one
	Layout      meter.Layout
	Blocks      []Block // the live ones
}

// Column holds the extremes of a stretch of events, so that no peak is lost.
type Column struct {
	End                 int   // the index after its last event
	LeastLive, MostLive int64 // what the trace asks for, whether or not the replay got here
	MostReserved        int64 // 0 if it did not
}

// Block is a live allocation.
type Block struct {
	Event int // the index of its allocation
	Addr  device.Addr
}

// camera takes a Picture. It only reads the meter and the player's own buffers,
// so the pool cannot tell that it is there.
type camera struct {
	player  *player
	meter   *meter.Device
	picture Picture
	column  int // that is being played
}

func newCamera(p *player, m *meter.Device, capacity int64) *camera {
	events := p.trace.Events
	pic := Picture{Capacity: capacity, Columns: make([]Column, min(len(events), maxColumns))}
	var live, peak int64
	i := 0
	for k := range pic.Columns {
		c := Column{End: (k + 1) * len(events) / len(pic.Columns), LeastLive: p.trace.PeakLive}
		for ; i < c.End; i++ {
			if events[i].Free {
				live -= events[i].Size
			} else if live += events[i].Size; live > peak {
				peak, pic.Event = live, i
			}
			c.LeastLive, c.MostLive = min(c.LeastLive, live), max(c.MostLive, live)
		}
		pic.Columns[k] = c
	}
	return &camera{player: p, meter: m, picture: pic}
}

// nextStop returns after how many events of the pass stop must next be called.
func (c *camera) nextStop(played int) int {
	end := c.picture.Columns[c.column].End
	if played <= c.picture.Event {
		return min(end, c.picture.Event+1)
	}
	return end
}

func (c *camera) stop(played int) {
	pic := &c.picture
	if played == pic.Event+1 && c.player.pass == c.player.passes {
		c.shoot(played)
	}
	if column := &pic.Columns[c.column]; played == column.End {
		column.MostReserved = c.meter.Lap()
		c.column = (c.column + 1) % len(pic.Columns)
	}
}

// shoot notes where the blocks lie that are live after so many events.
func (c *camera) shoot(played int) {
	p := c.player
	bySlot := make([]Block, p.trace.Slots)
	for i, e := range p.trace.Events[:played] {
		if bySlot[e.Slot].Event = i + 1; e.Free {
			bySlot[e.Slot].Event = 0
		}
	}
	live := bySlot[:0]
	for slot, b := range bySlot {
		if b.Event > 0 {
			live = append(live, Block{Event: b.Event - 1, Addr: p.slots[slot].Addr()})
		}
	}
	c.picture.Pass, c.picture.Layout, c.picture.Blocks = p.pass, c.meter.Layout(), live
}

// develop returns the picture of a replay that ended with err, if there is one.
func (c *camera) develop(err error) *Picture {
	pic := &c.picture
	if err != nil {
		failure, ok := errors.AsType[*EventError](err)
		// Under Verify, pinned memory can run out too, at an event that the pool served.
		if !ok || !failure.refused {
			return nil
		}
		pic.Event, pic.OutOfMemory = failure.Index, true
		if oom, ok := errors.AsType[*memory.OOMError](failure); ok {
			pic.Cause = oom.Cause
		}
		c.shoot(failure.Index)
		for k := range pic.Columns[c.column:] {
			pic.Columns[c.column+k].MostReserved = 0 // an earlier pass's
		}
		pic.Columns[c.column].MostReserved = c.meter.Lap()
	}
	return new(*pic) // a copy, which lets go of the pool
}
