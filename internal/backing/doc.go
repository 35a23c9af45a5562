// Package backing makes every driver call that takes, maps or returns memory, so that
// its counts cannot drift from what the driver holds. It does not know what the memory
// is used for.
//
// A [Card] is the pool's device, with its threads bounded. Each kind of memory on it is
// a [Supply], which has a limit, gives out whole allocations, and may have [Virtual]
// memory. All that goes back to the driver does so as a [Job] in the supply's one
// [ReleaseQueue].
//
// No lock of this package is held during a driver call, and none is held while another is taken.
package backing
