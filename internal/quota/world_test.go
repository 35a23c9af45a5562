package quota

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

const patience = time.Second

// world drives a tree as package memory does, from one goroutine and on a fake clock, and
// keeps its own books of what it has asked for.
type world struct {
	t       *testing.T
	tree    *Tree
	root    *scope
	scopes  []*scope
	jobs    []*job // that wait or run, in order of arrival
	buffers []*buffer
	// contiguous says that a request or buffer needs one range, and lazy that a request gets none without a search.
	contiguous, lazy bool
	onAdmit          func(*job)
	takes            int

	mu     sync.Mutex
	credit Credit
}

type scope struct {
	*Node
	up                    *scope
	limit, promise, plain int64
}

type extent struct{ at, size int64 }

type buffer struct {
	extent
	scope *scope
}

// job is a request, and its Source.
type job struct {
	extent
	w             *world
	scope         *scope
	bytes, wanted int64 // and the headroom that it would like
	ticket        *Ticket
	node          *Node
	err           error
	running       bool
	searched      bool
	takes         map[*scope]int64 // of each limit
	enlargeTo     int64
}

func inWorld(t *testing.T, limit int64, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, tree: NewTree(Config{Limit: limit, Patience: patience})}
		w.root = &scope{Node: w.tree.Root, limit: limit}
		w.scopes = []*scope{w.root}
		w.credit.Init(&w.tree.Meter, &w.mu)
		test(w)
		w.validate()
	})
}

func (w *world) tryScope(up *scope, limit, guarantee int64) (*scope, error) {
	if guarantee > 0 {
		w.credit.Revoke()
		w.tree.Guard()
	}
	node, err := up.NewScope(ScopeConfig{Name: fmt.Sprint("scope ", len(w.scopes)), Limit: limit, Guarantee: guarantee})
	if err != nil {
		return nil, err
	}
	s := &scope{Node: node, up: up, limit: limit, promise: guarantee}
	w.scopes = append(w.scopes, s)
	return s, nil
}

func (w *world) scope(up *scope, limit, guarantee int64) *scope {
	w.t.Helper()
	s, err := w.tryScope(up, limit, guarantee)
	require.NoError(w.t, err)
	return s
}

// gap returns the first place for size beside the buffers and the requests that count.
func (w *world) gap(size int64, counts func(*job) bool) (at int64, ok bool) {
	if !w.contiguous {
		return 0, true
	}
	var used []extent
	for _, b := range w.buffers {
		used = append(used, b.extent)
	}
	for _, j := range w.jobs {
		if j.running && counts(j) {
			used = append(used, j.extent)
		}
	}
	slices.SortFunc(used, func(a, b extent) int { return cmp.Compare(a.at, b.at) })
	for _, u := range used {
		if u.at-at >= size {
			return at, true
		}
		at = u.at + u.size
	}
	return at, w.root.limit-at >= size
}

func everyJob(*job) bool { return true }

// alloc returns nil if there is no room.
func (w *world) alloc(s *scope, size int64) *buffer {
	at, ok := w.gap(size, everyJob)
	if !ok || !w.tree.Guarded() && size > w.room(w.root, everyJob) { // That much is the heap's to check.
		return nil
	}
	fits := w.fits(s, size, 0, everyJob)
	require.Equal(w.t, fits, allocate(&w.credit, s.Node, size), "%d in %s", size, s.Name)
	if !fits {
		return nil
	}
	s.plain += size
	b := &buffer{extent{at, size}, s}
	w.buffers = append(w.buffers, b)
	return b
}

func (w *world) free(b *buffer) {
	w.buffers = slices.DeleteFunc(w.buffers, func(other *buffer) bool { return other == b })
	b.scope.plain -= b.size
	free(&w.credit, b.scope.Node, b.size)
}

func (j *job) Take(offer Offer) (int64, bool) {
	w := j.w
	w.takes++
	require.Less(w.t, w.takes, 10_000_000, "the hand-on does not end")
	if w.lazy && !j.searched && j.enlargeTo == 0 {
		return 0, false
	}
	bytes, headroom := max(j.bytes, j.enlargeTo), j.wanted
	others := func(other *job) bool { return other != j }
	at, ok := w.gap(bytes+headroom, others)
	if !ok || headroom > offer.Spare {
		headroom = 0
		if at, ok = w.gap(bytes, others); !ok || !offer.MayBeTight {
			return 0, false
		}
	}
	if j.running {
		before := j.size - j.bytes
		if _, reached := j.takes[w.root]; reached {
			j.takes[w.root] -= before
		}
		for s, size := range w.passes(j.scope, bytes-j.bytes, everyJob) {
			j.takes[s] += size
		}
	} else {
		if w.onAdmit != nil {
			w.onAdmit(j)
		}
		j.takes = w.passes(j.scope, bytes, everyJob)
	}
	if _, reached := j.takes[w.root]; reached {
		j.takes[w.root] += headroom
	}
	j.running, j.bytes, j.extent = true, bytes, extent{at, bytes + headroom}
	return headroom, true
}

func (j *job) Undo() { j.w.t.Error("nothing has taken the room meanwhile") }

func (w *world) admitWith(s *scope, bytes, headroom int64) *job {
	j := &job{w: w, scope: s, bytes: bytes, wanted: headroom}
	w.jobs = append(w.jobs, j)
	j.node, j.ticket, j.err = s.Admit(Claim{Bytes: bytes, Headroom: headroom, Source: j})
	w.collect()
	return j
}

