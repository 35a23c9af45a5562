package sample

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/device"
	tt "github.com/sluice/sluice/internal/tensortest"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
)

// register gives a backend its kernels.
func register(backend string, compute computer) {
	ScaleKernels.Register(backend, func(h device.Stream, a ScaleArgs) error {
		return compute(h, []tensor.Tensor{a.Out}, []tensor.Tensor{a.X, a.Bias}, func(m [][]float32) {
			for i, x := range m[1] {
				if m[0][i] = x * a.Factor; len(m[2]) > 0 {
					m[0][i] += m[2][i%len(m[2])]
				}
			}
		})
	})
	SumAndDifferenceKernels.Register(backend, func(h device.Stream, a SumAndDifferenceArgs) error {
		return compute(h, []tensor.Tensor{a.Sum, a.Difference}, []tensor.Tensor{a.A, a.B}, func(m [][]float32) {
			for i := range m[0] {
				m[0][i], m[1][i] = m[2][i]+m[3][i], m[2][i]-m[3][i]
			}
		})
	})
}

func registerHost() { register("host", computeOnHost) }

func onEach(t *testing.T, test func(*testing.T, *tt.Rig)) {
	tt.OnEach(t, func(t *testing.T, r *tt.Rig) {
		switch info := r.Pool.DeviceInfo(); {
		case info.Backend == "host":
			registerHost()
		case info.Simulated && computeOnSimulator != nil:
			register(info.Backend, computeOnSimulator)
		default:
			t.Skip("there are no kernels for a real card")
		}
		test(t, r)
	})
}

// Each op has a stream of its own, so the simulator sees any access that is not declared.
func TestKernelsRunInOrderAcrossStreams(t *testing.T) {
	onEach(t, func(t *testing.T, r *tt.Rig) {
		x := r.Must(tensor.FromSlice(t.Context(), r.Queue, []float32{1, 2, 3, 4}, 2, 2))
		bias := tt.Put(r, []float32{10, 20}, 2)
		y := r.Keep(Scale(r.NewQueue(), x, bias, 2))
		require.NoError(t, tensor.Upload(t.Context(), r.Stream, bias, []float32{0, 0}))
		require.NoError(t, ScaleInto(r.NewQueue(), x, x, tensor.Tensor{}, 3))
		sum, difference, err := SumAndDifference(r.NewQueue(), y, x)
		require.NoError(t, errors.Join(err, x.Free()))
		require.Equal(t, []float32{15, 30, 25, 40}, tt.Get[float32](r, r.Keep(sum, nil)))
		require.Equal(t, []float32{9, 18, 7, 16}, tt.Get[float32](r, r.Keep(difference, nil)))
	})
}

func TestTemporariesAreFreedAtTheirLastUse(t *testing.T) {
	onEach(t, func(t *testing.T, r *tt.Rig) {
		x, bias := tt.Put(r, []float32{1, 2}, 2), tt.Put(r, []float32{2, 4}, 2)
		own, err := r.Scope.NewScope(memory.ScopeConfig{})
		require.NoError(t, err)
		require.NoError(t, ChainInto(tensor.Queue{Stream: r.Stream, Scope: own}, x, x, bias, 3))
		require.Equal(t, []float32{-60, -120}, tt.Get[float32](r, x))
		require.Equal(t, 2*x.Size(), own.Stats().PeakAllocated)
		require.Zero(t, own.Stats().Allocated)
	})
}

func TestStepsTakeListsAndMixedResults(t *testing.T) {
	onEach(t, func(t *testing.T, r *tt.Rig) {
		x := tt.Put(r, []float32{5, 7, 1, 2}, 4)
		out, doubled, err := Butterfly(r.NewQueue(), x, 1)
		require.NoError(t, err)
		require.Equal(t, []float32{6, 9, 4, 5}, tt.Get[float32](r, r.Keep(out, nil)))
		require.Equal(t, []float32{10, 14}, tt.Get[float32](r, r.Keep(doubled, nil)))
		require.NoError(t, ButterflyInto(r.Queue, x, doubled, x, 0))
		require.Equal(t, []float32{6, 9, -4, -5}, tt.Get[float32](r, x))

		_, _, err = Butterfly(r.Queue, x, 2)
		r.Refused("halves has 2 tensors, and so no halves[-1]", err)
		_, _, err = Butterfly(r.Queue, r.Must(x.Rows(0, 3)), 1)
		r.Refused("requires n % 2 == 0, but 1 == 0 is false", err)
	})
}

