package op

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/memory"
	"github.com/sluice/sluice/tensor"
)

// Call is one call of an op. It keeps the first fault that it finds, and checks
// and allocates nothing after that, so its user need only ask [Call.Err] at the end.
type Call struct {
	queue    tensor.Queue
	allocate []string
	operands []operand
	err      error
}

// Run calls body for the op of that name. It allocates the outputs that allocate
// names, and frees them again unless body succeeds. The others are the caller's.
func Run(name string, queue tensor.Queue, body func(*Call) error, allocate ...string) (err error) {
	c := &Call{queue: queue, allocate: allocate, err: queue.Check()}
	succeeded := false
	defer func() { // also if a kernel panics
		if !succeeded {
			if err = errors.Join(err, c.freeOutputs()); err != nil {
				err = fmt.Errorf("%s: %w", name, err)
			}
		}
	}()
	if err = body(c); err == nil {
		err = c.err
	}
	succeeded = err == nil
	return err
}

// Queue returns where the op runs.
func (c *Call) Queue() tensor.Queue { return c.queue }

// Err returns the first fault.
func (c *Call) Err() error { return c.err }

func (c *Call) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *Call) refuse(format string, args ...any) {
	c.fail(fmt.Errorf("%w: %w", memory.ErrInvalid, fmt.Errorf(format, args...)))
}

// Free frees a temporary, and makes it the zero Tensor, so it may be called again.
func (c *Call) Free(t *tensor.Tensor) {
	c.fail(t.Free())
	*t = tensor.Tensor{}
}

// FreeList is Free for a list.
func (c *Call) FreeList(list *[]tensor.Tensor) {
	for i := range *list {
		c.Free(&(*list)[i])
	}
	*list = nil
}

// Item returns list[i], if there is one.
func (c *Call) Item(name string, list []tensor.Tensor, i int64) tensor.Tensor {
	if i < 0 || i >= int64(len(list)) {
		c.refuse("%s has %d tensors, and so no %s[%d]", name, len(list), name, i)
		return tensor.Tensor{}
	}
	return list[i]
}

func (c *Call) allocates(name string) bool { return slices.Contains(c.allocate, name) }

func (c *Call) freeOutputs() (err error) {
	for _, o := range c.operands {
		if o.allocated {
			err = errors.Join(err, o.Free())
		}
	}
	return err
}
