package main

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/examples/llamaserver/internal/kernels"
	"github.com/sluice/sluice/examples/llamaserver/internal/llama2c"
	"github.com/sluice/sluice/examples/llamaserver/internal/llamatest"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
)

var full = flag.Bool("full", false, "run TestCrowdAtFullSize, which takes minutes")

// wide has a cache of 8 KiB a position, which soon grows past a granule.
var wide = llamatest.Header{Dim: 64, Hidden: 8, Layers: 16, Heads: 2, KVHeads: 2, Vocabulary: 32, Context: 1024}

func TestAgainstReference(t *testing.T) {
	shared := llamatest.Header{Dim: 8, Hidden: 36, Layers: 3, Heads: 2, KVHeads: 2, Vocabulary: 32, Context: 30}
	onEveryBackend(t, func(t *testing.T, b backend) {
		for seed, m := range []*llamatest.Model{small, llamatest.Random(shared, 2)} {
			spec, _ := b.claim(t, uint64(seed), 0)
			e := open(t, configFor(t, spec, m))
			for _, prompt := range []string{"", "a cab é"} {
				got, err := e.generate(t.Context(), prompt, 16)
				require.NoError(t, err)
				assert.Equal(t, expected(e, m, prompt, 16), got)
			}
			e.holdsOnlyWeights(t)
		}
	})
}

func TestTextEnds(t *testing.T) {
	e := open(t, configFor(t, "host", small))
	ended := 0
	for _, prompt := range llamatest.Pieces[11:19] {
		got, err := e.generate(t.Context(), prompt, 30)
		require.NoError(t, err)
		assert.Equal(t, expected(e, small, prompt, 30), got)
		if got.Tokens < 30 {
			ended++
		}
	}
	assert.Positive(t, ended)
}

func TestPromptOfTheRealModel(t *testing.T) {
	c, want := stories(t, "host")
	e := open(t, c)
	const prompt = "Once upon a time, there was a little girl named Lily."
	got, err := e.generate(t.Context(), prompt, 201-int64(len(e.tokenizer.Encode(prompt))))
	require.NoError(t, err)
	assert.Equal(t, want, prompt+got.Text)
}

// crowd sends 64 requests, and lets none finish before all have arrived.
func crowd(s site, pause func() func(), n int64, want completion) {
	const requests = 64
	t := s.t
	var resume func()
	if pause != nil {
		resume = pause()
	} else {
		resume = s.hog()
	}
	before := s.pool.Stats().Requests
	var answers []<-chan answer
	for range requests {
		answers = append(answers, s.begin(t.Context(), "", n))
	}
	require.Eventually(t, func() bool {
		stats := s.pool.Stats()
		return stats.Requests-before+stats.Waiting == requests && (pause == nil || stats.Requests > 1)
	}, patience, poll)
	assert.GreaterOrEqual(t, s.pool.Stats().Waiting, int64(requests-8))
	resume()
	for _, a := range answers {
		receive(t, a).has(t, want)
	}
	s.holdsOnlyWeights(t)
}

func TestCrowd(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, b backend) {
		seeds, n := uint64(3), 4
		if testing.Short() || b.variant {
			seeds, n = 1, 2
		}
		const bytes = 8 << 20
		for seed := range seeds {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				spec, pause := b.claim(t, seed, bytes)
				c := configFor(t, spec, small)
				c.pool.Limit = bytes
				s := newSite(t, open(t, c).fitOnly(t, 3, int64(n)))
				want := expected(s.engine, small, "", n)
				require.Equal(t, n, want.Tokens)
				crowd(s, pause, int64(n), want)
			})
		}
	})
}

func TestCrowdAtFullSize(t *testing.T) {
	if !*full {
		t.Skip("it needs -full")
	}
	for _, b := range backends {
		t.Run(b.name, func(t *testing.T) {
			const bytes = 8 << 20
			spec, pause := b.claim(t, 1, bytes)
			c, want := stories(t, spec)
			c.pool.Limit = bytes
			crowd(newSite(t, open(t, c).fitOnly(t, 3, 200)), pause, 200, completion{want, 200})
		})
	}
}

// begin admits a sequence as generate does.
func begin(t *testing.T, e *engine, positions int64) *sequence {
	request, err := e.gate.admit(t.Context(), e.requestBytes(positions))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, request.Close()) })
	s, err := newSequence(e.model, tensor.Queue{Stream: e.streams[0], Scope: request}, positions)
	require.NoError(t, err)
	return s
}

