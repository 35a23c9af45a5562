package report

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice/sluice/cmd/sluice/internal/replay"
	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/internal/input"
)

// holder is the live blocks of one label, which may matter more than any large block.
type holder struct {
	Label, Share string
	Size         int64
	Blocks       int
}

// holders returns those that hold the most, or none if no block has a label.
func holders(tr *trace.Trace, blocks []replay.Block) []holder {
	byLabel, total := map[string]holder{}, int64(0)
	for _, b := range blocks {
		label, size := tr.Label(b.Event), tr.Events[b.Event].Size
		h := byLabel[label]
		byLabel[label] = holder{Label: label, Size: h.Size + size, Blocks: h.Blocks + 1}
		total += size
	}
	if byLabel[""].Size == total {
		return nil
	}
	top := slices.SortedFunc(maps.Values(byLabel), func(a, b holder) int {
		return cmp.Or(cmp.Compare(b.Size, a.Size), cmp.Compare(a.Label, b.Label))
	})[:min(len(byLabel), listed)]
	for i, h := range top {
		top[i].Label, top[i].Share = input.Visible(h.Label, longestLabel), share(h.Size, total)
	}
	return top
}