func TestEveryFailureFreesWhatTheOpAllocated(t *testing.T) {
	r := tt.New(t, "host")
	x, broken := r.Empty(tensor.Float32, 4), errors.New("broken")
	for _, fail := range []func() error{func() error { return broken }, func() error { panic(broken) }} {
		for step := 1; step <= 5; step++ {
			calls := 0
			ScaleKernels.Register("host", func(device.Stream, ScaleArgs) error {
				if calls++; calls == step {
					return fail()
				}
				return nil
			})
			var err error
			func() {
				defer func() {
					if panicked, ok := recover().(error); ok {
						err = panicked
					}
				}()
				_, err = Chain(r.Queue, x, tensor.Tensor{}, 1)
			}()
			require.ErrorIs(t, err, broken)
			require.Equal(t, step, calls)
			require.Equal(t, x.Size(), r.Pool.Stats().Allocated)
		}
	}

	registerHost()
	for limit := int64(8); ; limit += 8 {
		tight, err := r.Scope.NewScope(memory.ScopeConfig{Limit: limit})
		require.NoError(t, err)
		if _, _, err = Butterfly(tensor.Queue{Stream: r.Stream, Scope: tight}, x, 1); err == nil {
			require.EqualValues(t, 16+8+16+16, limit)
			require.NoError(t, tight.Close())
			break
		}
		require.ErrorIs(t, err, memory.ErrQuota)
		require.Zero(t, tight.Stats().Allocated)
	}
}

func TestTheDevicesOwnKernelComesBeforeThePortableOne(t *testing.T) {
	r := tt.New(t, "host")
	x := r.Empty(tensor.BFloat16, 4)
	ScaleKernels.Register("host", nil)
	require.False(t, ScaleKernels.Has("host"))
	for _, x := range []tensor.Tensor{x, r.Empty(tensor.Float32, 0)} {
		_, err := Scale(r.Queue, x, tensor.Tensor{}, 1)
		require.ErrorIs(t, err, device.ErrUnsupported)
		require.ErrorContains(t, err, `no kernel is registered for "host"`)
	}

	var ran []string
	ScaleKernels.RegisterPortable(func(*memory.Stream, ScaleArgs) error { ran = append(ran, "portable"); return nil })
	defer ScaleKernels.RegisterPortable(nil)
	r.Keep(Scale(r.Queue, x, tensor.Tensor{}, 1))
	ScaleKernels.Register("host", func(device.Stream, ScaleArgs) error { ran = append(ran, "own"); return nil })
	r.Keep(Scale(r.Queue, x, tensor.Tensor{}, 1))
	r.Keep(Scale(r.Queue, r.Empty(tensor.Float32, 0, 4), tensor.Tensor{}, 1))
	require.Equal(t, []string{"portable", "own"}, ran)
	r.Refused("the type of x is int8, but must be float32 or bfloat16", tt.Err(Scale(r.Queue, r.Empty(tensor.Int8, 4), tensor.Tensor{}, 1)))
}

