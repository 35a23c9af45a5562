// Package memory is a pool of device memory that is safe across streams.
//
// Make a [Pool] on a device and a [Stream] for each queue of work, and take a
// [Buffer] with [Pool.Alloc]. Every operation names the buffers that it reads
// and writes, and the pool does the rest. Everything is safe from any goroutine.
//
// A server divides the pool with [Pool.NewScope], queues requests by their bytes
// with [Scope.Admit], and checks the device with [Pool.Ping]. [Pool.Holdings],
// [Pool.Accounts] and [Pool.NewRecorder] show where the memory goes.
//
// # Promises
//
//  1. No one marks streams by hand. A read is ordered after the last write, and
//     a write after earlier reads and writes, on the device where it can be.
//  2. Memory is not reused or returned while declared work, or work queued on
//     the buffer's own stream before Free, may touch it, or while it is lent.
//     The same goes for what a Launch, a C library or a graph may still use when its
//     scope closes. A live buffer's address never changes.
//  3. A warm Alloc or Free on the buffer's own stream calls no driver, takes no
//     pool-wide lock and allocates nothing on the Go heap. (Once
//     blocks of 8 MiB or more have had to share memory between streams, such a
//     block is warm only while no other stream frees one, until the next Trim.
//     A call stack is stored when it is first sampled, a [Recorder] has a lock, and
//     a borrowed stream is asked whether it is capturing.)
//  4. Idle memory belongs to the pool, not to a stream. Alloc fails only after
//     trying all of it, and waiting up to [Config.AllocTimeout] for pending work.
//  5. No driver call runs under a lock that a cache hit needs. Calls that take
//     a context honour it, unless the driver itself blocks them. Apart from open
//     Launches, a pool holds a bounded number of threads, however many streams are stuck.
//  6. Failure is a typed error that leaves every counter right. The garbage
//     collector never frees device memory.
//  7. An admitted request owns its memory. While it stays within its charge,
//     nothing that other requests or processes allocate makes it fail.
//
// # Conventions
//
// Sizes are int64 bytes, and the zero value of every Config type is a good one.
//
// A call that exists to wait for the device, or for its turn, takes a context. One
// that only may have to wait is bounded by [Config.AllocTimeout] if it allocates,
// and by [Config.CloseTimeout] if it closes. [Stream.Copy], [Stream.Fill],
// [Stream.Launch] and [Stream.Lend] wait only where the device cannot queue their work,
// or the wait for another stream that must come before it, and give up if a stream is stuck.
//
// Every Close may be called again, and reports each failure once. Only those of a
// [Pool], a [Recorder] and a borrowed stream wait. Close the pool before its device; that closes its
// streams and scopes too.
package memory

// Files
//
//	the pool      pool config close lasting leak health errors kind
//	streams       stream retire borrow wholedevice
//	operations    buffer launch launches copy peer transfer staging lend, all through
//	              operation; aliases
//	after Free    holder linger kept unlisted outside
//	a hit         alloc l3 issue free record heap credit gauge
//	a miss        miss, whose steps are in reuse gather contention segments virtual
//	              plan evict await progress; oom diagnose
//	the driver    supply space addresses mappings threads chore, and what gives back:
//	              trim idle prune room putoff
//	views         view growable
//	scopes        scope tree tab quota clear
//	requests      admit queue bid resize resident charge; lease unlease overhead overdraft
//	watching      stats account holdings recorder log, over package internal/observe
//
// Glossary
//
//	heap       one kind of memory (main, L3, pinned or staging) with its limit
//	supply     a heap's way to the driver, where Reserved is counted
//	segment    one allocation from the driver, or one range of its addresses
//	space      a heap's virtual memory
//	handle     a piece of physical memory, with its home in a segment of addresses
//	view       a second mapping of several handles, side by side
//	chore      a call that gives something back to the driver, and can be retried
//	block      a range of a segment; see internal/place
//	cache      the blocks that one stream can use under its own lock alone
//	hit        an allocation that its stream's cache serves; a miss is any other
//	record     the state behind a Buffer and its copies
//	stamp      a point in a stream's work; see internal/timeline
//	request    a scope from Admit
//	lease      a request's memory: chunks of main memory, with a heap inside them
//	bid        one try to get a request its lease, or a larger one
//	overdraft  what a lease takes after admission, when it is too cut up
//	overhead   what a lease holds beyond its request's bytes
//	tenure     which scope last had each range, for clearing
//	quota      a scope's counters
//	tab        the buffers that one scope has on one stream
//	credit     freed bytes that the shared counters still count
//	account    the counts of all scopes of one name, which outlive them
//	sample     what a record knows of the call that made it
//	loan       a buffer of someone else's memory
//	usher      the goroutine that admits waiting requests
//	pin        an operation's claim on a record, until its work is queued
//	holder     someone for whom a pin keeps a buffer's memory, even after Free
//	lend       a pin that lasts until a consumer outside the pool releases it
//
// Block states
//
//	Used  has a record, or is on its way to one
//	Free  may be touched only by work of its cache's stream, up to its Stamp;
//	      in a heap's common cache, by no work at all
//	Held  was freed, but the stamps in its Data may still touch it
//
//	Used -> Free  Free, if the stream already follows every other user
//	Used -> Held  Free otherwise, and always outside a stream's cache
//	Held -> Free  a miss sees that its stamps have passed
//	Free -> Held  its stream closes, and the common cache takes over
//	Free -> Used  a hit
//	Free, Held -> Used  a miss takes it for a stream that follows its stamps
//
// Lock order
//
//	Scope.resizing or view.growing, and then heap.trimming
//	heap.growing, of a lease or of any other heap but never of two; staging's locks for growth
//	a timeline's turn or syncTurn, a gate of timeline.Threads, its naming or
//	    closingStreams.mu, and then a gate of the pool's
//	    Only those above are held across driver calls.
//	Scope.closing, a parent's before its child's, under which only captures are asked about
//	tree.mu
//	heap.mu, which a lease shares with main memory, as it does those below
//	each Stream.mu, several only under heap.mu
//	heap.commonMu
//	one of Pool.mu, watch.mu and the mu of a space, a supply's ranges, a signal,
//	    a tenure, failedRoutes, aliases, kept, a scopeClosing, a launchedWork, stagingShares, a lastingDevice,
//	    a timeline or an observe.Trace
//	the mu of the observe.Log
