package replay

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"

	"github.com/sluice/sluice/internal/bytesize"
	"github.com/sluice/sluice/memory"
)

const (
	orderLimit   = 4 * bytesize.MiB // the most device memory that the order checks take
	orderRounds  = 10               // times that each hazard is tried
	orderStreams = orderRounds      // the most that take part, so that each leads a round
	probeSize    = 4096             // bytes that one check compares
	delayCopies  = 8                // copies of a whole block that hold a stream back
)

// hazard is work on two streams that gives wrong bytes unless it is ordered.
// Play leaves in the checker's result what its pattern held at the start.
type hazard struct {
	name string
	play func(c *orderChecker, slow, fast *memory.Stream) error
}

var hazards = []hazard{
	{"a read after another stream's pending write", (*orderChecker).readAfterWrite},
	{"a write after another stream's pending read", (*orderChecker).writeAfterRead},
	{"a write after another stream's pending write", (*orderChecker).writeAfterWrite},
	{"reuse of a block that another stream has yet to read", (*orderChecker).reuseOfBlock},
	{"reuse of pinned memory that another stream has yet to read", (*orderChecker).reuseOfPinned},
}

// orderChecker tests the order between streams, which a trace does not: its
// blocks stay on their streams, and a roomy pool never has to move one.
//
// In each check one stream is slow, held back by large copies, and the other is
// idle. Only the pool's waits and queries keep the idle one from going first.
// Copies from the host make the delay because every device has them, and a card
// takes far longer to run one than to queue it.
type orderChecker struct {
	ctx     context.Context
	pool    *memory.Pool
	streams []*memory.Stream
	random  *rand.ChaCha8

	// The block takes most of the pool, so its successor must reuse its memory.
	// The checks use its head, and the delay its tail.
	block, head, tail memory.Buffer
	blockSize         int64

	// These are pinned. The pattern is new for each check, and zeros is as long as the block.
	pattern, result, zeros memory.Buffer
}

// checkOrder plays every hazard in a pool of its own, so that the replay's figures
// leave it out. It returns the number of checks that passed.
func checkOrder(ctx context.Context, cfg Config, streams int, hazards []hazard) (passed int64, err error) {
	limit := min(orderLimit, cmp.Or(cfg.Capacity, orderLimit), cmp.Or(cfg.Device.Info().Memory, orderLimit))
	limit = 1 << (bits.Len64(uint64(limit)) - 1) // so that it is whole pages
	pool, err := memory.New(cfg.Device, memory.Config{Limit: limit, NoVirtualMemory: cfg.NoVMM, IdleTimeout: -1})
	if err != nil {
		return 0, err
	}
	c := &orderChecker{ctx: ctx, pool: pool, random: rand.NewChaCha8([32]byte{}), blockSize: limit - limit/4}
	defer func() {
		err = errors.Join(err, settle(cfg.Device, c.streams, err), closePool(pool, []memory.Buffer{c.block, c.pattern, c.result, c.zeros}))
	}()
	streams = min(max(streams, 2), orderStreams)
	if err := c.prepare(streams); err != nil {
		return 0, fmt.Errorf("preparing to check the order between streams: %w", err)
	}
	for round := range orderRounds {
		for _, h := range hazards {
			if err := c.check(h, c.streams[round%streams], c.streams[(round+1)%streams]); err != nil {
				return passed, fmt.Errorf("cross-stream check %d: %w", passed+1, err)
			}
			passed++
		}
	}
	return passed, nil
}

func (c *orderChecker) prepare(streams int) (err error) {
	for range streams {
		s, err := c.pool.NewStream(memory.StreamConfig{})
		if err != nil {
			return err
		}
		c.streams = append(c.streams, s)
	}
	s := c.streams[0]
	if err := c.allocBlock(s); err != nil {
		return err
	}
	if c.pattern, err = c.pool.AllocHost(s, c.head.Size()); err != nil {
		return err
	}
	if c.result, err = c.pool.AllocHost(s, c.head.Size()); err != nil {
		return err
	}
	if c.zeros, err = c.pool.AllocHost(s, c.blockSize); err != nil {
		return err
	}
	return c.set(c.zeros, nil)
}

