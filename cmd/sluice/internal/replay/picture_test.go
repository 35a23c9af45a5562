package replay

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/meter"
	"github.com/sluice/sluice/memory"
)

// survey checks that every live byte lies in reserved memory of its own.
func survey(t *testing.T, tr *trace.Trace, pic *Picture) (live int64, stitched bool) {
	t.Helper()
	var all []meter.Extent
	for _, b := range pic.Blocks {
		size := tr.Events[b.Event].Size
		live += size
		for part := range pic.Layout.Locate(b.Addr, size) {
			all, size, stitched = append(all, part), size-part.Size, stitched || part.Aliased
		}
		assert.Zero(t, size, "bytes of event %d that lie nowhere", b.Event)
	}
	slices.SortFunc(all, func(a, b meter.Extent) int { return cmp.Compare(a.Offset, b.Offset) })
	var end int64
	for _, part := range all {
		assert.GreaterOrEqual(t, part.Offset, end)
		end = part.Offset + part.Size
	}
	assert.LessOrEqual(t, end, pic.Layout.Size)
	return live, stitched
}

func TestPictureAgreesWithTheReplay(t *testing.T) {
	tr := churn(t, 1200)
	for name, cfg := range map[string]Config{
		"virtual memory": {}, "segments": {NoVMM: true}, "warm": {Passes: 2}, "host": {Device: openHost(t)},
	} {
		t.Run(name, func(t *testing.T) {
			unwatched, err := Run(t.Context(), tr, cfg)
			require.NoError(t, err)
			assert.Nil(t, unwatched.Picture)
			cfg.Picture = true
			res, err := Run(t.Context(), tr, cfg)
			require.NoError(t, err)
			pic := res.Picture
			last := res.Passes[pic.Pass-1]
			assert.Len(t, res.Passes, pic.Pass)
			assert.Equal(t, unwatched.Passes[pic.Pass-1].Calls, last.Calls)

			live, _ := survey(t, tr, pic)
			assert.Equal(t, tr.PeakLive, live)
			var reserved int64
			for _, c := range pic.Columns {
				assert.LessOrEqual(t, c.MostLive, c.MostReserved)
				reserved = max(reserved, c.MostReserved)
			}
			assert.Equal(t, last.PeakReserved, reserved)
		})
	}
}

func TestPictureFollowsAView(t *testing.T) {
	tr := parse(t, "a 1 %[1]d 0\na 2 %[1]d 0\na 3 %[1]d 0\na 4 %[1]d 0\nf 1\nf 3\na 5 %d 0\n", 64*mib, 128*mib+1)
	res, err := Run(t.Context(), tr, Config{Capacity: 258 * mib, Picture: true})
	require.NoError(t, err)
	live, stitched := survey(t, tr, res.Picture)
	assert.Equal(t, tr.PeakLive, live)
	assert.True(t, stitched)
}

func TestColumnsKeepOneEventsSpike(t *testing.T) {
	calm := strings.Repeat("a 1 512 0\nf 1\n", 2*maxColumns+1)
	tr := parse(t, "a 0 100 0\n%[1]sa 1 %d 0\nf 1\n%[1]s", calm, 64*mib)
	res, err := Run(t.Context(), tr, Config{Picture: true})
	require.NoError(t, err)
	pic := res.Picture
	require.Len(t, pic.Columns, maxColumns)
	assert.Equal(t, len(tr.Events), pic.Columns[maxColumns-1].End)
	assert.Equal(t, 64*mib, tr.Events[pic.Event].Size)
	at := slices.IndexFunc(pic.Columns, func(c Column) bool { return c.End > pic.Event })
	assert.Equal(t, []int64{100, 64*mib + 100}, []int64{pic.Columns[at].LeastLive, pic.Columns[at].MostLive})
	assert.Less(t, pic.Columns[at-1].MostReserved, 64*mib)
}

func TestPictureOfRunningOut(t *testing.T) {
	tr := parse(t, "a 1 %[1]d 0\na 2 %[1]d 0\na 3 %[1]d 0\nf 1\n", 6*mib)
	res, err := Run(t.Context(), tr, Config{Capacity: 10 * mib, Passes: 2, Picture: true})
	require.ErrorIs(t, err, device.ErrOutOfMemory)
	pic := res.Picture
	assert.True(t, pic.OutOfMemory)
	assert.Equal(t, memory.CauseFull, pic.Cause)
	assert.Equal(t, []int{1, 1}, []int{pic.Pass, pic.Event})
	live, _ := survey(t, tr, pic)
	assert.Equal(t, 6*mib, live)
	assert.Equal(t, Column{End: 3, LeastLive: 18 * mib, MostLive: 18 * mib}, pic.Columns[2], "asked for, but never reserved")
}
