package memory

import (
	"time"

	"github.com/sluice/sluice/internal/place"
)

// maxDrafts bounds how often one allocation overdraws, in case the request's other
// goroutines keep using what it gets.
const maxDrafts = 4

// serveOverdrawn is for a request whose own memory is too cut up for the miss, which
// failed with err. If there is nothing to be had, it waits for another request to
// end, ahead of those that have not begun.
func (m *miss) serveOverdrawn(deadline time.Time, err error) (b *block, _ error) {
	t, waiting := &m.pool.tree, false
	for drafts := 0; isOOM(err) && (m.refusal == nil || m.extends == nil) && drafts < maxDrafts; {
		freed := m.top.freed.next()
		switch failure := m.overdraw(time.Until(deadline)); {
		case failure == nil:
			drafts++
		case !isOOM(failure):
			return nil, failure
		case isMappingRefusal(failure) && m.extends != nil:
			return nil, failure
		case isMappingRefusal(failure) && !m.plain:
			m.plain = true
		case !time.Now().Before(deadline):
			return nil, err
		case !waiting:
			waiting = true
			t.countOverdrawing(m.lease, 1)
			defer t.countOverdrawing(m.lease, -1)
		case !t.othersCanEnd():
			return nil, err
		default:
			// The request's own frees are not announced there, so it looks again soon.
			failure = m.pool.waitAny(time.Now().Add(min(slowestRetry, time.Until(deadline))), freed, quickestRetry, nil)
			if failure = join(failure, m.scope.usable()); failure != nil {
				return nil, failure
			}
		}
		b, err = m.serve(time.Until(deadline))
	}
	return b, err
}

func (t *tree) countOverdrawing(l *lease, n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.overdrawing += int64(min(l.wanting+n, 1) - min(l.wanting, 1))
	l.wanting += n
	t.wake()
}

// othersCanEnd reports whether some request is not waiting for an overdraft.
func (t *tree) othersCanEnd() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.root.traffic.requests > t.overdrawing
}

// overdraw adds to the lease what the miss lacks, from memory that nobody has
// been promised.
func (m *miss) overdraw(patience time.Duration) error {
	size, g := m.request.Size, m.pool.Granule()
	granular := g > 0 && (m.extends != nil || size >= g && !m.plain)
	if granular {
		m.lockAll()
		whole, _, _ := m.space.sharesOf(m.idleRunsLocked(m.isFollowable), size)
		m.unlockAll()
		size = max(g, place.RoundUp(size, g)-int64(len(whole))*g)
	} else { // not a chunk for every small buffer
		size = max(size, place.RoundUp(min(m.lease.size()/8, place.Page), m.supply.unit))
	}

	l := m.lease
	if !l.recount(size) {
		return m.pool.tree.root.overQuota(size)
	}
	err := l.extend(m.scope, size, granular, patience, m.hasty, new(refusal))
	if err == nil {
		l.overdraft.Add(size)
	}
	l.recount(0)
	return err
}
