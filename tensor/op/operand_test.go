package op_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	tt "github.com/sluice/sluice/internal/tensortest"
	"github.com/sluice/sluice/tensor"
	"github.com/sluice/sluice/tensor/op"
)

// declare is the checks of an op whose list outs may alias its list ins.
func declare(r *tt.Rig, outs, ins []tensor.Tensor) error {
	return op.Run("Op", r.Queue, func(c *op.Call) error {
		c.InputList("ins", ins)
		shape := func(i int) tensor.Shape { return outs[i].Shape() }
		c.OutputList("outs", &outs, int64(len(outs)), "int8[each(n)]", tensor.Int8, shape, "ins")
		return nil
	})
}

func TestOverlapsAreThoseOfEveryPair(t *testing.T) {
	r, random := tt.New(t, "host"), rand.New(rand.NewPCG(1, 0))
	whole := r.Empty(tensor.Int8, 16)
	views := func() (list []tensor.Tensor) {
		for range 1 + random.IntN(4) {
			list = append(list, r.Must(whole.Rows(random.Int64N(13), random.Int64N(4))))
		}
		return list
	}
	meet := func(a, b tensor.Tensor) bool {
		gap := int64(b.Addr() - a.Addr())
		return max(0, gap) < min(a.Size(), gap+b.Size())
	}
	for range 3000 {
		outs, ins, clash := views(), views(), false
		for i, out := range outs {
			for _, other := range outs[:i] {
				clash = clash || meet(out, other)
			}
			for j, in := range ins {
				clash = clash || meet(out, in) && (i != j || out != in)
			}
		}
		if err := declare(r, outs, ins); clash {
			r.Refused("overlaps", err)
		} else {
			require.NoError(t, err)
		}
	}
}
