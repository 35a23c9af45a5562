// Package quota counts what each scope has, holds it to its limit and guarantee, and
// decides in which order requests are admitted. It calls no driver and starts no goroutine.
//
// A [Tree] has a [Node] for the pool, and one for each scope and request. Allocations
// change their counters with atomics alone, through the [Credit] of their stream. A
// request that cannot be admitted gets a [Ticket], and stands in the line of each limit that
// concerns it; order.go has the rules. Whoever frees room hands it to those who wait, by
// asking their [Source] for the memory.
//
// # Lock order
//
//	Tree.mu, under which a Source is called
//	Meter.mu
//	one stream's lock
//	Tree.late
package quota
