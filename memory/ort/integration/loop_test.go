package integration

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	onnx "github.com/yalue/onnxruntime_go"

	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/ort"
)

const (
	tokens, heads, headSize = 64, 8, 32
	hidden                  = heads * headSize
	// What attention takes for one head, inside its parallel loop, and the room
	// that it needs to get that far.
	headScratch = 2*tokens*headSize*4 + 32
	beforeLoop  = 5*(tokens*hidden*2+32) + heads*tokens*tokens*4 + 32
)

// attention is half-precision GroupQueryAttention. That kernel allocates inside a
// parallel loop, where ONNX Runtime catches no exception.
type attention struct {
	*served
	inputs []onnx.Value
	want   []byte
}

func (r rig) attention(threads int, entries ...string) *attention {
	m := &attention{served: r.prepare("model", 4*mib)}
	require.NoError(r, m.options.SetIntraOpNumThreads(threads))
	for entry := range slices.Chunk(entries, 2) {
		require.NoError(r, m.options.AddSessionConfigEntry(entry[0], entry[1]))
	}
	err := m.loadModel(model(
		input("x", float16Type, 1, tokens, hidden), input("last", int32Type, 1), input("total", int32Type, 1),
		output("y", float16Type, 1, tokens, hidden),
		node("GroupQueryAttention", []string{"x", "x", "x", "", "", "last", "total"}, "y", text(2, "keys", "values"),
			text(7, "com.microsoft"), attribute("num_heads", heads), attribute("kv_num_heads", heads)),
	), "x", "last", "total")
	require.ErrorIs(r, err, ort.ErrUnused, "it has no weights")

	var data []byte
	for random := rand.New(rand.NewPCG(1, 0)); len(data) < tokens*hidden*2; {
		data = binary.LittleEndian.AppendUint16(data, 0x3400+uint16(random.IntN(0x800))) // from 0.25 to 1
	}
	x, err1 := onnx.NewCustomDataTensor(onnx.NewShape(1, tokens, hidden), data, onnx.TensorElementDataTypeFloat16)
	last, err2 := onnx.NewTensor(onnx.NewShape(1), []int32{tokens - 1})
	total, err3 := onnx.NewTensor(onnx.NewShape(1), []int32{tokens})
	require.NoError(r, errors.Join(err1, err2, err3))
	r.Cleanup(func() { assert.NoError(r, errors.Join(x.Destroy(), last.Destroy(), total.Destroy())) })
	m.inputs = []onnx.Value{x, last, total}
	m.want, err = m.answer()
	require.NoError(r, err)
	return m
}

func (m *attention) answer() ([]byte, error) {
	data := make([]byte, tokens*hidden*2)
	y, err := onnx.NewCustomDataTensor(onnx.NewShape(1, tokens, hidden), data, onnx.TensorElementDataTypeFloat16)
	if err != nil {
		return nil, err
	}
	return data, errors.Join(ort.Explain(m.session.Run(m.inputs, []onnx.Value{y})), y.Destroy())
}

func (m *attention) check() error {
	y, err := m.answer()
	if err == nil && !bytes.Equal(y, m.want) {
		return errWrongOutput
	}
	return err
}

// leave fills the model's quota but for so many bytes.
func (m *attention) leave(r rig, room int64) memory.Buffer {
	filler, err := m.scope.Alloc(r.stream, m.scope.Stats().Limit-room)
	require.NoError(r, err)
	return filler
}

func TestRefusalsInsideAParallelLoopFailOnlyTheirRuns(t *testing.T) {
	for name, c := range map[string]struct {
		threads int
		entries []string
	}{
		"two threads":    {threads: 2},
		"four threads":   {threads: 4},
		"dynamic blocks": {2, []string{"session.dynamic_block_base", "4"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, memory.Config{})
			m := r.attention(c.threads, c.entries...)
			filler := m.leave(r, beforeLoop+headScratch/2)
			for range 200 {
				before := m.allocator.Overdraft().Allocs
				oom, ok := errors.AsType[*memory.OOMError](m.check())
				require.True(t, ok)
				require.Equal(t, memory.CauseQuota, oom.Cause)
				require.EqualValues(t, headScratch, oom.Requested, "the refusal came inside the loop")
				require.Equal(t, filler.Size(), m.scope.Stats().Allocated)
				overdraft := m.allocator.Overdraft()
				require.Equal(t, ort.Overdraft{Allocs: before + heads, Peak: headScratch}, overdraft)
			}
			require.NoError(t, filler.Free())
			assert.NoError(t, m.check())
		})
	}
}

func TestAttentionSurvivesARefusalAtAnyPoint(t *testing.T) {
	for _, threads := range []int{1, 2} {
		r := newRig(t, memory.Config{})
		m := r.attention(threads)
		assert.Positive(t, sweep(r, m.served, 4*kib, m.check))
	}
}

func TestClosingDuringAParallelLoopFailsRunsAtWorst(t *testing.T) {
	for name, end := range map[string]func(rig, *attention) error{
		"scope":  func(_ rig, m *attention) error { return m.scope.Close() },
		"stream": func(r rig, _ *attention) error { return r.stream.Close() },
		"pool": func(r rig, _ *attention) error {
			err := r.pool.Close()
			if _, ok := errors.AsType[*memory.LeakError](err); ok { // it lists the blocks of the Runs under way
				return nil
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			for range 10 {
				r := newRig(t, memory.Config{})
				m := r.attention(2)
				var warm, runs sync.WaitGroup
				for range 2 {
					warm.Add(1)
					runs.Go(func() {
						err := m.check()
						warm.Done()
						for err == nil {
							err = m.check()
						}
						assert.ErrorIs(t, err, memory.ErrClosed)
					})
				}
				warm.Wait()
				assert.NoError(t, end(r, m))
				runs.Wait()
				assert.NoError(t, m.close())
			}
		})
	}
}
