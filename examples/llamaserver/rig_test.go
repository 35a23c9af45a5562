package main

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/examples/llamaserver/internal/llamatest"
	"github.com/sluice/sluice/memory"
)

const poll = time.Millisecond

// patience is only ever used up by a test that fails.
const patience = 3 * time.Minute

var (
	small = llamatest.Random(llamatest.Small, 1)
	quiet = slog.New(slog.DiscardHandler)
)

func configFor(t *testing.T, spec string, m *llamatest.Model) engineConfig {
	return engineConfig{
		device: spec, checkpoint: llamatest.Write(t, m.Checkpoint), tokenizer: llamatest.Write(t, llamatest.Tokenizer(llamatest.Pieces)),
		streams: 2, queueLength: 64, queueTimeout: time.Hour, runTimeout: time.Hour,
	}
}

// stories returns the configuration for llama2.c's stories260K, and its first 200 tokens.
func stories(t *testing.T, spec string) (engineConfig, string) {
	if testing.Short() {
		t.Skip("the real model is slow")
	}
	dir := filepath.Join("..", "..", "..", "shared", "model")
	want, err := os.ReadFile(filepath.Join(dir, "expected_greedy_200.txt"))
	if os.IsNotExist(err) {
		t.Skipf("the real model is not in %s", dir)
	}
	require.NoError(t, err)
	c := configFor(t, spec, small)
	c.checkpoint, c.tokenizer = filepath.Join(dir, "stories260K.bin"), filepath.Join(dir, "tok512.bin")
	return c, string(want)
}

func open(t *testing.T, c engineConfig) *engine {
	t.Helper()
	e, err := openEngine(t.Context(), c)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, e.close()) })
	return e
}

// expected asks the reference what follows prompt.
func expected(e *engine, m *llamatest.Model, prompt string, n int) completion {
	var tokens []int
	for _, token := range e.tokenizer.Encode(prompt) {
		tokens = append(tokens, int(token))
	}
	var out completion
	spelled := strings.NewReplacer("<unk>", "", "<0x0A>", "\n", "<0xC3>", "\xc3", "<0xA9>", "\xa9")
	for _, token := range m.Greedy(tokens, n) {
		piece := spelled.Replace(llamatest.Pieces[token])
		if prompt == "" && out.Tokens == 0 {
			piece = strings.TrimPrefix(piece, " ")
		}
		out = completion{out.Text + piece, out.Tokens + 1}
	}
	return out
}

// site is an engine behind a test server.
type site struct {
	*engine
	t   *testing.T
	url string
}

func newSite(t *testing.T, e *engine) site {
	server := httptest.NewServer(newHandler(e, quiet))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return site{e, t, server.URL}
}

// newServedSite runs serve. stop asks it to end, and returns where its result will arrive.
func newServedSite(t *testing.T, e *engine, drain time.Duration) (_ site, stop func() <-chan error) {
	l := httptest.NewUnstartedServer(nil).Listener
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- serve(ctx, l, e, drain, quiet) }()
	return site{e, t, "http://" + l.Addr().String()}, func() <-chan error {
		cancel()
		return done
	}
}

type answer struct {
	completion
	failure
	status int
	header http.Header
	body   string
	err    error
}

// client keeps no spare connection, which Shutdown would wait for.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func (s site) do(ctx context.Context, method, path, body string) answer {
	request, err := http.NewRequestWithContext(ctx, method, s.url+path, strings.NewReader(body))
	if err != nil {
		return answer{err: err}
	}
	response, err := client.Do(request)
	if err != nil {
		return answer{err: err}
	}
	defer response.Body.Close() //nolint:errcheck // it is only read
	data, err := io.ReadAll(response.Body)
	a := answer{status: response.StatusCode, header: response.Header, body: string(data), err: err}
	if err == nil && a.header.Get("Content-Type") == "application/json" {
		a.err = json.Unmarshal(data, &a)
	}
	return a
}

func (s site) probe() answer { return s.do(s.t.Context(), http.MethodGet, "/ready", "") }

func (s site) post(body string) answer {
	return s.do(s.t.Context(), http.MethodPost, "/generate", body)
}

// begin posts in the background.
func (s site) begin(ctx context.Context, prompt string, n int64) <-chan answer {
	body, err := json.Marshal(generateRequest{prompt, n})
	require.NoError(s.t, err)
	done := make(chan answer, 1)
	go func() { done <- s.do(ctx, http.MethodPost, "/generate", string(body)) }()
	return done
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}

func (a answer) is(t *testing.T, status int, cause string) {
	t.Helper()
	require.NoError(t, a.err)
	assert.Equal(t, status, a.status, a.body)
	assert.Contains(t, a.Error, cause)
	assert.Equal(t, status == http.StatusTooManyRequests, a.header.Get("Retry-After") != "")
}

func (a answer) has(t *testing.T, want completion) {
	t.Helper()
	a.is(t, http.StatusOK, "")
	want.Text = string([]rune(want.Text)) // JSON has no way to say a stray byte
	assert.Equal(t, want, a.completion)
}

// await returns once so many requests run and wait.
func (s site) await(running, waiting int64) {
	s.t.Helper()
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		stats := s.pool.Stats()
		assert.Equal(t, readiness{running, waiting}, readiness{stats.Requests, stats.Waiting})
	}, patience, poll)
}

// fitOnly adds weights until the device has room for just n sequences of so many positions.
func (e *engine) fitOnly(t *testing.T, n int, positions int64) *engine {
	for range n {
		request, err := e.gate.scope.TryAdmit(e.requestBytes(positions))
		require.NoError(t, err)
		defer func() { require.NoError(t, request.Close()) }()
	}
	for size := int64(8 << 20); size >= 512; {
		if _, err := e.weights.Alloc(e.streams[0], size); err != nil {
			require.ErrorIs(t, err, device.ErrOutOfMemory)
			size /= 2
		}
	}
	return e
}

// hog admits requests until there is room for no more, and returns what ends them.
func (s site) hog() (release func()) {
	var requests []*memory.Scope
	release = func() {
		for _, request := range requests {
			assert.NoError(s.t, request.Close())
		}
	}
	s.t.Cleanup(release)
	for {
		request, err := s.gate.scope.TryAdmit(s.requestBytes(1))
		if err != nil {
			require.ErrorAs(s.t, err, new(*memory.OOMError))
			return release
		}
		requests = append(requests, request)
	}
}

func (e *engine) holdsOnlyWeights(t *testing.T) {
	t.Helper()
	stats := e.pool.Stats()
	assert.Equal(t, e.weights.Stats().Allocated, stats.Allocated)
	assert.Zero(t, stats.SetAside)
	assert.Zero(t, stats.HostAllocated)
	assert.Zero(t, stats.Requests+stats.Waiting)
	assert.Empty(t, e.gate.places)
}

// backend is a kind of device.
type backend struct {
	name string
	// variant marks a near copy of another, which the slow tests spend less on.
	variant bool
	// claim returns a device with so many bytes, or plenty for zero. Its pause is
	// nil if its work cannot be held back.
	claim func(t *testing.T, seed uint64, bytes int64) (spec string, pause func() (resume func()))
}

var host = backend{"host", false, func(*testing.T, uint64, int64) (string, func() func()) { return "host", nil }}

func onEveryBackend(t *testing.T, test func(t *testing.T, b backend)) {
	t.Parallel()
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) {
			if b.variant && testing.Short() {
				t.Skip("another backend is much like it")
			}
			t.Parallel()
			test(t, b)
		})
	}
}
