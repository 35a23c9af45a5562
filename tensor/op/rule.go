package op

import (
	"math"
	"slices"

	"github.com/sluice/sluice/tensor"
)

// Dims returns t's dimensions from axis start up to end, as far as it has them.
func Dims(t tensor.Tensor, start, end int64) tensor.Shape {
	end = max(0, min(end, int64(t.Rank())))
	return t.Shape()[max(0, min(start, end)):end]
}

// EachDim returns every tensor's length along an axis.
func EachDim(list []tensor.Tensor, axis int) []int64 {
	dims := make([]int64, len(list))
	for i, t := range list {
		dims[i] = t.Dim(axis)
	}
	return dims
}

// Join puts dimensions one after another.
func Join(parts ...[]int64) tensor.Shape { return slices.Concat(parts...) }

// Require checks that left and right compare as relation says: one of Go's six
// comparison operators. rule is how the op's table spells the requirement.
func (c *Call) Require(rule string, left int64, relation string, right int64) {
	var holds bool
	switch relation {
	case "==":
		holds = left == right
	case "!=":
		holds = left != right
	case "<":
		holds = left < right
	case "<=":
		holds = left <= right
	case ">":
		holds = left > right
	case ">=":
		holds = left >= right
	}
	if !holds {
		c.refuse("it requires %s, but %d %s %d is false", rule, left, relation, right)
	}
}

// Add returns a + b. Like the other arithmetic, it makes an overflow a fault of
// the call, so that a wrapped result never passes for a dimension.
func (c *Call) Add(a, b int64) int64 { return c.checked(a+b, (a+b > a) == (b > 0), a, "+", b) }

// Sub returns a - b.
func (c *Call) Sub(a, b int64) int64 { return c.checked(a-b, (a-b < a) == (b > 0), a, "-", b) }

// Mul returns a * b.
func (c *Call) Mul(a, b int64) int64 {
	return c.checked(a*b, a == 0 || a*b/a == b && (a != -1 || b != math.MinInt64), a, "*", b)
}

// Div returns a / b, rounded toward zero.
func (c *Call) Div(a, b int64) int64 {
	if b == 0 {
		c.refuse("a rule divides %d by zero", a)
		return 0
	}
	return c.checked(a/b, a != math.MinInt64 || b != -1, a, "/", b)
}

// Mod returns a % b.
func (c *Call) Mod(a, b int64) int64 {
	if b == 0 {
		return c.Div(a, b)
	}
	return a % b
}

func (c *Call) checked(result int64, right bool, a int64, operator string, b int64) int64 {
	if !right {
		c.refuse("%d %s %d overflows in a rule", a, operator, b)
		return 0
	}
	return result
}

// Sum adds up list.
func (c *Call) Sum(list []int64) int64 { return fold(list, 0, c.Add) }

// Prod multiplies up list.
func (c *Call) Prod(list []int64) int64 { return fold(list, 1, c.Mul) }

// Max returns the greatest of list, which must not be empty.
func (c *Call) Max(list []int64) int64 { return c.extreme(list, slices.Max) }

// Min returns the least of list, which must not be empty.
func (c *Call) Min(list []int64) int64 { return c.extreme(list, slices.Min) }

func (c *Call) extreme(list []int64, pick func([]int64) int64) int64 {
	if len(list) == 0 {
		c.refuse("a rule takes the greatest or least of an empty list")
		return 0
	}
	return pick(list)
}

func fold(list []int64, total int64, with func(a, b int64) int64) int64 {
	for _, n := range list {
		total = with(total, n)
	}
	return total
}
