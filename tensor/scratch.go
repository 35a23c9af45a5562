package tensor

import (
	"errors"
	"sync"

	"github.com/sluice/sluice/memory"
)

// MeasureScratch calls run, and returns how many bytes a request must allow for
// the tensors that run makes with its queue, such as the temporaries of ops. That is
// the highest sum of their charges between two moments at which none is live.
//
// Call it once at start-up, with the largest shapes that will be served. What run
// leaves allocated is freed.
func MeasureScratch(q Queue, run func(Queue) error) (bytes int64, err error) {
	if err := q.Check(); err != nil {
		return 0, err
	}
	if run == nil {
		return 0, invalid("nil function")
	}
	m := new(meter)
	if m.Scope, err = q.allocator().NewScope(memory.ScopeConfig{Name: "scratch"}); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	if err := run(Queue{Stream: q.Stream, Scope: m.Scope, meter: m}); err != nil {
		return 0, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.highest, nil
}

// meter is a scope that adds up charges.
type meter struct {
	*memory.Scope
	mu           sync.Mutex
	sum, highest int64
}

func (m *meter) Alloc(s *memory.Stream, size int64) (memory.Buffer, error) {
	m.add(m.Pool().Charge(size))
	return m.Scope.Alloc(s, size)
}

func (m *meter) AllocGrowable(s *memory.Stream, size, maximum int64) (memory.Buffer, error) {
	m.add(m.Pool().ChargeGrowable(maximum))
	return m.Scope.AllocGrowable(s, size, maximum)
}

func (m *meter) add(charge int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.Stats().Allocated == 0 {
		m.sum = 0
	}
	m.sum += charge
	m.highest = max(m.highest, m.sum)
}
