package op

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
)

// operand is a tensor in its role.
type operand struct {
	tensor.Tensor
	name              string
	item              int // in its list, or single
	output, allocated bool
}

const single = -1

func (o *operand) label() string {
	if o.item == single {
		return o.name
	}
	return o.name + "[" + strconv.Itoa(o.item) + "]"
}

// Input declares that the op reads t, which must be live device memory of the queue's pool.
func (c *Call) Input(name string, t tensor.Tensor) {
	c.add(operand{Tensor: t, name: name, item: single})
}

// InputList is Input for a list, which must not be empty.
func (c *Call) InputList(name string, list []tensor.Tensor) {
	if len(list) == 0 {
		c.refuse("%s is an empty list", name)
	}
	c.operands = slices.Grow(c.operands, len(list))
	for i, t := range list {
		c.add(operand{Tensor: t, name: name, item: i})
	}
}

func (c *Call) add(o operand) {
	if c.err != nil {
		return
	}
	b, pool := o.Buffer(), c.queue.Stream.Pool()
	switch {
	case o.IsZero():
		c.refuse("%s is the zero Tensor", o.label())
	case o.Pool() != pool:
		c.refuse("%s lies in a pool on %s that is not the stream's, on %s", o.label(), o.Pool().DeviceInfo().Spec(), pool.DeviceInfo().Spec())
	case o.Size() == 0:
	case b.Kind() == memory.KindHost:
		c.refuse("%s lies in pinned host memory, not on the device", o.label())
	case o.output && b.ReadOnly():
		c.fail(fmt.Errorf("%s: %w", o.label(), memory.ErrReadOnly))
	default:
		if _, err := b.Slice(0, 0); err != nil {
			c.fail(fmt.Errorf("%s: %w", o.label(), err))
		}
	}
	c.operands = append(c.operands, o)
}

// Match checks an input's type and shape. rule is how the op's table spells them.
func (c *Call) Match(name string, t tensor.Tensor, rule string, dtype tensor.DType, shape tensor.Shape) {
	c.match(&operand{Tensor: t, name: name, item: single}, rule, dtype, shape)
}

// MatchList is Match for each tensor of a list.
func (c *Call) MatchList(name string, list []tensor.Tensor, rule string, dtype tensor.DType, shape func(item int) tensor.Shape) {
	for i := 0; i < len(list) && c.err == nil; i++ {
		c.match(&operand{Tensor: list[i], name: name, item: i}, rule, dtype, shape(i))
	}
}

func (c *Call) match(o *operand, rule string, dtype tensor.DType, shape tensor.Shape) {
	if c.err != nil || o.DType() == dtype && o.HasShape(shape...) {
		return
	}
	// An input of the wrong rank may itself have given shape its values.
	if here := dtype.String() + shape.String(); here != rule && (o.output || len(shape) == o.Rank()) {
		rule += ", here " + here
	}
	c.refuse("%s is %s, but must be %s", o.label(), o.Tensor, rule)
}

// OneOf checks the type that name stands for.
func (c *Call) OneOf(name string, dtype tensor.DType, allowed ...tensor.DType) {
	if slices.Contains(allowed, dtype) {
		return
	}
	names := make([]string, len(allowed))
	for i, d := range allowed {
		names[i] = d.String()
	}
	c.refuse("%s is %s, but must be %s", name, dtype, strings.Join(names, " or "))
}

// Output declares that the op writes *t, which it either allocates or checks. It
// must overlap no other operand, except that it may be the very same bytes as the
// inputs that aliases names.
func (c *Call) Output(name string, t *tensor.Tensor, rule string, dtype tensor.DType, shape tensor.Shape, aliases ...string) {
	first := len(c.operands)
	*t = c.output(operand{Tensor: *t, name: name, item: single, output: true}, rule, dtype, shape)
	c.checkOverlaps(first, aliases)
}

// OutputList is Output for a list of count tensors. Of a list that aliases names,
// each may be only the tensor in the same place.
func (c *Call) OutputList(name string, list *[]tensor.Tensor, count int64, rule string, dtype tensor.DType,
	shape func(item int) tensor.Shape, aliases ...string,
) {
	allocate, first := c.allocates(name), len(c.operands)
	switch {
	case count < 0 || count > maxList:
		c.refuse("%s would have %d tensors, where it may have 0 to %d", name, count, maxList)
	case !allocate && int64(len(*list)) != count:
		c.refuse("%s has %d tensors, but must have %d", name, len(*list), count)
	case allocate && c.err == nil:
		*list = make([]tensor.Tensor, count)
	}
	for i := 0; i < len(*list) && c.err == nil; i++ {
		t := c.output(operand{Tensor: (*list)[i], name: name, item: i, output: true}, rule, dtype, shape(i))
		if allocate { // else the list is the caller's, who may share it
			(*list)[i] = t
		}
	}
	c.checkOverlaps(first, aliases)
}

// maxList keeps a count that comes from an attribute from exhausting the Go heap.
const maxList = 1 << 20

func (c *Call) output(o operand, rule string, dtype tensor.DType, shape tensor.Shape) tensor.Tensor {
	if c.err != nil {
		return o.Tensor
	}
	if c.allocates(o.name) {
		t, err := tensor.New(c.queue, dtype, shape...)
		if err != nil {
			c.fail(fmt.Errorf("%s: %w", o.label(), err))
			return t
		}
		o.Tensor, o.allocated = t, true
		c.operands = append(c.operands, o)
		return t
	}
	c.add(o)
	c.match(&o, rule, dtype, shape)
	return o.Tensor
}

// checkOverlaps checks the operands from first on, which are one output. It sorts
// them, since to try every pair of a long list would cost more than its work.
func (c *Call) checkOverlaps(first int, aliases []string) {
	if c.err != nil || first == len(c.operands) || c.operands[first].allocated {
		return
	}
	outs := make([]*operand, 0, 8)
	for i := first; i < len(c.operands); i++ {
		if o := &c.operands[i]; o.Size() > 0 {
			outs = append(outs, o)
		}
	}
	slices.SortFunc(outs, func(a, b *operand) int { return cmp.Or(cmp.Compare(a.Addr(), b.Addr()), a.item-b.item) })
	for i := 1; i < len(outs) && c.err == nil; i++ {
		c.keepApart(outs[i], outs[i-1], nil)
	}
	// They are apart now, and so their ends are in order too.
	for i := 0; i < first && c.err == nil; i++ {
		other := &c.operands[i]
		at, _ := slices.BinarySearchFunc(outs, other.Addr(), func(o *operand, addr device.Addr) int { return cmp.Compare(o.end()-1, addr) })
		for ; at < len(outs) && outs[at].Addr() < other.end() && c.err == nil; at++ {
			c.keepApart(outs[at], other, aliases)
		}
	}
}

// keepApart goes by addresses, since two borrows may be of the same bytes.
func (c *Call) keepApart(out, other *operand, aliases []string) {
	if max(out.Addr(), other.Addr()) >= min(out.end(), other.end()) {
		return
	}
	paired := out.item == other.item || out.item == single || other.item == single
	switch {
	case !paired || !slices.Contains(aliases, other.name):
		c.refuse("%s overlaps %s", out.label(), other.label())
	case out.Addr() != other.Addr() || out.Size() != other.Size():
		c.refuse("%s may be the same bytes as %s, but overlaps it in part", out.label(), other.label())
	}
}

func (o *operand) end() device.Addr { return o.Addr() + device.Addr(o.Size()) }
