package op_test

import (
	"math"
	"math/big"
	"testing"

	"github.com/stretchr/testify/require"

	tt "github.com/sluice/sluice/internal/tensortest"
	"github.com/sluice/sluice/tensor/op"
)

func TestArithmeticIsExactOrAFault(t *testing.T) {
	r := tt.New(t, "host")
	edges := []int64{math.MinInt64, math.MinInt64 + 1, -1 << 32, -7, -1, 0, 1, 2, 1 << 31, 1 << 32, math.MaxInt64}
	for name, operator := range map[string]struct {
		ours    func(c *op.Call, a, b int64) int64
		exact   func(z, a, b *big.Int) *big.Int
		divides bool
	}{
		"+": {(*op.Call).Add, (*big.Int).Add, false},
		"-": {(*op.Call).Sub, (*big.Int).Sub, false},
		"*": {(*op.Call).Mul, (*big.Int).Mul, false},
		"/": {(*op.Call).Div, (*big.Int).Quo, true},
		"%": {(*op.Call).Mod, (*big.Int).Rem, true},
	} {
		for _, a := range edges {
			for _, b := range edges {
				var got int64
				err := op.Run("Test", r.Queue, func(c *op.Call) error { got = operator.ours(c, a, b); return nil })
				if operator.divides && b == 0 {
					r.Refused("by zero", err)
				} else if want := operator.exact(new(big.Int), big.NewInt(a), big.NewInt(b)); want.IsInt64() {
					require.NoError(t, err, "%d %s %d", a, name, b)
					require.Equal(t, want.Int64(), got)
				} else {
					r.Refused("overflows", err)
				}
			}
		}
	}
}

func TestRequireKnowsEachRelation(t *testing.T) {
	r := tt.New(t, "host")
	for relation, want := range map[string][3]bool{
		"==": {false, true, false}, "!=": {true, false, true}, "<": {true, false, false},
		"<=": {true, true, false}, ">": {false, false, true}, ">=": {false, true, true},
	} {
		for left, holds := range want {
			err := op.Run("Test", r.Queue, func(c *op.Call) error { c.Require("it", int64(left), relation, 1); return nil })
			require.Equal(t, holds, err == nil, "%d %s 1", left, relation)
		}
	}
}

func TestListFunctions(t *testing.T) {
	r := tt.New(t, "host")
	r.Refused("empty list", op.Run("Test", r.Queue, func(c *op.Call) error {
		list := []int64{3, 2, 7}
		require.Equal(t, []int64{12, 42, 2, 7, 0, 1}, []int64{c.Sum(list), c.Prod(list), c.Min(list), c.Max(list), c.Sum(nil), c.Prod(nil)})
		require.NoError(t, c.Err())
		c.Max(nil)
		return nil
	}))
}
