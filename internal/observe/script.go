package observe

import (
	"fmt"
	"strconv"
)

// script puts a recording's events into the native trace format of docs/traces.md.
type script[B, S comparable] struct {
	events  int64
	nextID  uint64
	ids     map[B]uint64
	streams map[S]uint64
	// spare has the numbers of closed streams. A server may open one for each request,
	// and a replay opens as many as the trace names.
	spare []uint64
}

func newScript[B, S comparable]() *script[B, S] {
	return &script[B, S]{ids: make(map[B]uint64), streams: make(map[S]uint64)}
}

func (s *script[B, S]) begin(text []byte, device string) []byte {
	return fmt.Appendf(text, "# sluice recording 1\n# device %q\n", device)
}

// end lets a reader tell a whole recording from one that was cut off.
func (s *script[B, S]) end(text []byte, whole bool) []byte {
	if whole {
		return fmt.Appendf(text, "# end of recording: %d events\n", s.events)
	}
	return fmt.Appendf(text, "# end of recording: %d events, stopped early\n", s.events)
}

func (s *script[B, S]) alloc(text []byte, buffer B, size int64, stream S) []byte {
	text = strconv.AppendUint(append(text, "a "...), s.nextID, 10)
	text = strconv.AppendInt(append(text, ' '), size, 10)
	text = strconv.AppendUint(append(text, ' '), s.number(stream), 10)
	s.ids[buffer] = s.nextID
	s.nextID++
	s.events++
	return append(text, '\n')
}

func (s *script[B, S]) free(text []byte, buffer B) []byte {
	text = strconv.AppendUint(append(text, "f "...), s.ids[buffer], 10)
	delete(s.ids, buffer)
	s.events++
	return append(text, '\n')
}

func (s *script[B, S]) number(stream S) uint64 {
	n, known := s.streams[stream]
	if known {
		return n
	}
	if last := len(s.spare) - 1; last >= 0 {
		n, s.spare = s.spare[last], s.spare[:last]
	} else {
		n = uint64(len(s.streams))
	}
	s.streams[stream] = n
	return n
}

func (s *script[B, S]) retire(stream S) {
	if n, known := s.streams[stream]; known {
		delete(s.streams, stream)
		s.spare = append(s.spare, n)
	}
}
