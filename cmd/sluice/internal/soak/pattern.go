package soak

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/device"
	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/memory"
)

// ErrCorrupt is a block that did not keep what was written to it.
var ErrCorrupt = errors.New("wrong byte")

const (
	page     = 2 * bytesize.MiB
	markSize = 32
	// A stretch up to this long is one mark.
	wholeSize = 256
)

// block is a buffer whose marks hold a pattern that no other block has.
type block struct {
	name    string
	buffer  memory.Buffer
	key     uint64
	marks   []mark
	written int64 // the size that the marks cover
}

type mark struct{ offset, size int64 }

// marksFor covers both ends of a stretch and the start of each page in it.
// Pages go by address and not by offset, so that two blocks which share one
// write to the same bytes of it.
func marksFor(base device.Addr, from, to int64) []mark {
	if to-from <= wholeSize {
		return []mark{{from, to - from}}
	}
	marks := []mark{{from, markSize}}
	for at := from + page - int64((base+device.Addr(from))%device.Addr(page)); at < to; at += page {
		marks = append(marks, mark{at, min(markSize, to-at)})
	}
	return append(marks, mark{to - markSize, markSize})
}

func sizeOf(marks []mark) (size int64) {
	for _, m := range marks {
		size += m.size
	}
	return size
}

// at depends only on the offset, so marks may overlap.
func (b *block) at(offset int64) byte {
	return byte(mix(b.key+uint64(offset/8)) >> (offset % 8 * 8))
}

// mix is SplitMix64's one-to-one scrambling.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// write queues the marks for the part of b that is new.
func (s *server) write(ctx context.Context, owner *memory.Scope, stream *memory.Stream, b *block) error {
	from, to := b.written, b.buffer.Size()
	// A fill wrecks every mark of a block that overlaps this one. It is left
	// out where each byte would pass through the CPU.
	if s.Device.Capabilities().Fill != nil && s.Device.Info().Backend != "host" {
		part, err := b.buffer.Slice(from, to-from)
		if err != nil {
			return err
		}
		if err := stream.Fill(part, byte(b.key)); err != nil {
			return err
		}
	}

	marks := marksFor(b.buffer.Addr(), from, to)
	b.marks, b.written = append(b.marks, marks...), to
	packed, err := owner.AllocHost(stream, sizeOf(marks))
	if err != nil {
		return err
	}
	bytes, err := packed.Bytes(ctx)
	if err != nil {
		return err
	}
	for _, m := range marks {
		for i := range m.size {
			bytes[i] = b.at(m.offset + i)
		}
		bytes = bytes[m.size:]
	}
	return errors.Join(s.move(ctx, stream, scatter, b.buffer, packed, marks), packed.Free())
}

// probes are read-backs that are queued, but not yet compared. A block is freed
// in between, which shows a pool that reuses memory ahead of pending work.
type probes struct {
	server *server
	queued []probe
}

type probe struct {
	block
	packed memory.Buffer // the pool's, so that it outlives the block's scope
}

func (p *probes) queue(ctx context.Context, stream *memory.Stream, blocks ...block) error {
	for _, b := range blocks {
		packed, err := p.server.pool.AllocHost(stream, sizeOf(b.marks))
		if err == nil {
			err = p.server.move(ctx, stream, gather, b.buffer, packed, b.marks)
		}
		if err != nil {
			return errors.Join(fmt.Errorf("reading %s back: %w", b.name, err), packed.Free())
		}
		p.queued = append(p.queued, probe{b, packed})
	}
	return nil
}

// check leaves nothing queued, whatever fails.
func (p *probes) check(ctx context.Context) (err error) {
	t := &p.server.tally
	for _, probe := range p.queued {
		if err == nil {
			if err = probe.compare(ctx); err == nil {
				t.update(func() { t.checked++ })
			}
		}
		err = errors.Join(err, probe.packed.Free())
	}
	p.queued = p.queued[:0]
	return err
}

func (p probe) compare(ctx context.Context) error {
	bytes, err := p.packed.Bytes(ctx)
	if err != nil {
		return fmt.Errorf("reading %s back: %w", p.name, err)
	}
	for _, m := range p.marks {
		for i, got := range bytes[:m.size] {
			if offset := m.offset + int64(i); got != p.at(offset) {
				return fmt.Errorf("%w in %s of %d bytes at %#x: offset %d holds %#02x, not %#02x",
					ErrCorrupt, p.name, p.buffer.Size(), p.buffer.Addr(), offset, got, p.at(offset))
			}
		}
		bytes = bytes[m.size:]
	}
	return nil
}