func (c *orderChecker) allocBlock(s *memory.Stream) (err error) {
	if c.block, err = c.pool.Alloc(s, c.blockSize); err != nil {
		return err
	}
	probe := min(probeSize, c.blockSize/2)
	if c.head, err = c.block.Slice(0, probe); err != nil {
		return err
	}
	c.tail, err = c.block.Slice(probe, c.blockSize-probe)
	return err
}

// check plays one hazard, and leaves both streams idle.
func (c *orderChecker) check(h hazard, slow, fast *memory.Stream) error {
	want := make([]byte, c.pattern.Size())
	_, _ = c.random.Read(want) // it never fails
	if err := cmp.Or(c.set(c.pattern, want), h.play(c, slow, fast)); err != nil {
		return err
	}
	got, err := c.result.Bytes(c.ctx)
	if err != nil {
		return err
	}
	if !bytes.Equal(got, want) {
		return fmt.Errorf("%w: wrong bytes from %s; suspect the device's stream waits, event queries and event waits", ErrCorrupt, h.name)
	}
	return cmp.Or(slow.Wait(c.ctx), fast.Wait(c.ctx))
}

// set fills a pinned buffer with data, and then with zeros.
func (c *orderChecker) set(pinned memory.Buffer, data []byte) error {
	b, err := pinned.Bytes(c.ctx)
	clear(b[copy(b, data):])
	return err
}

// erase queues the zeroing of a part of the block.
func (c *orderChecker) erase(s *memory.Stream, dst memory.Buffer) error {
	src, err := c.zeros.Slice(0, dst.Size())
	if err != nil {
		return err
	}
	return s.Copy(dst, src)
}

// delay keeps what is queued next on s pending for a while.
func (c *orderChecker) delay(s *memory.Stream) error {
	for range delayCopies {
		if err := c.erase(s, c.tail); err != nil {
			return err
		}
	}
	return nil
}

// The hazards take every step whatever has failed, and return the first failure.
// Waiting for the fast stream lets its work go first on a device that runs work
// only when asked.

func (c *orderChecker) readAfterWrite(slow, fast *memory.Stream) error {
	return cmp.Or(c.delay(slow), slow.Copy(c.head, c.pattern), fast.Copy(c.result, c.head))
}

// readLate leaves a read of the pattern pending. The pattern is in the block by
// then, since its arrival could otherwise cover up a write that came too early.
func (c *orderChecker) readLate(slow *memory.Stream) error {
	return cmp.Or(slow.Copy(c.head, c.pattern), slow.Wait(c.ctx), c.delay(slow), slow.Copy(c.result, c.head))
}

func (c *orderChecker) writeAfterRead(slow, fast *memory.Stream) error {
	return cmp.Or(c.readLate(slow), c.erase(fast, c.head), fast.Wait(c.ctx))
}

func (c *orderChecker) writeAfterWrite(slow, fast *memory.Stream) error {
	return cmp.Or(c.delay(slow), c.erase(slow, c.head), fast.Copy(c.head, c.pattern), fast.Wait(c.ctx), slow.Copy(c.result, c.head))
}

func (c *orderChecker) reuseOfBlock(slow, fast *memory.Stream) error {
	if err := cmp.Or(c.readLate(slow), c.block.Free(), c.allocBlock(fast)); err != nil {
		return err
	}
	return cmp.Or(c.erase(fast, c.block), fast.Wait(c.ctx))
}

func (c *orderChecker) reuseOfPinned(slow, fast *memory.Stream) (err error) {
	size := c.pattern.Size()
	if err := cmp.Or(c.delay(slow), slow.Copy(c.head, c.pattern), c.pattern.Free()); err != nil {
		return err
	}
	if c.pattern, err = c.pool.AllocHost(fast, size); err != nil {
		return err
	}
	return cmp.Or(c.set(c.pattern, nil), slow.Copy(c.result, c.head))
}
