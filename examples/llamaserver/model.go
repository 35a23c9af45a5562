package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/examples/llamaserver/internal/llama2c"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
)

// uploadChunk bounds the host memory that loading takes, in elements.
const uploadChunk = 1 << 20

// model is a checkpoint on the device.
type model struct {
	llama2c.Config
	embedding, finalNorm, classifier tensor.Tensor
	layers                           []layer
}

type layer struct {
	attentionNorm, query, key, value, mix tensor.Tensor
	feedNorm, gate, up, down              tensor.Tensor
}

// loadModel puts the weights in scope, whose Close frees them, also after an error.
func loadModel(ctx context.Context, scope *memory.Scope, file *llama2c.Checkpoint) (_ *model, err error) {
	// On a stream of their own, uploads hold up no model that is already serving.
	stream, err := scope.Pool().NewStream(memory.StreamConfig{Name: "upload"})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stream.Close()) }()

	load := func(a llama2c.Array) (t tensor.Tensor) {
		if err == nil {
			t, err = upload(ctx, tensor.Queue{Stream: stream, Scope: scope}, file, a)
		}
		return t
	}
	m := &model{Config: file.Config, embedding: load(file.Embedding), finalNorm: load(file.FinalNorm)}
	m.classifier = m.embedding
	if m.OwnClassifier {
		m.classifier = load(file.Classifier)
	}
	for i := range m.Layers {
		m.layers = append(m.layers, layer{
			attentionNorm: load(file.AttentionNorm.Layer(i)),
			query:         load(file.Query.Layer(i)),
			key:           load(file.Key.Layer(i)),
			value:         load(file.Value.Layer(i)),
			mix:           load(file.Mix.Layer(i)),
			feedNorm:      load(file.FeedNorm.Layer(i)),
			gate:          load(file.Gate.Layer(i)),
			up:            load(file.Up.Layer(i)),
			down:          load(file.Down.Layer(i)),
		})
	}
	if err == nil {
		// Readers would be ordered without this, but a failed copy should stop the start.
		err = stream.Wait(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("loading the weights: %w", err)
	}
	return m, nil
}

func upload(ctx context.Context, q tensor.Queue, file *llama2c.Checkpoint, a llama2c.Array) (tensor.Tensor, error) {
	flat, err := tensor.New(q, tensor.Float32, a.Len())
	if err != nil {
		return tensor.Tensor{}, err
	}
	chunk := make([]float32, min(a.Len(), uploadChunk))
	for start := int64(0); start < a.Len(); start += uploadChunk {
		chunk = chunk[:min(a.Len()-start, uploadChunk)]
		part, err := flat.Rows(start, int64(len(chunk)))
		if err = cmp.Or(err, ctx.Err(), file.Read(chunk, a, start)); err != nil {
			return tensor.Tensor{}, err
		}
		if err := tensor.Upload(ctx, q.Stream, part, chunk); err != nil {
			return tensor.Tensor{}, err
		}
	}
	return flat.Reshape(a.Shape...)
}
