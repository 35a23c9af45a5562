package customdevice

// #include "calls.h"
import "C"

import "slices"

// inTurn runs call, which calls slot, once the plugin's habits allow it. One of
// the slots in onePerCard runs at a time on a card, whichever Device it is called
// through. Over all cards, a table writer runs with no other writer or reader.
//
// The card's lock comes before the table's, and both before the wait for a
// process-wide current device in current.cc.
func (c *card) inTurn(slot C.int, call func() C.sl_outcome) C.sl_outcome {
	r, tables := &c.lib.remedies, &c.lib.tables
	if slices.Contains(r.onePerCard, slot) {
		c.turn.Lock()
		defer c.turn.Unlock()
	}
	switch {
	case slices.Contains(r.tableWriters, slot):
		tables.Lock()
		defer tables.Unlock()
	case slices.Contains(r.tableReaders, slot):
		defer tables.RUnlock(tables.RLock())
	}
	return call()
}
