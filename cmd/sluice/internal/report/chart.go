package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/cmd/sluice/internal/replay"
	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/internal/bytesize"
)

const (
	// offScale is how many times higher than the curves a level may lie, lest it flatten them.
	offScale    = 3
	maxReadouts = 125
)

// chart is live and reserved bytes over the events.
type chart struct {
	// Staircases in a square of 100, from the left edge.
	LeastLive, MostLive, Reserved string

	Thinned        bool // a column stands for several events
	Levels         []level
	XTicks, YTicks []tick
	Moment         percent // that the map shows
	Peak           percent // of live bytes; marked, since a thin spike hides behind other lines
	Unplayed       percent // the width after it, if the replay ended there
	Readouts       []readout
}

type tick struct {
	At   percent
	Text string
}

// level is a constant to hold the curves against.
type level struct {
	Class, Text string
	Size        int64
	Shown       bool
	Y           percent
}

// readout tells the figures of the stretch that is pointed at.
type readout struct {
	X, Width        percent
	Events, Figures string
}

func newChart(tr *trace.Trace, pic *replay.Picture) chart {
	events := len(tr.Events)
	c := chart{Thinned: len(pic.Columns) < events, Readouts: readouts(pic.Columns, events)}
	c.Moment = percentOf(float64(pic.Event)+0.5, float64(events))
	played := events
	if pic.OutOfMemory {
		played, c.Unplayed = pic.Event+1, 100-c.Moment
	}

	if r := tr.Recorded; r != nil {
		c.Levels = append(c.Levels, level{Class: "recorded", Text: "PyTorch's peak reserved", Size: r.PeakReserved})
	}
	if pic.Capacity > 0 {
		c.Levels = append(c.Levels, level{Class: "capacity", Text: "capacity", Size: pic.Capacity})
	}
	curves := max(tr.PeakLive, peakReserved(pic))
	highest := curves
	for i, l := range c.Levels {
		if c.Levels[i].Shown = l.Size/offScale <= curves; c.Levels[i].Shown {
			highest = max(highest, l.Size)
		}
	}
	y := func(size int64) percent { return 100 - percentOf(float64(size), 1.05*float64(highest)) }
	c.Peak = y(tr.PeakLive)
	for i, l := range c.Levels {
		c.Levels[i].Y = y(l.Size)
	}

	outline := func(until int, height func(replay.Column) int64) string {
		var path strings.Builder
		for _, column := range pic.Columns {
			fmt.Fprintf(&path, "V%sH%s", y(height(column)).number(), percentOf(min(column.End, until), events).number())
			if column.End >= until {
				break
			}
		}
		return path.String()
	}
	c.LeastLive = outline(events, func(c replay.Column) int64 { return c.LeastLive })
	c.MostLive = outline(events, func(c replay.Column) int64 { return c.MostLive })
	c.Reserved = outline(played, func(c replay.Column) int64 { return c.MostReserved })

	step := powerOfTwoFrom(highest/6 + 1)
	for i := range highest/step + 1 {
		c.YTicks = append(c.YTicks, tick{y(i * step), bytesize.Format(i * step)})
	}
	// The very end has no room for a label.
	for n, step := 0, roundFrom(events/7+1); 100*n <= 97*events; n += step {
		c.XTicks = append(c.XTicks, tick{percentOf(n, events), brief(n)})
	}
	return c
}

func readouts(columns []replay.Column, events int) (all []readout) {
	start := 0
	for group := range slices.Chunk(columns, (len(columns)-1)/maxReadouts+1) {
		var most replay.Column
		for _, c := range group {
			most = replay.Column{End: c.End, MostLive: max(most.MostLive, c.MostLive), MostReserved: max(most.MostReserved, c.MostReserved)}
		}
		r := readout{
			X: percentOf(start, events), Width: percentOf(most.End-start, events),
			Events: "event " + count(most.End), Figures: "live " + bytesize.Format(most.MostLive),
		}
		if most.End > start+1 {
			r.Events = fmt.Sprintf("highest in events %s to %s", count(start+1), count(most.End))
		}
		if most.MostReserved > 0 {
			r.Figures += ", reserved " + bytesize.Format(most.MostReserved)
		}
		all, start = append(all, r), most.End
	}
	return all
}

// powerOfTwoFrom returns the least that is at least n.
func powerOfTwoFrom(n int64) int64 {
	power := int64(1)
	for power < n && power <= math.MaxInt64/2 {
		power *= 2
	}
	return power
}

// roundFrom returns the least of 1, 2, 5, 10, 20 and so on that is at least n.
func roundFrom(n int) int {
	for decade := 1; ; decade *= 10 {
		for _, digit := range []int{1, 2, 5} {
			if digit*decade >= n {
				return digit * decade
			}
		}
	}
}

// brief keeps the labels of an axis apart in a narrow window.
func brief(n int) string {
	switch {
	case n >= 1e6:
		return fmt.Sprintf("%gM", float64(n)/1e6)
	case n >= 1e3:
		return fmt.Sprintf("%gk", float64(n)/1e3)
	default:
		return fmt.Sprint(n)
	}
}
