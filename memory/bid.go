package memory

import (
	"errors"
	"time"

	"github.com/sluice/sluice/internal/place"
)

// refusalLife is how long a waiting request believes a refusal by the driver.
const refusalLife = time.Second

// bid is one try to make a request, or to enlarge one. It gets the memory first and
// is charged only then, so that a try which fails gets in nobody's way.
type bid struct {
	parent   *Scope
	asker    *Scope // which must stay open
	lease    *lease // nil for a request within another
	from, to int64
	known    *refusal
	queued   bool // it is tried again if it fails
	// commitLocked runs under tree.mu and lockAll, once the bid is charged.
	commitLocked func()
}

// refusal is where the driver last refused to grow the pool for a bid. Finding that
// out takes all the card's free memory for a moment, so retries stay below it.
type refusal struct {
	err      error
	reserved int64
	at       time.Time
}

// terms is one way to back a request.
type terms struct {
	size     int64
	granular bool
	headroom bool // which only memory that is promised to nobody may pay for
}

// termsFor returns the ways to back a request of bytes: with headroom, without,
// and as a plain block. Rounding a small one up to a granule would waste most of it.
// With a granule of zero, all three are plain blocks.
func (p *Pool) termsFor(bytes, granule int64) (roomy, tight, plain terms) {
	supply := p.device.supply
	plain = terms{size: supply.blockSize(bytes)}
	tight = plain
	unit, headroom := supply.unit, max(min(bytes, place.Page), bytes/64)
	if g := granule; g > 0 && bytes >= g {
		unit, headroom, tight = g, max(g, headroom), terms{size: place.RoundUp(plain.size, g), granular: true}
	}
	return terms{max(tight.size, place.RoundUp(bytes+headroom, unit)), tight.granular, true}, tight, plain
}

// place returns the scope that lacks room, with an error for lack of it.
func (b *bid) place() (full *Scope, err error) {
	if b.lease == nil {
		return b.charge(0, false, true)
	}
	granule := b.parent.pool.Granule()
	if granule > 0 && b.from >= granule && b.lease.granules() == 0 { // it was admitted as a block
		granule = 0
	}
	// A plain block needs far fewer mappings, but a buffer that grows in the request's
	// granules could not go on into one.
	if full, err = b.placeIn(granule); granule > 0 && isMappingRefusal(err) && b.lease.granules() == 0 {
		return b.placeIn(0)
	}
	return full, err
}

func (b *bid) placeIn(granule int64) (full *Scope, err error) {
	t := &b.parent.pool.tree
	var alone, guaranteed, empty bool
	t.exactly(func() {
		alone = t.root.traffic.requests <= min(b.from, 1)
		guaranteed = b.parent.reachLocked(b.to-b.from) != t.root
		empty = b.from > 0 && b.asker.allocated() == 0
	})

	// Neither headroom nor whole handles are worth a wait that no request's end
	// would cut short, nor should headroom break a guarantee.
	roomy, tight, plain := b.parent.pool.termsFor(b.to, granule)
	options := []terms{roomy}
	if alone || guaranteed {
		options = append(options, tight)
	}
	if alone && tight.granular {
		options = append(options, plain)
	}
	for _, o := range options {
		if oom, ok := errors.AsType[*OOMError](err); ok && oom.Cause == CausePending && o == plain && tight.granular {
			break // whole handles are on their way
		}
		if o == plain && tight.granular { // malloc may give what virtual memory was refused
			b.known = new(refusal)
		}
		need := b.lease.lacks(o)
		if empty && !o.granular && need > 0 { // one range is worth more than two
			if full, err = b.try(o, o.size); !isOOM(err) {
				break
			}
		}
		if full, err = b.try(o, need); !isOOM(err) || full != t.root || o.granular && isMappingRefusal(err) {
			break
		}
	}
	return full, err
}

// try adds need bytes to the lease and commits, or gives back what it added.
func (b *bid) try(o terms, need int64) (full *Scope, err error) {
	l := b.lease
	before := l.size()
	gain := need
	if !o.granular { // it gives back what that replaces
		gain = max(0, o.size-before)
	}
	if full, err := b.charge(gain, o.headroom, false); err != nil {
		return full, err
	}
	most := l.heap.supply.maxAlloc &^ (place.Page - 1)
	if o.granular || need <= l.heap.supply.maxAlloc || most == 0 {
		most = need
	}
	// A device that cannot be asked needs a moment to tell that its work is done.
	var patience time.Duration
	if b.parent.pool.caps.QueryEvent == nil {
		patience = briefly
	}
	for left := need; left > 0 && err == nil; left -= most {
		full, err = b.parent.pool.tree.root, l.extend(b.parent, min(left, most), o.granular, patience, !b.queued, b.known)
	}
	if err == nil {
		if keep := max(o.size, before); !o.granular && l.size() > keep {
			l.shrink(keep)
		}
		full, err = b.charge(0, o.headroom, true)
	}
	if err != nil && l.size() > before {
		l.shrink(before)
	}
	return full, err
}

// charge counts the bid with the lease more bytes larger than it is, and undoes
// that unless it is to commit.
func (b *bid) charge(more int64, headroom, commit bool) (full *Scope, err error) {
	t, l, bytes := &b.parent.pool.tree, b.lease, b.to-b.from
	t.exactly(func() {
		if err = b.asker.usable(); err != nil {
			return
		}
		if full = b.parent.chargeLocked(bytes, 0); full != nil {
			err = full.overQuota(bytes)
			return
		}
		if l != nil {
			before := l.overhead
			if !l.setOverheadLocked(l.size()+more-b.to, !headroom) {
				full, err = t.root, t.root.overQuota(bytes)
			} else if !commit {
				l.moveOverheadLocked(before)
			}
		}
		if err != nil || !commit {
			b.parent.add(-bytes, 0)
		} else if b.commitLocked(); l != nil {
			l.heap.top.noteDemandLocked()
		}
	})
	return full, err
}
