package heap

import (
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/notify"
)

// driverPatience is how long a miss that must not wait allows a call in the driver.
const driverPatience = 250 * time.Millisecond

// turn serialises the attempts that may grow a heap or fail, so that none fails for
// memory that another is just bringing in. The zero turn is free.
type turn struct {
	mu    sync.Mutex
	taken bool
	since time.Time
	queue []chan struct{} // the first is handed the turn by closing its channel
}

// enter returns nil if the caller has the turn, and else a channel that closes when it does.
func (t *turn) enter() chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.taken {
		t.taken, t.since = true, time.Now()
		return nil
	}
	t.queue = append(t.queue, make(chan struct{}))
	return t.queue[len(t.queue)-1]
}

func (t *turn) leave() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.queue) == 0 {
		t.taken = false
		return
	}
	close(t.queue[0])
	t.queue, t.since = t.queue[1:], time.Now()
}

// withdraw undoes enter.
func (t *turn) withdraw(ticket chan struct{}) {
	t.mu.Lock()
	i := slices.Index(t.queue, ticket)
	if i >= 0 {
		t.queue = slices.Delete(t.queue, i, i+1)
	}
	t.mu.Unlock()
	if i < 0 {
		t.leave()
	}
}

// stalled reports whether the present holder has had the turn for long.
func (t *turn) stalled() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.since) >= driverPatience
}

// awaitTurn returns nil and no error once the miss has the turn. The holder may be in
// the driver for long, so meanwhile it takes any idle memory that will do.
func (m *miss) awaitTurn(deadline time.Time) (b *Block, err error) {
	ticket := m.growing.enter()
	if ticket == nil {
		return nil, nil
	}
	ticker := time.NewTicker(maxPause)
	defer ticker.Stop()
	var freed <-chan struct{}
	for b == nil && err == nil {
		select {
		case <-ticket:
			return nil, nil
		case <-m.Cancel:
			err = ErrCancelled
		case <-m.card.Health.Lost():
			err = m.card.Health.Err()
		case <-ticker.C:
			if freed == nil || notify.Closed(freed) {
				freed = m.Freed.Next()
				b, err = m.takeIdle()
			}
			if b == nil && err == nil && m.growing.stalled() && (m.NoWaitForDriver || !time.Now().Before(deadline)) {
				err = &Shortage{Cause: DriverBusy, Size: m.Size}
			}
		}
	}
	m.growing.withdraw(ticket)
	return b, err
}

// takeIdle serves the miss without growth, which needs no turn.
func (m *miss) takeIdle() (b *Block, err error) {
	if b, err = m.reuse(m.request); b != nil || err != nil || m.strategy.plan == nil {
		return b, err
	}
	m.noGrowth = true
	defer func() { m.noGrowth = false }()
	b, err = m.tryGrowth(m.isReady, true)
	return b, m.unlessRefused(err)
}
