//go:build cgo

package smoke_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/sluice/internal/smoke"
	"github.com/sluice/sluice/customdevice"
	"github.com/sluice/sluice/internal/backend/backendtest"
)

// pluginVariable makes the test binary check the plugin that it names. Plugins
// get a process each, since a habit may end it.
const pluginVariable = "SLUICE_TEST_PLUGIN"

func TestMain(m *testing.M) {
	path := os.Getenv(pluginVariable)
	if path == "" {
		m.Run()
		return
	}
	if err := checkPlugin(path); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func checkPlugin(path string) error {
	p, err := customdevice.Load(path)
	if err != nil {
		return err
	}
	_, err = smoke.Run(context.Background(), smoke.Config{
		Plugins: []string{p.Path()}, MaxBytes: smoke.MinBytes, Open: sluice.Open,
		Load: func(string) (smoke.Plugin, error) { return smoke.Plugin{Type: p.Type(), List: p.List}, nil },
		Progress: func(d smoke.DeviceReport) {
			c := d.Checks[len(d.Checks)-1]
			fmt.Println(d.Device, c.Status, c.Name, c.Detail)
		},
	})
	return err
}

// checkInChild compiles one of customdevice's test plugins from a file and its
// flags, and returns what checking it printed.
func checkInChild(t *testing.T, deviceType, recipe string) (string, error) {
	t.Helper()
	args := strings.Fields("-Wall -Wextra -Werror -pthread ../../../../customdevice/testdata/" + recipe)
	path := backendtest.Compile(append(args, fmt.Sprintf("-DTYPE=%q", deviceType))...).Install(t, t.TempDir(), "lib"+deviceType+".so")
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, os.Args[0])
	cmd.Env = append(cmd.Environ(), pluginVariable+"="+path, "CUSTOM_DEVICE_ROOT=", "GORACE=atexit_sleep_ms=0")
	output, err := cmd.CombinedOutput()
	require.NoError(t, ctx.Err(), "%s", output)
	return string(output), err
}

func TestVendorsPluginsPass(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the sanitizers")
	}
	for name, recipe := range map[string]string{
		"npu":          "vendor.c -DHABITS=NPU",
		"mlu":          "vendor.c -DHABITS=MLU",
		"sdaa":         "vendor.c -DHABITS=GET_SELECTS",
		"metax_gpu":    "vendor.c -DHABITS=METAX",
		"iluvatar_gpu": "vendor.c -DHABITS=METAX|RECORD_WAITS",
		"intel_gpu":    "vendor.c -DHABITS=INTEL_GPU",
		"intel_hpu":    "vendor.c -DHABITS=INTEL_HPU",
		"custom_cpu":   "quirky.c -DPARAMS_SIZE=88 -DTABLE_SIZE=904 -DCRASHING_STATS",
	} {
		t.Run(name, func(t *testing.T) {
			output, err := checkInChild(t, name, recipe)
			assert.NoError(t, err, output)
			assert.Contains(t, output, name+":0 pass serving")
			if strings.HasSuffix(name, "_gpu") {
				assert.Regexp(t, `pass peer copy .*, through host memory`, output)
			}
		})
	}
}

// Each plugin here has one habit, and a device type for which customdevice knows no remedy.
func TestEachHabitDoesHarmWithoutItsRemedy(t *testing.T) {
	const crash = "SIGSEGV|SIGBUS|fault|AddressSanitizer"
	for name, c := range map[string]struct{ recipe, harm string }{
		"get_exits":      {"vendor.c -DHABITS=GET_EXITS", "get_device on a thread with no device"},
		"device_pinned":  {"vendor.c -DHABITS=DEVICE_PINNED", crash},
		"host_peer_copy": {"vendor.c -DHABITS=HOST_PEER_COPY", crash},
		"one_card":       {"vendor.c -DHABITS=ONE_CARD", "the card that the process held was released"},
		"crashing_stats": {"quirky.c -DCRASHING_STATS", crash},
	} {
		t.Run(name, func(t *testing.T) {
			output, err := checkInChild(t, name, c.recipe)
			assert.Error(t, err)
			assert.Regexp(t, c.harm, output)
		})
	}
}
