package integration

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	onnx "github.com/yalue/onnxruntime_go"

	"github.com/sluice/sluice/host"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/memory/ort"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

var (
	root    = os.Getenv("SLUICE_ONNXRUNTIME_ROOT")
	library = filepath.Join(root, "lib", "libonnxruntime.so")
	start   = sync.OnceValue(func() error {
		onnx.SetSharedLibraryPath(library)
		return onnx.InitializeEnvironment(onnx.WithLogLevelFatal())
	})
)

// rig is a pool on the host, which must end with nothing left.
type rig struct {
	*testing.T
	pool   *memory.Pool
	stream *memory.Stream
}

func newRig(t *testing.T, config memory.Config) rig {
	if root == "" {
		t.Skip("set SLUICE_ONNXRUNTIME_ROOT to a directory with ONNX Runtime's include and lib")
	}
	require.NoError(t, start())
	dev, err := host.Open()
	require.NoError(t, err)
	pool, err := memory.New(dev, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(pool.Close(), dev.Close())) })
	stream, err := pool.NewStream(memory.StreamConfig{})
	require.NoError(t, err)
	return rig{t, pool, stream}
}

// served is a model with its own scope and allocator.
type served struct {
	scope     *memory.Scope
	allocator *ort.Allocator
	options   *onnx.SessionOptions
	session   *onnx.DynamicAdvancedSession
	network   network
}

func (r rig) prepare(name string, limit int64) *served {
	m := &served{}
	var err error
	m.scope, err = r.pool.NewScope(memory.ScopeConfig{Name: name, Limit: limit})
	require.NoError(r, err)
	m.allocator, err = ort.New(library, m.scope, r.stream)
	require.NoError(r, err)
	m.options, err = onnx.NewSessionOptions()
	require.NoError(r, err)
	r.Cleanup(func() { assert.NoError(r, errors.Join(m.close(), m.options.Destroy())) })
	require.NoError(r, errors.Join(
		m.options.AddSessionConfigEntry("session.use_env_allocators", "1"),
		m.options.AddSessionConfigEntry("session.intra_op.allow_spinning", "0"),
		m.options.AddSessionConfigEntry("session.inter_op.allow_spinning", "0"),
		m.options.SetIntraOpNumThreads(2),
	))
	return m
}

func (r rig) serve(name string, limit int64, seed uint64) *served {
	m := r.prepare(name, limit)
	require.NoError(r, m.load(seed))
	return m
}

func (m *served) load(seed uint64) error {
	m.network = newNetwork(seed)
	return m.loadModel(m.network.onnx(), "x")
}

func (m *served) loadModel(data []byte, inputs ...string) error {
	return m.allocator.Load(func() (err error) {
		m.session, err = onnx.NewDynamicAdvancedSessionWithONNXData(data, inputs, []string{"y"}, m.options)
		return err
	})
}

func (m *served) close() (err error) {
	if m.session != nil {
		err, m.session = m.session.Destroy(), nil
	}
	return errors.Join(err, m.allocator.Close())
}

func (m *served) run(x []float32) ([]float32, error) {
	in, err := onnx.NewTensor(onnx.NewShape(int64(len(x)/width), width), x)
	if err != nil {
		return nil, err
	}
	out := []onnx.Value{nil}
	if err := errors.Join(m.session.Run([]onnx.Value{in}, out), in.Destroy()); err != nil {
		return nil, ort.Explain(err)
	}
	return slices.Clone(out[0].(*onnx.Tensor[float32]).GetData()), out[0].Destroy()
}

var errWrongOutput = errors.New("the output differs from plain Go's")

// check runs the network on so many rows, and compares its output.
func (m *served) check(rows int) error {
	x := integers(uint64(rows), rows*width)
	y, err := m.run(x)
	if err == nil && !slices.Equal(y, m.network.apply(x)) {
		return errWrongOutput
	}
	return err
}