func TestRulesBindAndCheckEveryKindOfDimension(t *testing.T) {
	r := tt.New(t, "host")
	var got tileArgs
	tileKernels.Register("host", func(_ device.Stream, a tileArgs) error { got = a; return nil })
	f32 := func(shape ...int64) tensor.Tensor { return r.Empty(tensor.Float32, shape...) }
	list := func(xs ...tensor.Tensor) []tensor.Tensor { return xs }
	good := tileArgs{
		Weight: f32(6, 2), Images: list(f32(2, 3, 9, 1, 4), f32(2, 3, 9, 7, 5)), Extra: r.Empty(tensor.Int64, 3, 3),
		Masks: list(r.Empty(tensor.Bool, 9, 1), r.Empty(tensor.Bool, 9, 7)), Heads: 2, Size: 3, U: tensor.Uint8, Grid: tensor.Shape{2, 3, 9, 1, 4},
	}
	tiles, copies, err := tile(r.Queue, good.Weight, good.Images, good.Masks, good.Extra, 2, 3, good.U, good.Grid, "", false)
	require.NoError(t, err)
	var shapes []string
	for _, out := range append(tiles, copies...) {
		shapes = append(shapes, r.Keep(out, nil).String())
	}
	require.Equal(t, []string{"uint8[4, 10]", "uint8[7, 11]", "float32[2, 3, 9, 1, 4]", "float32[2, 3, 9, 1, 4]"}, shapes)

	into := func(change func(*tileArgs)) error {
		a := good
		a.Tiles, a.Copies = tiles, copies
		change(&a)
		return tileInto(r.Queue, a.Tiles, a.Copies, a.Weight, a.Images, a.Masks, a.Extra, a.Heads, a.Size, a.U, a.Grid, a.Mode, a.Strict)
	}
	require.NoError(t, into(func(a *tileArgs) { a.Masks, a.Extra, a.Copies = nil, tensor.Tensor{}, list(a.Images[0], copies[1]) }))
	for cause, change := range map[string]func(*tileArgs){
		"copies[1] overlaps images[0]":                 func(a *tileArgs) { a.Copies = list(copies[0], a.Images[0]) },
		"float32[heads * size, 2], here float32[8, 2]": func(a *tileArgs) { a.Size = 4 },
		"overlaps it in part": func(a *tileArgs) {
			a.Copies = list(r.Must(r.Must(r.Must(a.Images[1].Reshape(-1)).Rows(0, copies[0].Len())).Reshape(a.Grid...)), copies[1])
			a.Images, a.Masks, a.Tiles = list(a.Images[1], a.Images[0]), nil, list(tiles[1], tiles[0])
		},
		"overflows":                         func(a *tileArgs) { a.Size = 1 << 62 },
		"copies would have -2 tensors":      func(a *tileArgs) { a.Heads, a.Size = -2, -3 },
		"U is int16, but must be int8 or u": func(a *tileArgs) { a.U = tensor.Int16 },
		"requires rank(images) >= 2 + 2":    func(a *tileArgs) { a.Images = list(f32(2, 3, 9)) },
		"images[1] is float32[2, 3, 8, 7, ": func(a *tileArgs) { a.Images = list(a.Images[0], f32(2, 3, 8, 7, 5)) },
		"requires len(masks) == len(h)":     func(a *tileArgs) { a.Masks = append(a.Masks, a.Masks...) },
		"masks[0] is bool[9, 7], but must":  func(a *tileArgs) { a.Masks = list(a.Masks[1], a.Masks[0]) },
		"extra is float32[3, 4], but must":  func(a *tileArgs) { a.Extra = f32(3, 4) },
	} {
		r.Refused(cause, into(change))
	}

	copies, err = callTile(r.Queue, good.Weight, good.Images[:1])
	require.NoError(t, err)
	require.NoError(t, callTileInto(r.Queue, copies, good.Weight, good.Images[1:]))
	require.NoError(t, errors.Join(copies[0].Free(), copies[1].Free()))
	require.True(t, got.Strict && got.Mode == "call.me" && got.U == tensor.Int8)
}

func TestMeasureScratchFindsTheCostliestOp(t *testing.T) {
	onEach(t, func(t *testing.T, r *tt.Rig) {
		small, large := r.Empty(tensor.Float32, 2), r.Empty(tensor.Float32, 1000)
		bytes, err := tensor.MeasureScratch(r.Queue, func(q tensor.Queue) error {
			err := errors.Join(ChainInto(q, small, small, tensor.Tensor{}, 1), ChainInto(q, large, large, tensor.Tensor{}, 1))
			return errors.Join(err, tt.Err(Scale(q, small, tensor.Tensor{}, 1)))
		})
		require.NoError(t, err)
		require.Equal(t, 3*r.Pool.Charge(large.Size()), bytes)
		require.Equal(t, small.Size()+large.Size(), r.Scope.Stats().Allocated)
	})
}
