//go:build fake && cgo

package sim_test

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/sim"
	"github.com/sluice/sluice/internal/sim/raw"
)

// The simulator reads its environment once, so each case needs a process.
func TestEnvironmentChoosesSignalHandlersAndGeneration(t *testing.T) {
	const role = "SLUICE_TEST_FACE"
	faces := map[string]func() (allocate func()){
		"cuda":   func() func() { c := newCard(t, sim.Config{}); return func() { c.out("cuMemAlloc_v2", 8) } },
		"xpu":    func() func() { x := newXPU(t, sim.Config{}); return func() { x.malloc(8) } },
		"plugin": func() func() { p := newPlugin(t, sim.Config{}); return func() { p.out("allocate", 8) } },
	}
	if initialise := faces[os.Getenv(role)]; initialise != nil {
		safe := func() [2]bool { return [2]bool{raw.OnStack(syscall.SIGTERM), raw.OnStack(syscall.SIGINT)} }
		before := safe()
		allocate := initialise()
		between := safe()
		allocate()
		fmt.Println(before, between, safe(), "query", sim.LookupXPU(1, "xpu_event_query") != nil)
		return
	}
	run := func(face, signals, xre string) string {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(cmd.Environ(), role+"="+face, "SLUICE_FAKE_SIGNALS="+signals, "SLUICE_FAKE_XRE="+xre, "GORACE=atexit_sleep_ms=0")
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	for face := range faces {
		require.Contains(t, run(face, "1", ""), "[true true] [false true] [false false] query true\n", face)
	}
	require.Contains(t, run("xpu", "", "4"), "[true true] [true true] [true true] query false\n")
}
