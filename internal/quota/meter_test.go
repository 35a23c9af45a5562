package quota

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newTree(limit int64) *Tree { return NewTree(Config{Limit: limit, Patience: patience}) }

func newCredit(tree *Tree) *Credit {
	c := new(Credit)
	c.Init(&tree.Meter, new(sync.Mutex))
	return c
}

func newScope(t *testing.T, parent *Node, config ScopeConfig) *Node {
	t.Helper()
	if config.Limit == 0 {
		config.Limit = NoLimit
	}
	if config.Guarantee > 0 {
		parent.tree.Meter.Settle()
		parent.tree.Guard()
	}
	n, err := parent.NewScope(config)
	require.NoError(t, err)
	return n
}

// earnCredit leaves the stream with size bytes of credit in n.
func earnCredit(t *testing.T, c *Credit, n *Node, size int64) {
	t.Helper()
	for i := 0; c.scoped == 0; i++ {
		require.Less(t, i, 100*minCalm, "a calm stream should get credit")
		require.True(t, allocate(c, n, size))
		free(c, n, size)
	}
}

// allocate counts a buffer as a stream does, and reports whether there was room.
func allocate(c *Credit, n *Node, size int64) bool {
	c.mu.Lock()
	paid, checkScope := c.CoversIn(n, size), false
	if !paid {
		paid, checkScope = c.ChargeIn(n, size)
	}
	if !paid {
		c.mu.Unlock()
		if n.Charge(Cost{Charged: size, Allocated: size}) != nil {
			return false
		}
		c.mu.Lock()
	}
	check := !c.Covers(size) && c.Charge(size, 1)
	c.mu.Unlock()
	if check || checkScope {
		c.meter.CheckPeak(n)
	}
	return true
}

func free(c *Credit, n *Node, size int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.KeepsIn(n, size) {
		c.RefundIn(n, size)
	}
	if !c.Keeps(size) {
		c.Refund(size)
	}
}

func TestCreditNeverShowsInTotalsPeaksOrRefusals(t *testing.T) {
	const limit = 40_000
	for seed := range uint64(4) {
		r, tree := rand.New(rand.NewPCG(seed, 2)), newTree(1<<30)
		outer := newScope(t, tree.Root, ScopeConfig{Limit: limit, Guarantee: int64(seed%2) * limit / 2})
		nodes := []*Node{tree.Root, outer, newScope(t, outer, ScopeConfig{})} // Each lies in the one before.
		credits := []*Credit{newCredit(tree), newCredit(tree), newCredit(tree)}
		type held struct {
			credit *Credit
			depth  int
			size   int64
		}
		var live []held
		var totals, peaks [3]int64
		count := func(b held, sign int64) {
			for i := range b.depth + 1 {
				totals[i] += sign * b.size
				peaks[i] = max(peaks[i], totals[i])
			}
		}
		depth, onCredit := 0, 0
		for step := range 100_000 {
			if step%500 == 0 {
				depth = r.IntN(3)
				tree.Meter.falseAlarms.Store(0) // Else credit would soon be rare.
			}
			if i := r.IntN(8 + 2*(step/10_000)); i < len(live) {
				b := live[i]
				live = append(live[:i], live[i+1:]...)
				free(b.credit, nodes[b.depth], b.size)
				count(b, -1)
			} else {
				b := held{credits[r.IntN(3)], depth, 1 + r.Int64N(4000)}
				fits := depth == 0 || totals[1]+b.size <= limit
				if allocate(b.credit, nodes[depth], b.size) != fits {
					t.Fatalf("%d beside %d should fit: %v", b.size, totals[1], fits)
				}
				if fits {
					live = append(live, b)
					count(b, 1)
				}
			}
			if tree.Meter.Allocated.Now() > totals[0] {
				onCredit++
			}
			if step%997 > 0 {
				continue
			}
			allocated, peak, buffers := tree.Meter.Read()
			require.Equal(t, []int64{totals[0], peaks[0], int64(len(live))}, []int64{allocated, peak, buffers})
			for i, st := range tree.Stats(nodes[1:]...) {
				require.Equal(t, []int64{totals[i+1], totals[i+1], peaks[i+1]}, []int64{st.Charged, st.Allocated[Device], st.Peak})
			}
			require.Equal(t, totals[0], tree.Usage().Taken)
			require.NoError(t, tree.Validate(nodes))
			if r.IntN(20) == 0 {
				tree.ResetPeaks(nodes)
				peaks = totals
			}
		}
		assert.Greater(t, onCredit, 1000, "the streams should have kept credit")
	}
}

