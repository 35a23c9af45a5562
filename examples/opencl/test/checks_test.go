//go:build cgo && !fake

package opencl_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/backend/backendtest"
)

var (
	smoke = check{
		"smoke", sluiceCommand,
		[]string{"smoke", "--device", "opencl:0", "--max-bytes", "32MiB"},
		"pass  cross-stream order",
	}
	conformance = check{
		"conformance", rootTests,
		[]string{"-test.v", "-test.run", "^TestConformanceAccelerators$/^opencl:0"},
		"--- PASS: TestConformanceAccelerators/opencl:0/StreamWaitEvent",
	}
	model = check{
		"model", memoryTests,
		// The other mixes hide only what the plugin lacks anyway.
		[]string{"-test.v", "-test.run", "^TestModel$/^opencl:0$/^(everything|no_query|no_stream_wait|no_async_copy|nothing)$", "-rapid.checks", "25"},
		"--- PASS: TestModel/opencl:0/everything",
	}
	replay = check{
		"replay", sluiceCommand,
		[]string{"replay", traceFile, "--device", "opencl:0", "--verify"},
		" 300 blocks",
	}
	soak = check{
		"soak", sluiceCommand,
		[]string{"soak", "--device", "opencl:0", "--limit", "64MiB", "--bytes-per-token", "2KiB", "--requests", "1000"},
		"blocks checked",
	}
)

func (c check) mustPass(t *testing.T, plugin backendtest.Library) {
	output, err := c.run(t, plugin)
	require.NoError(t, err, output)
	assert.Contains(t, output, c.proof)
}

func TestExamplePasses(t *testing.T) {
	needPoCL(t)
	for _, c := range []check{smoke, conformance, model, replay, soak} {
		t.Run(c.name, func(t *testing.T) { c.mustPass(t, examplePlugin) })
	}
}

// These show that a planted fault is to blame for its failure, and not the slow copies that come with it.
func TestSlowCopiesAlonePass(t *testing.T) {
	needPoCL(t)
	for _, c := range []check{smoke, conformance, replay} {
		t.Run(c.name, func(t *testing.T) { c.mustPass(t, faultyPlugin) })
	}
}

// A pool that is told too early of a copy's end frees memory under it, and
// crashes. So only the conformance suite and replay, which looks for those faults
// before it frees anything, give them a steady message.
func TestPlantedFaultsAreCaught(t *testing.T) {
	needPoCL(t)
	for _, test := range []struct {
		slot      string // does nothing, and reports success
		by        check
		complaint string // a regular expression
	}{
		{"stream_wait_event", conformance, `work behind StreamWaitEvent: byte \d+`},
		{"stream_wait_event", smoke, `fail +(cross-stream order|serving) .*byte \d+`},
		{"query_event", conformance, `once QueryEvent says done: byte \d+`},
		{"synchronize_event", conformance, `after WaitEvent .*byte \d+`},
		{"stream_wait_event", replay, `cross-stream check \d+: .*wrong bytes`},
		{"query_event", replay, `cross-stream check \d+: .*wrong bytes`},
		{"synchronize_event", replay, `cross-stream check \d+: .*wrong bytes`},
	} {
		t.Run(test.slot+"/"+test.by.name, func(t *testing.T) {
			output, err := test.by.run(t, faultyPlugin, "PLANTED_FAULT="+test.slot)
			assert.Error(t, err)
			assert.Regexp(t, test.complaint, output)
		})
	}
}

func TestSlotsReportFailuresAndKeepNoReferences(t *testing.T) {
	needPoCL(t)
	path := filepath.Join(t.TempDir(), "slots")
	out, err := exec.Command("gcc", append(compilerArgs("testdata/slots.c"), "-o", path)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	cmd := exec.CommandContext(t.Context(), path)
	cmd.Env = append(os.Environ(), poclSettings()...)
	out, err = cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}
