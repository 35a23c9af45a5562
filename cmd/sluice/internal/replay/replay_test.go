package replay

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/trace"
	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/host"
	"github.com/sluice/sluice/internal/addressonly"
	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/internal/meter"
)

const mib = bytesize.MiB

func parse(t *testing.T, format string, args ...any) *trace.Trace {
	t.Helper()
	tr, err := trace.Read("t.trace", strings.NewReader(fmt.Sprintf(format, args...)))
	require.NoError(t, err)
	return tr
}

// churn is a seeded trace of n blocks on three streams, some left live.
func churn(t *testing.T, n int) *trace.Trace {
	random := rand.New(rand.NewPCG(1, 1))
	var text strings.Builder
	var live []int
	for id := range n {
		fmt.Fprintf(&text, "a %d %d %d\n", id, 1+random.Int64N(4*mib>>random.IntN(20)), random.IntN(3))
		if live = append(live, id); len(live) > 20 {
			i := random.IntN(len(live))
			fmt.Fprintf(&text, "f %d\n", live[i])
			live = slices.Delete(live, i, i+1)
		}
	}
	return parse(t, "%s", &text)
}

func openHost(t *testing.T) device.Device {
	dev, err := host.Open()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

// sharedPath names a file among the reference traces, which are not committed.
func sharedPath(t *testing.T, name string) string {
	dir := "../../../../../shared"
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		t.Skip("the reference traces are absent: there is no shared directory beside the checkout")
	}
	return filepath.Join(dir, name)
}

func TestPasses(t *testing.T) {
	tr := parse(t, "a 1 %d 0\na 2 %d 9\nf 1\na 3 0 0\n", 8*mib, 5*mib)
	res, err := Run(t.Context(), tr, Config{Passes: 2})
	require.NoError(t, err)
	for i := range res.Passes {
		assert.Positive(t, res.Passes[i].NsPerOp)
		res.Passes[i].NsPerOp = 0
	}
	assert.Equal(t, Result{
		Device: "address-only", Simulated: true, Events: 3, Skipped: 1, Streams: 2, PeakLive: 13 * mib,
		Format: trace.Native, TraceDevices: []int{0}, Notes: []string{},
		Passes: []Pass{
			{PeakReserved: 14 * mib, DriverCalls: 6, ModelledDriverMS: 0.461, Calls: meter.Calls{Create: 2, Map: 2, SetAccess: 2, SetAccessMappings: 2}},
			{PeakReserved: 14 * mib},
		},
	}, res)
}

func TestOutOfMemoryNamesTheEvent(t *testing.T) {
	tr := parse(t, "# title\na 1 %[1]d 0\n\na 2 %[1]d 0\nf 1\n", 6*mib)
	for name, dev := range map[string]device.Device{"capacity": nil, "limit": openHost(t)} {
		res, err := Run(t.Context(), tr, Config{Device: dev, Capacity: 10 * mib, Fit: true})
		assert.ErrorIs(t, err, device.ErrOutOfMemory, name)
		assert.ErrorContains(t, err, "t.trace:4: pass 1, event 2 (allocate 6 MiB): ", name)
		assert.NotContains(t, err.Error(), "\n", "the pool must close with no complaint")
		assert.Empty(t, res.Passes, name)
		assert.Equal(t, 12*mib, res.SmallestDevice, name)
	}
}

func TestFit(t *testing.T) {
	tr := churn(t, 500)
	res, err := Run(t.Context(), tr, Config{Fit: true})
	require.NoError(t, err)
	assert.GreaterOrEqual(t, res.SmallestDevice, tr.PeakLive)
	assert.Zero(t, res.SmallestDevice%page)

	tight, err := Run(t.Context(), tr, Config{Capacity: res.SmallestDevice})
	require.NoError(t, err)
	assert.LessOrEqual(t, tight.Passes[0].PeakReserved, res.SmallestDevice)
	_, err = Run(t.Context(), tr, Config{Capacity: res.SmallestDevice - page})
	assert.ErrorIs(t, err, device.ErrOutOfMemory)
}

func TestFitAtTheExtremes(t *testing.T) {
	for size, want := range map[int64]int64{1: page, 3 * bytesize.TiB: 3 * bytesize.TiB, math.MaxInt64: 0} {
		if testing.Short() && size == 3*bytesize.TiB {
			continue // its handles take the sanitizers many seconds
		}
		res, err := Run(t.Context(), parse(t, "a 1 %d 0", size), Config{Fit: true})
		assert.Equal(t, size > defaultCapacity, errors.Is(err, device.ErrOutOfMemory), "%v", err)
		assert.Equal(t, want, res.SmallestDevice)
	}
}

func TestAddressOnlyChargesWholePages(t *testing.T) {
	dev := addressonly.New(3*page + 1)
	first, err := dev.Alloc(page + 1)
	require.NoError(t, err)
	second, err := dev.Alloc(1)
	require.NoError(t, err)
	assert.Greater(t, second, first+device.Addr(page))
	_, err = dev.Alloc(1)
	assert.ErrorIs(t, err, device.ErrOutOfMemory)
	_, err = dev.Alloc(0)
	assert.ErrorIs(t, err, device.ErrInvalid)

	assert.ErrorIs(t, dev.Free(first, page), device.ErrInvalid)
	require.NoError(t, dev.Free(first, page+1))
	assert.ErrorIs(t, dev.Free(first, page+1), device.ErrInvalid)
	_, err = dev.Alloc(2 * page)
	assert.NoError(t, err)
}

func TestNoVMMChoosesThePolicy(t *testing.T) {
	tr := parse(t, "a 1 %d 0\n", 3*page)
	for noVMM, want := range map[bool]meter.Calls{false: {Create: 1, Map: 1, SetAccess: 1, SetAccessMappings: 1}, true: {Malloc: 1}} {
		res, err := Run(t.Context(), tr, Config{NoVMM: noVMM})
		require.NoError(t, err)
		assert.Equal(t, want, res.Passes[0].Calls)
	}
}

func TestReferenceTraces(t *testing.T) {
	table, err := os.ReadFile(sharedPath(t, "peers/baselines.tsv"))
	require.NoError(t, err)
	reader := csv.NewReader(strings.NewReader(string(table)))
	reader.Comma = '\t'
	rows, err := reader.ReadAll()
	require.NoError(t, err)
	require.Equal(t, []string{"trace", "events", "peak_live"}, rows[0][:3])
	files, err := os.ReadDir(sharedPath(t, "traces"))
	require.NoError(t, err)
	require.Len(t, rows[1:], len(files))

	for _, row := range rows[1:] {
		t.Run(row[0], func(t *testing.T) {
			events, err := strconv.Atoi(row[1])
			require.NoError(t, err)
			if testing.Short() && events > 1e6 {
				t.Skip("over a million events")
			}
			t.Parallel()
			tr, err := trace.ReadFile(sharedPath(t, "traces/"+row[0]))
			require.NoError(t, err)
			res, err := Run(t.Context(), tr, Config{})
			require.NoError(t, err)
			assert.Equal(t, events, res.Events)
			assert.Equal(t, row[2], strconv.FormatInt(res.PeakLive, 10))
			assert.GreaterOrEqual(t, res.Passes[0].PeakReserved, res.PeakLive)
		})
	}
}
