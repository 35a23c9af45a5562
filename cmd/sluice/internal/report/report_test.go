package report

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/replay"
	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/bytesize"
)

const mib = bytesize.MiB

// play replays content, which may run out of memory.
func play(t *testing.T, content string, capacity int64) (*trace.Trace, replay.Result) {
	t.Helper()
	tr, err := trace.Read("t.trace", strings.NewReader(content))
	require.NoError(t, err)
	res, err := replay.Run(t.Context(), tr, replay.Config{Capacity: capacity, Picture: true})
	if err != nil {
		require.ErrorIs(t, err, device.ErrOutOfMemory)
	}
	return tr, res
}

func draw(t *testing.T, tr *trace.Trace, res replay.Result) string {
	t.Helper()
	var page strings.Builder
	require.NoError(t, Write(&page, tr, res))
	assert.NotContains(t, page.String(), "ZgotmplZ", "the template refused a value")
	assert.NotContains(t, page.String(), "NaN")
	return page.String()
}

// call is an allocation by a Python function, whose file is named after it.
type call struct {
	function string
	size     int64
}

// snapshot pickles a PyTorch history, since no other format has labels.
func snapshot(calls ...call) string {
	text := func(s string) string { return "X" + string(binary.LittleEndian.AppendUint32(nil, uint32(len(s)))) + s }
	number := func(n int64) string { return "\x8a\x08" + string(binary.LittleEndian.AppendUint64(nil, uint64(n))) }
	var events strings.Builder
	for i, c := range calls {
		frame := "}(" + text("name") + text(c.function) + text("filename") + text(c.function+".py") + text("line") + number(7) + "u"
		events.WriteString("}(" + text("action") + text("alloc") + text("addr") + number(int64(i+1)<<32) +
			text("size") + number(c.size) + text("stream") + number(0) + text("frames") + "](" + frame + "eu")
	}
	return "\x80\x04}(" + text("segments") + "]" + text("device_traces") + "](](" + events.String() + "eeu."
}

func TestAreaOfTheMapMeansBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var text strings.Builder
	for id := range 2000 {
		fmt.Fprintf(&text, "a %d %d 0\n", id, 1+random.Int64N(32*mib>>random.IntN(16)))
		if id%2 == 1 {
			fmt.Fprintf(&text, "f %d\n", id/2)
		}
	}
	tr, res := play(t, text.String(), 0)
	m := newMemoryMap(tr, res.Picture)
	area := func(boxes ...box) (bytes float64) {
		for _, b := range boxes {
			assert.LessOrEqual(t, float64(b.X+b.Width), 100.0001)
			bytes += float64(b.Width) / 100 * float64(m.rowSize) * b.Height / rowHeight
		}
		return bytes
	}
	var reserved, live float64
	for _, r := range m.Rows {
		reserved += area(r.box)
	}
	require.NotEmpty(t, m.Crowds)
	for _, s := range append(m.Shapes, m.Crowds...) {
		live += area(s.Boxes...)
	}
	assert.InEpsilon(t, res.Picture.Layout.Size, reserved, 1e-9)
	assert.InEpsilon(t, tr.PeakLive, live, 1e-4)

	require.Len(t, m.Largest, listed)
	larger := 0
	for _, b := range res.Picture.Blocks {
		if tr.Events[b.Event].Size >= m.Largest[listed-1].Size {
			larger++
		}
	}
	assert.Equal(t, listed, larger)
}

func TestViewIsDrawnWhereItsMemoryLies(t *testing.T) {
	tr, res := play(t, fmt.Sprintf("a 1 %[1]d 0\na 2 %[1]d 0\na 3 %[1]d 0\na 4 %[1]d 0\nf 1\nf 3\na 5 %d 0\n", 64*mib, 130*mib), 258*mib)
	m := newMemoryMap(tr, res.Picture)
	assert.Equal(t, entry{Rank: 1, Size: 130 * mib, Share: "50.4%", Place: "line 7", View: true}, m.Largest[0])
	var starts []int64
	for _, s := range m.Shapes {
		assert.Equal(t, s.Rank == 1, s.View)
		for _, b := range s.Boxes {
			if s.View {
				starts = append(starts, int64(b.Y/rowPitch)*m.rowSize/mib)
			}
		}
	}
	assert.ElementsMatch(t, []int64{0, 32, 128, 160, 256}, starts)
	assert.Contains(t, draw(t, tr, res), "in a view (1)")
}