func TestStreamsThatRunAtOnceKeepTheLimitAndExactFigures(t *testing.T) {
	const streams, size, fit = 6, 1000, 4
	tree := newTree(1 << 30)
	scope := newScope(t, tree.Root, ScopeConfig{Limit: fit * size, Guarantee: size})
	var inside, most atomic.Int64
	var wg sync.WaitGroup
	credits := make([]*Credit, streams)
	for i := range credits {
		c := newCredit(tree)
		credits[i] = c
		wg.Go(func() {
			for step := range 5000 {
				if step%1000 == 0 {
					tree.Stats(scope)
				}
				if allocate(c, scope, size) {
					if now := inside.Add(1); now > most.Load() {
						most.Store(now)
					}
					inside.Add(-1)
					free(c, scope, size)
				}
			}
		})
	}
	wg.Wait()
	assert.LessOrEqual(t, most.Load(), int64(fit))

	// Whatever credit is left, exactly so many fit.
	var admitted atomic.Int64
	for _, c := range credits {
		wg.Go(func() {
			if allocate(c, scope, size) {
				admitted.Add(1)
			}
		})
	}
	wg.Wait()
	require.EqualValues(t, fit, admitted.Load())
	allocated, peak, buffers := tree.Meter.Read()
	assert.Equal(t, []int64{fit * size, fit * size, fit}, []int64{allocated, peak, buffers})
	assert.EqualValues(t, fit*size, tree.Stats(scope)[0].Peak)
	assert.NoError(t, tree.Validate([]*Node{tree.Root, scope}))
}

func TestGrowthUsesCreditAndRaisesThePeak(t *testing.T) {
	tree := newTree(1 << 30)
	c := newCredit(tree)
	earnCredit(t, c, tree.Root, 100)
	require.True(t, allocate(c, tree.Root, 10))
	assert.False(t, c.Grow(50))
	assert.EqualValues(t, 100, tree.Meter.Allocated.Now(), "credit has paid for it")
	assert.False(t, c.Grow(70))
	allocated, peak, buffers := tree.Meter.Read()
	assert.Equal(t, []int64{130, 130, 1}, []int64{allocated, peak, buffers})
}

func TestRecentPeakStartsAfreshEachTime(t *testing.T) {
	tree := newTree(1 << 30)
	c := newCredit(tree)
	earnCredit(t, c, tree.Root, 100)
	now, peak := tree.Meter.Recent()
	assert.Equal(t, []int64{0, 100}, []int64{now, peak})
	require.True(t, allocate(c, tree.Root, 30))
	now, peak = tree.Meter.Recent()
	assert.Equal(t, []int64{30, 30}, []int64{now, peak})
}

func TestAClosedStreamKeepsNoCreditAndStaysOffTheList(t *testing.T) {
	tree := newTree(1 << 30)
	c := newCredit(tree)
	require.True(t, allocate(c, tree.Root, 7))
	earnCredit(t, c, tree.Root, 100)
	c.Close()
	assert.EqualValues(t, 7, tree.Meter.Allocated.Now())
	tree.Meter.Settle()
	free(c, tree.Root, 7)
	assert.Nil(t, tree.Meter.active.Load())
	assert.Zero(t, tree.Meter.creditors.Load())
	allocated, _, buffers := tree.Meter.Read()
	assert.Equal(t, []int64{0, 0}, []int64{allocated, buffers})
}