func TestChargeCoversASequence(t *testing.T) {
	// In each, another op has the largest temporaries.
	var models []*llamatest.Model
	for _, h := range []llamatest.Header{
		{Dim: 160, Hidden: 2, Layers: 1, Heads: 2, KVHeads: 2, Vocabulary: 32, Context: 9},
		{Dim: 2, Hidden: 3000, Layers: 1, Heads: 1, KVHeads: 1, Vocabulary: 32, Context: 9},
		{Dim: 2, Hidden: 2, Layers: 1, Heads: 1, KVHeads: 1, Vocabulary: 3000, Context: 9},
	} {
		models = append(models, llamatest.Random(h, 1))
	}
	onEveryBackend(t, func(t *testing.T, b backend) {
		for _, m := range models {
			spec, _ := b.claim(t, 0, 0)
			c := configFor(t, spec, m)
			c.tokenizer = llamatest.Write(t, llamatest.Tokenizer(make([]string, m.Header.Vocabulary)))
			s := begin(t, open(t, c), 3)
			for range 3 {
				require.NoError(t, s.feed(0))
				_, err := s.predict(t.Context())
				require.NoError(t, err)
			}
			assert.Zero(t, s.q.Scope.Stats().Overdraft)
		}
	})
}

func TestCacheGrowsInPlace(t *testing.T) {
	t.Parallel()
	e := open(t, configFor(t, "host", llamatest.Random(wide, 1)))
	s := begin(t, e, 300)
	start, addr := s.q.Scope.Stats().Allocated, s.cache.Addr()
	s.position = 298 // the earlier rows may hold anything
	require.NoError(t, s.feed(0))
	require.NoError(t, s.feed(0))
	assert.Equal(t, addr, s.cache.Addr())
	assert.Equal(t, start+299*8<<10, s.q.Scope.Stats().Allocated)
	assert.Zero(t, s.q.Scope.Stats().Overdraft)
	assert.ErrorIs(t, s.feed(0), memory.ErrTooLarge)
}

func TestUploadInChunks(t *testing.T) {
	t.Parallel()
	h := llamatest.Header{Dim: 1026, Hidden: 1, Layers: 1, Heads: 513, KVHeads: 1, Vocabulary: 32, Context: 1}
	if testing.Short() {
		t.Skip("it draws two million weights")
	}
	c := configFor(t, "host", llamatest.Random(h, 1))
	e := open(t, c)
	file, err := llama2c.OpenCheckpoint(c.checkpoint)
	require.NoError(t, err)
	want := make([]float32, file.Query.Len())
	require.Greater(t, len(want), uploadChunk)
	require.NoError(t, file.Read(want, file.Query, 0))
	require.NoError(t, file.Close())
	got, err := tensor.ToSlice[float32](t.Context(), e.streams[0], e.model.layers[0].query)
	require.NoError(t, err)
	assert.True(t, slices.Equal(want, got))
}

func TestCancelBetweenSteps(t *testing.T) {
	e := open(t, configFor(t, "host", small))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, prompt := range []string{"", "d e f"} {
		s := begin(t, e, 20)
		_, err := s.complete(ctx, e.tokenizer.Encode(prompt), 10)
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, int64(1), s.position)
	}
}

func TestARequestThatCannotFitBesideTheWeightsIsTooLarge(t *testing.T) {
	onEveryBackend(t, func(t *testing.T, b backend) {
		spec, _ := b.claim(t, 0, 0)
		c := configFor(t, spec, small)
		c.pool.Limit = 8 << 20
		e := open(t, c)
		_, err := e.gate.admit(t.Context(), c.pool.Limit-e.weights.Stats().Allocated-512)
		assert.ErrorIs(t, err, memory.ErrTooLarge)
		request, err := e.gate.admit(t.Context(), 4<<20)
		require.NoError(t, err)
		require.NoError(t, request.Close())
	})
}

func TestCloseReportsLeaks(t *testing.T) {
	e, err := openEngine(t.Context(), configFor(t, "host", small))
	require.NoError(t, err)
	request, err := e.gate.admit(t.Context(), 4096)
	require.NoError(t, err)
	_, err = request.Alloc(e.streams[0], 123)
	require.NoError(t, err)
	var leaks *memory.LeakError
	require.ErrorAs(t, e.close(), &leaks)
	require.Len(t, leaks.Leaks, 1)
	assert.Equal(t, int64(123), leaks.Leaks[0].Size)
}

func TestNoKernelsForRealAccelerators(t *testing.T) {
	err := kernels.Enable(device.Info{Backend: "cuda"})
	assert.ErrorIs(t, err, device.ErrUnsupported)
	assert.ErrorContains(t, err, "no kernels for real accelerators such as cuda:0")
}
