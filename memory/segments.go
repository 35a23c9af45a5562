package memory

import (
	"github.com/sluice/sluice/internal/place"
)

// grow takes a new segment: of the size that the policy likes, or failing
// that, of whole pages, or of just what is asked.
func (m *miss) grow() (*block, error) {
	need := m.request.Size
	pages := max(need, min(place.RoundUp(need, place.Page), m.supply.most(), m.room()&^(m.supply.unit-1)))
	tried := int64(0)
	for _, size := range [...]int64{m.request.SegmentSize(m.peak()), pages, need} {
		if size == tried {
			continue
		}
		tried = size
		if b, err := m.growBy(size); b != nil || err != nil {
			return b, err
		}
	}
	return nil, nil
}

// growOdd falls back on malloc for what virtual memory cannot reach, or was refused.
func (m *miss) growOdd() (*block, error) {
	if m.refusal != nil || m.room() < place.RoundUp(m.request.Size, m.space.vm.Granularity) {
		return m.growBy(m.request.Size)
	}
	return nil, nil
}

func (m *miss) growBy(size int64) (*block, error) {
	if size > m.room() {
		return nil, nil
	}
	seg, err := m.supply.take(size)
	if seg == nil {
		m.noteRefusal(size, err)
		return nil, m.unlessRefused(err)
	}
	if err != nil {
		m.keepRefused(m.freeing(seg), err)
		return nil, err
	}
	if seg.ShortLived = m.scope.shortLived && !m.request.Small(); seg.ShortLived {
		m.hasShortLived.Store(true)
	}
	m.relieved()
	m.tenure.set(span{seg.Addr, seg.Size}, nobody)
	m.lockAll()
	defer m.unlockAll()
	return m.blocks.Add(&m.cache.arena, seg, m.request), nil
}
