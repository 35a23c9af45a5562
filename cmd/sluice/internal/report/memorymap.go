package report

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/cmd/sluice/internal/replay"
	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/internal/input"
	"github.com/sluice/sluice/internal/meter"
)

const (
	listed  = 12 // blocks in the table
	maxRows = 16
	// A cell is the least that is drawn alone, so the cells bound the number of shapes.
	cellsPerRow = 256
	// In pixels.
	rowHeight, rowPitch = 20, 24
	// numberWidth is the room that a block needs to show its number.
	numberWidth percent = 2
)

// memoryMap is the reserved memory at one moment, wrapped into rows like text.
type memoryMap struct {
	Event                int // from 1
	Blocks, Views        int
	Live, Free, Reserved int64
	Height               int // in pixels
	Rows                 []row
	Shapes               []shape
	Crowds               []shape
	Breaks               []box
	Largest              []entry
	Labelled             bool // some entry has a label
	// For the legend. A block that is merged with others has no colour of its own.
	DrawsLargest, DrawsOthers bool

	rowSize int64
}

type row struct {
	box
	Start string
}

// box is a rectangle within one row.
type box struct {
	X, Width  percent
	Y, Height float64
}

// Middle is where the box's text goes.
func (b box) Middle() percent { return b.X + b.Width/2 }

// Narrow reports whether a number fits only in a wide window.
func (b box) Narrow() bool { return b.Width < 3*numberWidth }

// shape is one block, or a crowd of small ones.
type shape struct {
	Rank     int // in the table, from 1; or 0
	View     bool
	Tip      string
	Boxes    []box
	Numbered []box // those with room for Rank
}

// entry is a row of the table.
type entry struct {
	Rank, Stream        int
	Size                int64
	Share, Place, Label string
	View                bool
}

// crowd is the extents smaller than a cell that start in one cell. No larger
// extent can lie between them.
type crowd struct {
	start, end, live int64
	members          int
}

func newMemoryMap(tr *trace.Trace, pic *replay.Picture) memoryMap {
	total := pic.Layout.Size
	m := memoryMap{Event: pic.Event + 1, Blocks: len(pic.Blocks), Reserved: total, rowSize: powerOfTwoFrom((total-1)/maxRows + 1)}
	for _, b := range m.boxes(0, total) {
		m.Rows = append(m.Rows, row{b, bytesize.Format(int64(len(m.Rows)) * m.rowSize)})
	}
	m.Height = len(m.Rows) * rowPitch

	cell := max(1, m.rowSize/cellsPerRow)
	crowds := make([]crowd, total/cell+1)
	top := largest(tr, pic.Blocks)
	m.Largest = make([]entry, len(top))
	for _, b := range pic.Blocks {
		e := tr.Events[b.Event]
		s := shape{Rank: slices.Index(top, b) + 1}
		for part := range pic.Layout.Locate(b.Addr, e.Size) {
			s.View = s.View || part.Aliased
			if part.Size < cell {
				crowds[part.Offset/cell].add(part)
			} else {
				s.Boxes = append(s.Boxes, m.boxes(part.Offset, part.Size)...)
			}
		}
		if m.Live += e.Size; s.View {
			m.Views++
		}
		if s.Rank > 0 {
			m.Largest[s.Rank-1] = entry{
				Rank: s.Rank, Stream: int(e.Stream), Size: e.Size, View: s.View,
				Place: tr.Place(b.Event), Label: input.Visible(tr.Label(b.Event), longestLabel),
			}
			s.Numbered = slices.DeleteFunc(slices.Clone(s.Boxes), func(b box) bool { return b.Width < numberWidth })
		}
		if len(s.Boxes) > 0 {
			s.Tip = bytesize.Format(e.Size) + ", " + cmp.Or(input.Visible(tr.Label(b.Event), longestTip), tr.Place(b.Event))
			m.Shapes = append(m.Shapes, s)
			m.DrawsLargest, m.DrawsOthers = m.DrawsLargest || s.Rank > 0, m.DrawsOthers || s.Rank == 0
		}
	}
	m.Free = total - m.Live
	for i, e := range m.Largest {
		m.Largest[i].Share = share(e.Size, m.Live)
		m.Labelled = m.Labelled || e.Label != ""
	}
	m.drawCrowds(crowds)

	last := -cell
	for _, at := range pic.Layout.Breaks {
		if at-last >= cell {
			mark := m.boxes(at, 1)[0] // below its row, where many do not hide the blocks
			mark.Y, mark.Height = mark.Y+rowHeight-2, 5
			m.Breaks, last = append(m.Breaks, mark), at
		}
	}
	return m
}

func (c *crowd) add(part meter.Extent) {
	if c.members == 0 {
		c.start = part.Offset
	}
	c.start, c.end = min(c.start, part.Offset), max(c.end, part.Offset+part.Size)
	c.live += part.Size
	c.members++
}

// drawCrowds makes each as tall as it is full, so that area still means bytes.
func (m *memoryMap) drawCrowds(crowds []crowd) {
	for _, c := range crowds {
		if c.members == 0 {
			continue
		}
		s := shape{Boxes: m.boxes(c.start, c.end-c.start), Tip: bytesize.Format(c.live) + " in " + plural(c.members, "small piece")}
		height := float64(int(100*rowHeight*float64(c.live)/float64(c.end-c.start))) / 100
		for i := range s.Boxes {
			s.Boxes[i].Y += rowHeight - height
			s.Boxes[i].Height = height
		}
		m.Crowds = append(m.Crowds, s)
	}
}

// boxes cuts a range of the layout at the ends of rows.
func (m *memoryMap) boxes(offset, size int64) (all []box) {
	for size > 0 {
		x := offset % m.rowSize
		n := min(size, m.rowSize-x)
		all = append(all, box{X: percentOf(x, m.rowSize), Width: percentOf(n, m.rowSize), Y: float64(offset / m.rowSize * rowPitch), Height: rowHeight})
		offset, size = offset+n, size-n
	}
	return all
}

// largest returns the blocks to list, and of equal ones the oldest.
func largest(tr *trace.Trace, blocks []replay.Block) (top []replay.Block) {
	order := func(a, b replay.Block) int {
		return cmp.Or(cmp.Compare(tr.Events[b.Event].Size, tr.Events[a.Event].Size), cmp.Compare(a.Event, b.Event))
	}
	for _, b := range blocks {
		if at, _ := slices.BinarySearchFunc(top, b, order); at < listed {
			top = slices.Insert(top[:min(len(top), listed-1)], at, b)
		}
	}
	return top
}
