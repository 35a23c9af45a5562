package memory

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/timeline"
)

// A stream that is put behind another one, to reuse its memory, hangs for ever if that
// one never moves again. A wait on the host can give up. So a miss follows only streams
// that show progress, and otherwise grows the pool or waits on the host.

// minBacklog is how much freed memory may always be pending before a miss
// prefers waiting for it to growth.
const minBacklog = 256 << 20

// evidence is what a miss must know of another stream before it follows that one.
type evidence uint8

const (
	movedLately    evidence = iota // it has finished work within grace
	movedSinceFree                 // and did so after the memory was freed
	notStalled                     // it has not been seen to stand still for grace
	notStuck                       // Ping does not report it
)

func (e evidence) existsFor(st timeline.Stamp) bool {
	if st.Line.Stuck() {
		return false
	}
	switch e {
	case movedLately:
		return st.Line.Moved(grace)
	case movedSinceFree:
		return st.MovedSince(grace)
	case notStalled:
		return st.Line.Stalled() < grace
	default:
		return true
	}
}

// trusts reports whether the new owner may be put behind st, and notes in m.doubted
// the work that less caution would let it follow.
func (m *miss) trusts(st timeline.Stamp) bool {
	if m.evidence.existsFor(st) {
		return true
	}
	// A request can get around a stuck stream too, with an overdraft.
	if m.evidence == movedLately && (m.lease != nil || !st.Line.Stuck()) {
		m.doubted = m.doubted.With(st)
	}
	return false
}

// mustRelent reports whether a miss that found nothing, and doubted some work, should
// stop waiting for evidence. Only one that must not wait, or must not fail, ever does.
func (m *miss) mustRelent(deadline time.Time) bool {
	if m.lease == nil {
		return m.hasty
	}
	// Waiting can only spare the request an overdraft.
	mayMove := slices.ContainsFunc(m.doubted, notStalled.existsFor)
	return !mayMove || !m.mayOverdrawAround() || !time.Now().Before(deadline)
}

// mayOverdrawAround reports whether the request might get other memory than the doubted.
// It stops at its own size again, or a loop that feeds a stopped stream would take the card.
func (m *miss) mayOverdrawAround() bool {
	unleased := m.supply.limit - m.top.leased.now.Load()
	return m.drafts < maxDrafts && unleased >= m.request.Size && 2*m.lease.overdraft.Load() < m.lease.size()
}

// relent prepares the next attempt: with other memory if a request can get any, and
// else with less caution.
func (m *miss) relent() error {
	if m.lease == nil {
		m.evidence = notStalled
		return nil
	}
	if m.mayOverdrawAround() {
		m.drafts++
		if err := m.overdraw(0); !isOOM(err) {
			return err
		}
	}
	m.evidence = notStuck // a request is promised its memory, however slow the device
	return nil
}

// backlogged reports that the miss's stream has run so far ahead of the device that
// growing further would buy no overlap, and only take memory from others.
func (m *miss) backlogged() bool {
	m.lockAll()
	defer m.unlockAll()
	bound := max(minBacklog, 2*m.peak())
	if m.reclaimLocked() <= bound {
		return false
	}
	var backlog int64
	involved := m.stream == nil
	for _, c := range m.caches {
		for b := range c.arena.Held() {
			own, orphaned, stalled := false, false, time.Duration(0)
			for _, st := range *b.Data.stamps {
				own = own || m.stream != nil && st.Line == m.stream.line
				// A host that makes a stream for each job leaves its backlog to closed ones.
				orphaned = orphaned || !involved && st.Line.Sealed()
				if !st.Passed() {
					stalled = max(stalled, st.Line.Stalled())
				}
			}
			// Memory behind a stalled stream is nobody's backlog but that of the stream
			// which feeds it. There its weight halves with each grace, so that one long
			// kernel does not cost the whole card, and a dead stream costs only a few waits.
			if own || stalled < grace {
				backlog += b.Size >> (stalled / grace)
				involved = involved || own || orphaned
			}
		}
	}
	return involved && backlog > bound
}

// takeBacklog is for a miss that cannot wait on the host for the backlog to shrink.
// There may well be room, so it asks for the strongest evidence.
func (m *miss) takeBacklog() (*block, error) {
	defer func(usual evidence) { m.evidence = usual }(m.evidence)
	m.evidence = movedSinceFree
	b, err := m.takePending(m.request)
	if b == nil && err == nil && m.isVirtual() {
		return m.growBehindWait()
	}
	return b, err
}
