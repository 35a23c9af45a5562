package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/trace"
)

func appReading(stdin string) *app {
	a := testApp()
	a.stdin = strings.NewReader(stdin)
	return a
}

// profile has one allocation of 1 MiB for each device named, with 20 MiB reserved.
func profile(devices ...int) string {
	var events []string
	for i, device := range devices {
		events = append(events, fmt.Sprintf(`{"name": "[memory]", "ts": %d, "args": {"Device Type": 1, "Device Id": %d,
			"Addr": %[1]d, "Bytes": 1048576, "Total Reserved": 20971520}}`, i+1, device))
	}
	return `{"traceEvents": [` + strings.Join(events, ",") + `]}`
}

func TestReplayChoosesATraceDevice(t *testing.T) {
	twoCards := profile(0, 2, 2)
	code, stdout, stderr := execute(appReading(twoCards), "replay", "-")
	require.Zero(t, code, stderr)
	assert.Regexp(t, `(?s)^format +PyTorch profiler trace\ntrace device +2, which has the most events .*--trace-device.*\nevents +2\n`, stdout)
	assert.Regexp(t, `(?s)\nPyTorch, as recorded +20 MiB +not comparable .*not comparable with this replay:\n  \w`, stdout)

	_, stdout, _ = execute(appReading(twoCards), "replay", "-", "--trace-device", "0")
	assert.Regexp(t, `(?s)trace device +0, of the devices 0, 2\n.*\nevents +1\n`, stdout)

	_, stdout, _ = execute(appReading(twoCards), "replay", "-", "--json")
	assert.Regexp(t, `"recorded": {\s+"peak_reserved": 20971520,\s+"comparable": false,\s+"caveats": \[\s+"`, stdout)
	doc := decode[replayDocument](t, stdout)
	assert.Equal(t, trace.Profiler, doc.Format)
	assert.Equal(t, 2, doc.TraceDevice)
	assert.Equal(t, []int{0, 2}, doc.TraceDevices)
}

func TestReplayShowsTheReadersNotes(t *testing.T) {
	const log = "Thread,Time,Action,Pointer,Size,Stream\n1,09:00:00.1,free,0x20,8,0\n1,09:00:00.2,allocate,0x10,8,0\n"
	code, stdout, stderr := execute(appReading(log), "replay", "-")
	require.Zero(t, code, stderr)
	assert.Regexp(t, `(?s)^format +RMM log\n.*\nNotes:\n  [^\n]*line 2`, stdout)
	assert.NotContains(t, stdout, "PyTorch")
}

func TestTextFromATraceStaysText(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a\x1b[2J\n.trace")
	for _, content := range []string{"a 1 \x1b[2J\u009b 0\n", sampleTrace} {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		code, stdout, stderr := execute(testApp(), "replay", path, "--capacity", "2m")
		assert.Equal(t, exitFailed, code)
		assert.Contains(t, stderr, `a\x1b[2J\n.trace`)
		assert.NotRegexp(t, "[\x1b\u009b]", stdout+stderr)
	}
}

func TestReplayShowsProgressOnATerminal(t *testing.T) {
	path := filepath.Join(t.TempDir(), "t.trace")
	require.NoError(t, os.WriteFile(path, []byte(strings.Repeat("a 1 8 0\nf 1\n", 4096)), 0o600))
	var terminal strings.Builder
	a := testApp()
	a.terminal = &terminal
	code, stdout, stderr := execute(a, "replay", path, "--fit")
	require.Zero(t, code, stderr)
	assert.Regexp(t, `100%  reading.*\r\[#{10}\.{10}\]  50%  replaying.*trying 2 MiB.*\r\x1b\[K$`, terminal.String())
	assert.NotContains(t, stdout+stderr, "\r")
}

func TestReferenceRecordings(t *testing.T) {
	const shared = "../../../shared"
	if _, err := os.Stat(shared); err != nil || testing.Short() {
		t.Skip("the reference recordings are absent, or too slow under the sanitizers")
	}
	baselines, err := os.ReadFile(shared + "/peers/baselines.tsv")
	require.NoError(t, err)
	// One of each outcome. The readers' tests take them all.
	for _, file := range []string{"no_history.pickle", "one_event.pickle", "decomfl_llm_zeroth_order.pickle", "prof_bert_small_infer.json.gz"} {
		name, _, _ := strings.Cut(file, ".")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			code, stdout, stderr := execute(testApp(), "replay", shared+"/recordings/"+file, "--json")
			if name == "no_history" || name == "one_event" {
				assert.Equal(t, exitFailed, code)
				assert.Contains(t, stderr, "_record_memory_history()")
				return
			}
			require.Zero(t, code, stderr)
			doc := decode[replayDocument](t, stdout)
			assert.Contains(t, string(baselines), fmt.Sprintf("\n%s.trace\t%d\t%d\t", name, doc.Events, doc.PeakLive))
			assert.Equal(t, name == "decomfl_llm_zeroth_order", doc.Recorded.Comparable, "only that one began cold")
		})
	}
}