func (w *world) admit(s *scope, bytes int64) *job { return w.admitWith(s, bytes, 0) }

func (w *world) runs(s *scope, bytes int64) *job {
	w.t.Helper()
	j := w.admit(s, bytes)
	require.True(w.t, j.running, "%d should have been admitted", bytes)
	return j
}

func (w *world) waits(s *scope, bytes int64) *job {
	w.t.Helper()
	j := w.admit(s, bytes)
	require.NotNil(w.t, j.ticket, "%d should wait", bytes)
	return j
}

// end ends a request, or cancels its wait.
func (w *world) end(j *job) {
	w.jobs = slices.DeleteFunc(w.jobs, func(other *job) bool { return other == j })
	if j.running {
		j.node.LeaveEmpty()
	} else if j.ticket != nil {
		require.Nil(w.t, j.ticket.Leave())
	}
	w.collect()
}

func (w *world) resize(j *job, bytes int64) error {
	defer w.collect()
	if bytes > j.bytes {
		j.enlargeTo = bytes
		defer func() { j.enlargeTo = 0 }()
		return j.node.Enlarge(Claim{Bytes: bytes, Headroom: j.wanted, Source: j})
	}
	require.NoError(w.t, j.node.Reduce(bytes))
	less := j.bytes - bytes
	for s := range j.takes {
		j.takes[s] = max(0, j.takes[s]-less)
	}
	j.bytes, j.size = bytes, j.size-less
	j.node.SetOverhead(j.size-j.bytes, 0)
	return nil
}

// collect notes the waits that have ended.
func (w *world) collect() {
	for _, j := range w.jobs {
		if j.ticket != nil && j.ticket.ended {
			require.Len(w.t, j.ticket.Wake, 1, "the caller must hear that its wait is over")
			status := j.ticket.Status()
			j.node, j.err, j.ticket = status.Request, status.Err, nil
			require.Equal(w.t, j.running, j.node != nil)
		}
	}
	w.jobs = slices.DeleteFunc(w.jobs, func(j *job) bool { return j.err != nil })
}

// review does what the reviewer and the woken waiters do, until that changes nothing.
func (w *world) review() {
	holders := func() [2]int {
		return [2]int{len(w.those(false)), len(w.tree.waitersLocked((*Ticket).isExempt))}
	}
	for quiet := 0; quiet < 2; quiet++ {
		before := holders()
		w.tree.Review()
		for _, j := range w.jobs {
			if j.ticket != nil && !j.ticket.ended && len(j.ticket.Wake) > 0 {
				<-j.ticket.Wake
				j.search()
			}
		}
		if holders() != before {
			quiet = -1
		}
	}
	w.collect()
}

func (j *job) search() {
	if !j.ticket.Retry().LacksMemory {
		return
	}
	j.searched = true
	defer func() { j.searched = false }()
	if j.ticket.Retry().LacksMemory {
		j.ticket.NoPlace()
	}
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d) // The clock is fake.
	w.tree.Tick(time.Now())
	w.review()
}

// validate also shows that no limit or guarantee is broken, since a guarantee counts as used.
func (w *world) validate() {
	w.t.Helper()
	var nodes []*Node
	for _, s := range w.scopes {
		nodes = append(nodes, s.Node)
	}
	for _, j := range w.jobs {
		if j.running {
			nodes = append(nodes, j.node)
		}
	}
	require.NoError(w.t, w.tree.Validate(nodes))
	for _, s := range w.scopes {
		if room := w.room(s, everyJob); room < 0 || room != s.room() {
			w.t.Fatalf("%q has room for %d, and thinks that it has %d", s.Name, room, s.room())
		}
	}
}

// stream keeps small requests coming in some scopes. Their lives overlap, so that there is
// never a moment without one unless the order makes it.
type stream struct {
	w       *world
	scopes  []*scope
	size    int64
	live    map[*job]int // the steps that each has left
	order   []*job
	arrived int
	passed  int
}

func (w *world) stream(size int64, scopes ...*scope) *stream {
	return &stream{w: w, scopes: scopes, size: size, live: make(map[*job]int)}
}

// step takes a quarter of the tree's patience.
func (s *stream) step() {
	for _, j := range slices.Clone(s.order) {
		if j.running {
			s.live[j]--
		}
		if s.live[j] == 0 || j.err != nil {
			s.order = slices.DeleteFunc(s.order, func(other *job) bool { return other == j })
			delete(s.live, j)
			s.passed++
			s.w.end(j)
			s.fill()
		}
	}
	s.fill()
	s.w.pass(patience / 4)
	s.w.validate()
}

// fill leaves one waiting in each scope, to take any room that comes.
func (s *stream) fill() {
	for _, sc := range s.scopes {
		for !slices.ContainsFunc(s.order, func(j *job) bool { return j.scope == sc && !j.running }) {
			j := s.w.admit(sc, s.size)
			s.arrived++
			s.order, s.live[j] = append(s.order, j), 2+s.arrived%3
		}
	}
}

// until reports whether the job is admitted within so many times the tree's patience.
func (s *stream) until(j *job, patiences int) bool {
	for i := 0; i < 4*patiences && !j.running; i++ {
		s.step()
	}
	return j.running
}
