package profile_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"testing"

	pprof "github.com/google/pprof/profile"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/addressonly"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/profile"
)

// newPool has 3 MiB of weights in a scope of that name, and 1 MiB of cache in a request.
func newPool(t *testing.T, scope string, tracking memory.Tracking) *memory.Pool {
	pool, err := memory.New(addressonly.New(1<<30), memory.Config{Tracking: tracking})
	require.NoError(t, err)
	s, err := pool.NewStream(memory.StreamConfig{})
	require.NoError(t, err)
	model, err := pool.NewScope(memory.ScopeConfig{Name: scope})
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, model.Close())
		require.NoError(t, pool.Close())
	})
	request, err := model.TryAdmit(2 << 20)
	require.NoError(t, err)
	require.NoError(t, loadWeights(model, s))
	require.NoError(t, makeCache(request, s))
	return pool
}

func loadWeights(in *memory.Scope, s *memory.Stream) (err error) {
	for i := 0; i < 3 && err == nil; i++ {
		_, err = in.Alloc(s, 1<<20)
	}
	return err
}

func makeCache(in *memory.Scope, s *memory.Stream) error {
	_, err := in.Alloc(s, 1<<20)
	return err
}

func TestProfileHasSitesAndScopesOfAllPools(t *testing.T) {
	var data bytes.Buffer
	require.NoError(t, profile.Write(&data, newPool(t, "llama", memory.TrackSampled), newPool(t, "\x1b[2J", memory.TrackNone)))
	p, err := pprof.Parse(&data)
	require.NoError(t, err)
	got := make(map[string][]int64)
	for _, s := range p.Sample {
		require.Len(t, s.Label["device"], 1)
		got[s.Label["scope"][0]+" "+s.Location[0].Line[0].Function.Name] = s.Value
	}
	const here = "github.com/sluice/sluice/memory/profile_test."
	require.Equal(t, map[string][]int64{
		"llama " + here + "loadWeights": {3, 3 << 20},
		"llama " + here + "makeCache":   {1, 1 << 20},
		`"\x1b[2J" [not sampled]`:       {4, 4 << 20},
	}, got)
}

func TestGoToolPprofReadsTheHandler(t *testing.T) {
	if testing.Short() {
		t.Skip("the go command may have to build pprof first")
	}
	server := httptest.NewServer(profile.Handler(newPool(t, "llama", memory.TrackSampled), newPool(t, "qwen", memory.TrackSampled)))
	defer server.Close()
	run := func(flags ...string) string {
		cmd := exec.CommandContext(t.Context(), "go", append(append([]string{"tool", "pprof"}, flags...), server.URL+"/debug/pprof/device")...)
		cmd.Env = append(os.Environ(), "PPROF_TMPDIR="+t.TempDir())
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, string(out))
		return string(out)
	}
	require.Regexp(t, `6MB +75.00% .*loadWeights .*profile_test.go:\d+`, run("-top", "-lines", "-unit=MB"))
	require.Regexp(t, `1MB +12.50% .*makeCache`, run("-top", "-tagfocus=scope=qwen", "-unit=MB"))
	require.Regexp(t, `\( *50.00%\): llama`, run("-tags"))
}

func TestFailuresAreReported(t *testing.T) {
	pool := newPool(t, "llama", memory.TrackAll)
	reader, writer := io.Pipe()
	require.NoError(t, reader.Close())
	require.ErrorIs(t, profile.Write(writer, pool), io.ErrClosedPipe)
	for _, err := range []error{profile.Write(nil, pool), profile.Write(io.Discard), profile.Write(io.Discard, pool, nil)} {
		require.ErrorIs(t, err, memory.ErrInvalid)
	}

	response := httptest.NewRecorder()
	profile.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	require.Equal(t, http.StatusInternalServerError, response.Code)
	require.Contains(t, response.Body.String(), "one or more pools")
}
