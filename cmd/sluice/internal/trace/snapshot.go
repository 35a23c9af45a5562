package trace

import (
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/sluice/sluice/cmd/sluice/internal/pickle"
	"github.com/sluice/sluice/internal/input"
)

const noHistory = "the snapshot has no history of allocations: call torch.cuda.memory._record_memory_history() before the work, " +
	`and torch.cuda.memory._dump_snapshot("snapshot.pickle") after it, while history is still on`

const (
	// maxKeys bounds the search of a dictionary. PyTorch's have about a dozen.
	maxKeys = 100
	// maxRepeats is how often events, segments and blocks may be references to earlier
	// ones. PyTorch makes each anew, but a script that edits a snapshot need not.
	maxRepeats = 100_000
)

// snapshot takes from the pickle of a PyTorch memory snapshot what a history needs.
type snapshot struct {
	histories map[int]*history
	sites     sites
	repeats   int
	// segmentBytes sums every segment's size, so that no partial sum can overflow.
	segmentBytes int64
	err          error // the first, about the record being read
}

func readSnapshot(f *file, r io.Reader) error {
	f.format, f.whyEmpty = Snapshot, noHistory
	root, err := pickle.Load(r, f.limits.pickle)
	if errors.Is(err, pickle.ErrCode) {
		return fmt.Errorf("this is no PyTorch memory snapshot: %w", err)
	} else if err != nil {
		return err
	}
	segments, traces := root.Get("segments"), root.Get("device_traces")
	if traces.Kind() != pickle.List {
		if segments.Kind() == pickle.List || isSegmentList(root) {
			return nil
		}
		return errors.New(`this is no PyTorch memory snapshot: it is a pickle without a list "device_traces"`)
	}
	if segments.Kind() != pickle.List {
		return errors.New(`the snapshot has no list "segments", so the blocks that were live at its start are unknown`)
	}
	if traces.Len() > maxDevices {
		return fmt.Errorf("more than %d devices", maxDevices)
	}
	s := snapshot{histories: map[int]*history{}, sites: sites{}}
	if err := s.readTraces(traces); err != nil {
		return err
	}
	for i, segment := range segments.All() {
		if s.readSegment(segment); s.err != nil {
			return fmt.Errorf("segments[%d]: %w", i, s.err)
		}
	}
	s.sites = nil // or it would keep the whole pickle while the traces grow
	for device := range traces.Len() {
		if h := s.histories[device]; h.allocates() {
			if err := h.replay(f.device(device)); err != nil {
				return err
			}
		}
	}
	return nil
}

// isSegmentList knows what torch.cuda.memory_snapshot() returns.
func isSegmentList(v pickle.Value) bool {
	for _, first := range v.All() {
		return first.Get("blocks").Kind() == pickle.List
	}
	return false
}

func (s *snapshot) readTraces(traces pickle.Value) error {
	for device, events := range traces.All() {
		if events.Kind() != pickle.List {
			return fmt.Errorf("device_traces[%d] is not a list", device)
		}
		h := &history{live: map[uint64]block{}}
		s.histories[device] = h
		for i, event := range events.All() {
			if s.readStep(h, i, event); s.err != nil {
				return fmt.Errorf("%s: %w", describePlace(Snapshot, device, i), s.err)
			}
		}
	}
	return nil
}

func (s *snapshot) readStep(h *history, index int, event pickle.Value) {
	if !s.visit(event) {
		return
	}
	st := step{index: int32(index)}
	switch action := event.Get("action").Text(); action {
	case "alloc":
		st.action, st.address = allocated, s.handle(event, "addr")
		st.block = block{s.size(event, "size"), s.handle(event, "stream"), s.sites.of(event)}
	case "free_completed": // from when the memory can be used again
		st.action, st.address = freed, s.handle(event, "addr")
		st.block = block{size: s.size(event, "size"), stream: s.handle(event, "stream")}
	case "segment_alloc", "segment_map":
		st.action, st.size = reserved, s.segmentSize(event, "size")
	case "segment_free", "segment_unmap":
		st.action, st.size = released, s.segmentSize(event, "size")
	case "oom":
		st.action, st.size = exhausted, s.size(event, "size")
	case "free_requested", "snapshot":
		return
	case "":
		s.fail(errors.New(`there is no "action"`))
	default:
		if h.unknown.add(index, 0); h.unknown.count == 1 {
			h.unknownAction = input.Excerpt(action)
		}
		return
	}
	h.steps = append(h.steps, st)
}

// readSegment notes the state at the end of the recording.
func (s *snapshot) readSegment(segment pickle.Value) {
	if !s.visit(segment) {
		return
	}
	h := s.histories[int(s.size(segment, "device"))]
	if h == nil {
		return
	}
	h.reserved += s.segmentSize(segment, "total_size")
	for i, id := range segment.Get("segment_pool_id").All() {
		if i == 2 {
			break
		}
		n, _ := id.Bits()
		h.privatePools = h.privatePools || n != 0
	}
	address, stream := s.handle(segment, "address"), s.handle(segment, "stream")
	blocks := segment.Get("blocks")
	if blocks.Kind() != pickle.List {
		s.fail(errors.New(`there is no list "blocks"`))
	}
	for i, b := range blocks.All() {
		if s.err != nil {
			return
		}
		if s.visit(b) {
			address = s.readBlock(h, b, address, stream)
		}
		if s.err != nil {
			s.err = fmt.Errorf("blocks[%d]: %w", i, s.err)
		}
	}
}

// readBlock returns the address after the block. Early snapshots give no other, and
// no requested size.
func (s *snapshot) readBlock(h *history, b pickle.Value, address, stream uint64) uint64 {
	if own, ok := b.Get("address").Bits(); ok {
		address = own
	}
	size := s.size(b, "size")
	requested := size
	if b.Get("requested_size").Kind() != pickle.Absent {
		requested = s.size(b, "requested_size")
	}
	switch b.Get("state").Text() {
	case "inactive":
	case "":
		s.fail(errors.New(`there is no "state"`))
	default: // also one whose free has not completed
		h.live[address] = block{requested, stream, s.sites.of(b)}
	}
	return address + uint64(size)
}

func (s *snapshot) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

func (s *snapshot) visit(record pickle.Value) bool {
	if record.Visit() {
		s.repeats++
	}
	switch {
	case record.Kind() != pickle.Dict:
		s.fail(errors.New("it is not a dictionary"))
	case record.Len() > maxKeys:
		s.fail(fmt.Errorf("it has more than %d keys", maxKeys))
	case s.repeats > maxRepeats:
		s.fail(fmt.Errorf("the pickle repeats its records more than %d times, as no real snapshot does", maxRepeats))
	}
	return s.err == nil
}

func (s *snapshot) handle(record pickle.Value, key string) uint64 {
	n, ok := record.Get(key).Bits()
	if !ok {
		s.fail(fmt.Errorf("%q is missing, or is no integer of 64 bits", key))
	}
	return n
}

func (s *snapshot) size(record pickle.Value, key string) int64 {
	n := s.handle(record, key)
	if n > math.MaxInt64 {
		s.fail(fmt.Errorf("%q is negative or overflows", key))
		return 0
	}
	return int64(n)
}

func (s *snapshot) segmentSize(record pickle.Value, key string) int64 {
	size := s.size(record, key)
	if size > math.MaxInt64-s.segmentBytes {
		s.fail(errors.New("the total of reserved bytes overflows 64 bits"))
		return 0
	}
	s.segmentBytes += size
	return size
}
