package timeline

import "errors"

// ErrCapturing means that the stream's owner is capturing a graph on it. An event
// recorded then would go into the graph, and asking about it would ruin that.
var ErrCapturing = errors.New("a borrowed stream is capturing a graph")

// Borrow says that the stream is someone else's. Call it before any other method.
func (t *Timeline) Borrow() {
	if t.capturing = t.caps.Capturing; t.capturing != nil {
		// A capture could begin just before the query, which would ruin it.
		t.caps.QueryStream = nil
	}
}

// CheckCapture returns ErrCapturing while the stream is. It names the stream, which
// must not have been sealed or abandoned.
func (t *Timeline) CheckCapture() error {
	if t.capturing == nil {
		return nil
	}
	capturing, err := t.capturing(t.stream)
	if t.note(err) == nil && capturing {
		return ErrCapturing
	}
	return err
}

// Abandon is for a stream that can be neither sealed nor kept. It is never named
// again, and what has no mark yet never passes.
func (t *Timeline) Abandon(cause error) {
	t.turn <- struct{}{}
	defer t.endTurn()
	t.abandoned.Store(&cause)
}

func (t *Timeline) checkAbandoned() error {
	if cause := t.abandoned.Load(); cause != nil {
		return *cause
	}
	return nil
}
