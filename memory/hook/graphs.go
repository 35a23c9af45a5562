package hook

// keepForGraph keeps a block that C has freed, because a graph may replay with its
// address. It reports false if it is too late for that, and the caller must free it.
func (h *Hook) keepForGraph(b block) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed || h.graphsEnded {
		return false
	}
	if len(h.captured) == 0 {
		go h.endGraphsWithThePool()
	}
	h.captured = append(h.captured, b)
	h.stats.Captured += b.buffer.Size()
	return true
}

// endGraphsWithThePool frees those blocks when the pool closes, which would otherwise wait
// for frees that C has made already. The pool hands out no more memory by then, and gives none
// back while C holds any.
func (h *Hook) endGraphsWithThePool() {
	select {
	case <-h.done:
		return
	case <-h.scope.Pool().Closing():
	}
	h.mu.Lock()
	blocks, streams := h.captured, h.streams.all()
	h.captured, h.stats.Captured, h.graphsEnded = nil, 0, true
	h.mu.Unlock()
	if err := freeAfterAll(blocks, streams); err != nil {
		h.fail(err)
	}
}
