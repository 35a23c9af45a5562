package main

import (
	"cmp"
	"context"

	"github.com/sluice/sluice/examples/llamaserver/internal/kernels"
	"github.com/sluice/sluice/examples/llamaserver/internal/llama2c"
	"github.com/sluice/sluice/tensor"
)

// sequence is one text in the making, for one goroutine. Its tensors are freed
// with its queue's scope.
type sequence struct {
	*model
	q        tensor.Queue
	position int64

	// cache is [positions, layers, 2, KVDim]. A growable tensor takes whole granules,
	// so all layers' keys and values share one.
	cache           tensor.Tensor
	x, query, token tensor.Tensor
}

// newSequence allocates for up to so many positions, as requestBytes expects.
func newSequence(m *model, q tensor.Queue, positions int64) (_ *sequence, err error) {
	s := &sequence{model: m, q: q}
	if s.cache, err = tensor.NewGrowable(q, positions, tensor.Float32, 1, m.Layers, 2, m.KVDim()); err != nil {
		return nil, err
	}
	if s.x, err = tensor.New(q, tensor.Float32, m.Dim); err != nil {
		return nil, err
	}
	if s.query, err = tensor.New(q, tensor.Float32, m.Dim); err != nil {
		return nil, err
	}
	if s.token, err = tensor.New(q, tensor.Int32, 1); err != nil {
		return nil, err
	}
	return s, nil
}

// feed queues the work of one more position.
func (s *sequence) feed(token llama2c.Token) (err error) {
	if s.cache, err = s.cache.Grow(s.position + 1); err != nil {
		return err
	}
	// This is a kernel and not ops.GatherRows. A device that cannot queue that one's
	// copy would wait for the shared stream, and no context could end the wait.
	if err := kernels.EmbedInto(s.q, s.x, s.embedding, int64(token)); err != nil {
		return err
	}
	for i := range s.Layers {
		if err := s.runLayer(i); err != nil {
			return err
		}
	}
	s.position++
	return nil
}

func (s *sequence) runLayer(i int64) error {
	rows, err := s.cache.Reshape(-1, s.KVDim())
	if err != nil {
		return err
	}
	row := (s.position*s.Layers + i) * 2
	key, keyErr := rows.Row(row)
	value, valueErr := rows.Row(row + 1)
	if err := cmp.Or(keyErr, valueErr); err != nil {
		return err
	}
	l := &s.layers[i]
	if err := kernels.ProjectInto(s.q, s.query, key, value, s.x, l.attentionNorm, l.query, l.key, l.value, s.position, s.HeadSize()); err != nil {
		return err
	}
	if err := kernels.AttentionInto(s.q, s.x, s.x, s.query, s.cache, l.mix, i, s.HeadSize()); err != nil {
		return err
	}
	return kernels.FeedForwardInto(s.q, s.x, s.x, l.feedNorm, l.gate, l.up, l.down)
}

// predict waits for the likeliest token to follow those fed so far.
func (s *sequence) predict(ctx context.Context) (llama2c.Token, error) {
	if err := kernels.PredictInto(s.q, s.token, s.x, s.finalNorm, s.classifier); err != nil {
		return 0, err
	}
	var token [1]int32
	err := tensor.Download(ctx, s.q.Stream, token[:], s.token)
	return llama2c.Token(token[0]), err
}

// complete returns up to n tokens that follow prompt, and fewer if the text ends.
func (s *sequence) complete(ctx context.Context, prompt []llama2c.Token, n int64) (tokens []llama2c.Token, err error) {
	last := len(prompt) - 1
	for _, token := range prompt[:last] {
		if err := s.feed(token); err != nil {
			return nil, err
		}
		// Queued work cannot be cancelled, so queue no more than a step.
		if err := s.q.Stream.Wait(ctx); err != nil {
			return nil, err
		}
	}
	for token := prompt[last]; int64(len(tokens)) < n; tokens = append(tokens, token) {
		if err = s.feed(token); err != nil {
			return nil, err
		}
		if token, err = s.predict(ctx); err != nil {
			return nil, err
		}
		if token == llama2c.Begin || token == llama2c.End {
			break
		}
	}
	return tokens, nil
}