func TestHoldersAddUpTheirBlocks(t *testing.T) {
	tr, res := play(t, snapshot(call{"big", 4 * mib}, call{"many", 3 * mib}, call{"many", 3 * mib}), 0)
	assert.Equal(t, []holder{
		{Label: "many (many.py:7)", Share: "60.0%", Size: 6 * mib, Blocks: 2},
		{Label: "big (big.py:7)", Share: "40.0%", Size: 4 * mib, Blocks: 1},
	}, holders(tr, res.Picture.Blocks))

	tr, res = play(t, "a 1 1 0", 0)
	assert.NotContains(t, draw(t, tr, res), `id="holders"`)
}

func TestPageOfRunningOut(t *testing.T) {
	for capacity, want := range map[int64][]string{
		8 * mib: {"Event 2, at device_traces[0][1], asked for 6 MiB in second (second.py:7). Cause: full.", "4 MiB in 1 block,"},
		2 * mib: {"Event 1, at", "sluice held 0 B"},
	} {
		tr, res := play(t, snapshot(call{"first", 4 * mib}, call{"second", 6 * mib}), capacity)
		page := draw(t, tr, res)
		for _, text := range append(want, "Memory when it ran out") {
			assert.Contains(t, page, text)
		}
	}
}

func TestFarLevelDoesNotFlattenTheChart(t *testing.T) {
	tr, res := play(t, fmt.Sprintf("a 1 %d 0", 4*mib), 8*mib)
	tr.Recorded = &trace.Recorded{PeakReserved: bytesize.GiB}
	page := draw(t, tr, res)
	assert.Contains(t, page, "1 GiB (above the chart)")
	assert.NotContains(t, page, `<line class="recorded"`)
	assert.Contains(t, page, `<line class="capacity"`)
}

// hostile is markup that would break out of an element, an attribute or a tooltip.
const hostile = `"'></title><marquee id=x>` + "\u202e\x1b"

func hostilePage(t *testing.T) string {
	tr, res := play(t, snapshot(call{hostile, 4 * mib}, call{hostile, 2 * mib}, call{hostile, 6 * mib}), 8*mib)
	tr.Name, tr.Notes, res.Device = strings.ReplaceAll(hostile, "/", ""), []string{hostile}, hostile
	res.Recorded = &replay.Recorded{PeakReserved: 12 * mib, Caveats: []string{hostile}}
	return draw(t, tr, res)
}

func TestNamesStayText(t *testing.T) {
	page := hostilePage(t)
	for _, raw := range []string{"<marquee", "\u202e", "\x1b", "<script", "src=", "href=", "url("} {
		assert.NotContains(t, page, raw)
	}
	assert.Contains(t, page, `&lt;marquee id=x&gt;\u202e\x1b`)
	assert.Contains(t, page, `content="default-src 'none'; `)
}

// No page is larger than one with a block in every cell, each with a label that is all escapes.
func TestSizeIsBounded(t *testing.T) {
	if testing.Short() {
		t.Skip("slow under the sanitizers")
	}
	calls := make([]call, maxRows*cellsPerRow)
	for i := range calls {
		calls[i] = call{strings.Repeat(`"`, 2*longestTip), 2 * mib}
	}
	tr, res := play(t, snapshot(calls...), int64(len(calls))*2*mib)
	for range 2 * mostSentences {
		tr.Notes = append(tr.Notes, strings.Repeat(`"`, 2*longestSentence))
	}
	page := draw(t, tr, res)
	assert.Equal(t, len(calls), strings.Count(page, `<g class="block`))
	assert.Less(t, len(page), 4_000_000)
}
