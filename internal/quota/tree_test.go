package quota

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func admit(t *testing.T, n *Node, bytes, headroom int64) *Node {
	t.Helper()
	request, err := n.TryAdmit(Claim{Bytes: bytes, Headroom: headroom, Source: &counting{headroom: headroom}})
	require.NoError(t, err)
	return request
}

func tryAdmit(n *Node, bytes int64) error {
	_, err := n.TryAdmit(Claim{Bytes: bytes, Source: new(counting)})
	return err
}

func requireRefusedBy(t *testing.T, n *Node, err error) {
	t.Helper()
	refusal, refused := errors.AsType[*Refusal](err)
	require.True(t, refused, "%v is no refusal", err)
	require.Same(t, n, refusal.Node)
}

func requireTooLarge(t *testing.T, want TooLarge, err error) {
	t.Helper()
	got, is := errors.AsType[*TooLarge](err)
	require.True(t, is, "%v is not TooLarge", err)
	require.True(t, want == *got, "%d of at most %d in %q, residents %v", got.Size, got.Most, got.Node.Name, got.Residents)
}

func TestExcessCountsOnlyPastItsAllowance(t *testing.T) {
	tree := NewTree(Config{Limit: 1 << 20, Slack: 100})
	outer := newScope(t, tree.Root, ScopeConfig{Limit: 6400}) // It allows 100 + 6400/64.
	inner, c := newScope(t, outer, ScopeConfig{}), newCredit(tree)
	first := Cost{Charged: 6000, Allocated: 6000, Excess: 200}
	require.NoError(t, inner.Charge(first))
	assert.EqualValues(t, 6000, outer.Charged())

	for _, tooMuch := range []Cost{{Excess: 401}, {Charged: 101, Excess: 300}, {Charged: 401}} {
		requireRefusedBy(t, outer, inner.Check(tooMuch))
		requireRefusedBy(t, outer, inner.Charge(tooMuch))
		ok, _ := c.ChargeCost(inner, tooMuch)
		assert.False(t, ok)
		assert.EqualValues(t, 6000, outer.Charged(), "a refusal leaves nothing behind")
	}
	second := Cost{Charged: 100, Allocated: 100, Excess: 300}
	require.NoError(t, inner.Check(second))
	ok, _ := c.ChargeCost(inner, second)
	require.True(t, ok)
	assert.EqualValues(t, 6400, outer.Charged())

	inner.Refund(first)
	inner.Refund(second)
	assert.Zero(t, outer.Charged())
	assert.Zero(t, outer.excess.Load())
}

func TestAnOverdraftIsBoundedByScopesAndByGuaranteesOfOthers(t *testing.T) {
	tree := newTree(2000)
	newScope(t, tree.Root, ScopeConfig{Guarantee: 1000})
	scope := newScope(t, tree.Root, ScopeConfig{Limit: 640})
	inside, outside := admit(t, scope, 600, 0), admit(t, tree.Root, 100, 0)

	_, err := inside.BeginOverdraft(51)
	requireRefusedBy(t, scope, err)
	done, err := inside.BeginOverdraft(50)
	require.NoError(t, err)
	inside.SetOverhead(0, 50)
	done()
	assert.EqualValues(t, 640, scope.Charged())
	assert.Equal(t, Usage{Taken: 750, Running: 750, Requests: 2}, tree.Usage())
	_, err = outside.BeginOverdraft(251)
	requireRefusedBy(t, tree.Root, err)

	inside.LeaveEmpty()
	assert.Zero(t, scope.Charged())
	assert.Equal(t, Usage{Taken: 100, Running: 100, Requests: 1}, tree.Usage())
}

func TestWhatOutlivesANodeStaysChargedUntilItIsRefunded(t *testing.T) {
	for _, kept := range []int64{10, 50} { // within the guarantee, and past it
		tree := newTree(1000)
		outer := newScope(t, tree.Root, ScopeConfig{Limit: 200})
		scope := newScope(t, outer, ScopeConfig{Guarantee: 30})
		request := admit(t, scope, 100, 5)
		inner := admit(t, request, 60, 0)
		require.NoError(t, inner.Charge(Cost{Charged: kept}))
		inner.Leave()
		assert.Equal(t, kept, request.Charged())
		request.Leave()
		assert.Equal(t, max(30, kept), outer.Charged())
		scope.Leave()
		assert.Equal(t, kept, outer.Charged())
		assert.Equal(t, Usage{Taken: kept + 5, Running: 5}, tree.Usage())

		inner.Refund(Cost{Charged: kept})
		request.SetOverhead(0, 0)
		assert.Zero(t, tree.Usage())
		assert.NoError(t, tree.Validate([]*Node{tree.Root, outer}))
	}
}

func TestARequestWithinAnotherTakesOnlyFromThat(t *testing.T) {
	tree := newTree(1000)
	request := admit(t, tree.Root, 100, 0)
	inner := admit(t, request, 60, 0)
	requireRefusedBy(t, request, tryAdmit(request, 41))
	requireTooLarge(t, TooLarge{Node: request, Size: 101, Most: 100}, tryAdmit(request, 101))
	require.NoError(t, inner.Enlarge(Claim{Bytes: 100}))
	requireRefusedBy(t, request, request.Reduce(99))
	require.NoError(t, inner.Reduce(10))
	require.NoError(t, request.Reduce(10))
	assert.Equal(t, Usage{Taken: 100, Running: 100, Requests: 1}, tree.Usage(), "the rest is headroom until it is given back")
	request.SetOverhead(0, 0)
	assert.Equal(t, Usage{Taken: 10, Running: 10, Requests: 1}, tree.Usage())
	assert.NoError(t, tree.Validate([]*Node{tree.Root, request, inner}))

	inner.Shut()
	assert.ErrorIs(t, inner.Reduce(1), ErrClosed)
	assert.ErrorIs(t, inner.Enlarge(Claim{Bytes: 11}), ErrClosed)
}

func TestCreditIsCalledInBeforeARefusal(t *testing.T) {
	tree := newTree(1000)
	scope, c := newScope(t, tree.Root, ScopeConfig{Limit: 100}), newCredit(tree)
	earnCredit(t, c, scope, 100)
	request := admit(t, scope, 10, 0)
	earnCredit(t, c, scope, 90)
	require.NoError(t, request.Enlarge(Claim{Bytes: 100, Source: new(counting)}))
	earnCredit(t, c, request, 100)
	require.NoError(t, request.Reduce(50))
	earnCredit(t, c, request, 50)
	admit(t, request, 50, 0)
}

func TestAnAllocationThatTakesTheRoomMeanwhileUndoesTheAdmission(t *testing.T) {
	for _, taken := range []int64{21, 11} { // of its bytes, and of only its headroom
		tree := newTree(100)
		newScope(t, tree.Root, ScopeConfig{Guarantee: 30})
		source := &counting{headroom: 10, during: func() { tree.Root.add(taken, 0) }}
		claim := Claim{Bytes: 50, Headroom: 10, Source: source}
		k := Ticket{Claim: claim, node: tree.Root}
		require.Nil(t, k.admitLocked())
		assert.Equal(t, 1, source.undos)
		assert.Equal(t, Usage{Taken: taken}, tree.Usage())

		tree.Root.add(-taken, 0)
		request := admit(t, tree.Root, 5, 2)
		requireRefusedBy(t, tree.Root, request.Enlarge(claim))
		assert.Equal(t, 2, source.undos)
		assert.Equal(t, Usage{Taken: taken + 7, Running: 7, Requests: 1}, tree.Usage())
	}
}

func TestWhatCanNeverFitIsTooLarge(t *testing.T) {
	tree := newTree(100)
	root, c := tree.Root, newCredit(tree)
	promised := newScope(t, root, ScopeConfig{Limit: 90, Guarantee: 10})
	requireTooLarge(t, TooLarge{Node: promised, Size: 91, Most: 90}, tryAdmit(promised, 91))
	requireTooLarge(t, TooLarge{Node: root, Size: 91, Most: 90}, tryAdmit(root, 91))
	_, err := root.TryAdmit(Claim{Bytes: 90, Padding: 1})
	requireTooLarge(t, TooLarge{Node: root, Size: 90, Most: 89}, err)
	_, err = root.NewScope(ScopeConfig{Limit: NoLimit, Guarantee: 91})
	requireTooLarge(t, TooLarge{Node: root, Size: 91, Most: 90}, err)

	larger := newScope(t, promised, ScopeConfig{Guarantee: 30})
	requireTooLarge(t, TooLarge{Node: root, Size: 71, Most: 70}, tryAdmit(root, 71))
	larger.Leave()

	weights := newScope(t, promised, ScopeConfig{Resident: true})
	require.True(t, allocate(c, weights, 40))
	requireTooLarge(t, TooLarge{Node: root, Size: 61, Most: 60, Residents: true}, tryAdmit(root, 61))
	requireTooLarge(t, TooLarge{Node: promised, Size: 51, Most: 50, Residents: true}, tryAdmit(promised, 51))
	free(c, weights, 40)
	earnCredit(t, c, weights, 40)
	admit(t, root, 90, 0)
}

func TestAWaitEndsWhenResidentBuffersMakeItHopeless(t *testing.T) {
	tree := newTree(100)
	weights, c := newScope(t, tree.Root, ScopeConfig{Resident: true}), newCredit(tree)
	admit(t, tree.Root, 40, 0)
	for range 2 { // The second time, the floors end up as the last Tick saw them.
		_, ticket, err := tree.Root.Admit(Claim{Bytes: 70, Source: new(counting)})
		require.NoError(t, err)
		require.True(t, allocate(c, weights, 50))
		tree.Tick(time.Now())
		requireTooLarge(t, TooLarge{Node: tree.Root, Size: 70, Most: 50, Residents: true}, ticket.Status().Err)
		assert.False(t, tree.Review())
		free(c, weights, 50)
	}
}

func TestGuaranteesAreKeptWithinWhatTheCardHas(t *testing.T) {
	tree := newTree(100)
	c := newCredit(tree)
	require.True(t, allocate(c, tree.Root, 20)) // before the pool's own buffers are charged
	promised := newScope(t, tree.Root, ScopeConfig{Guarantee: 30})
	tree.SetObtainable(80)
	assert.False(t, allocate(c, tree.Root, 31))
	assert.True(t, allocate(c, tree.Root, 30))
	assert.True(t, allocate(c, promised, 10))
	assert.EqualValues(t, 20, tree.Root.HeldBack())
	assert.Zero(t, newScope(t, promised, ScopeConfig{}).HeldBack())
	assert.EqualValues(t, 60, tree.Usage().Taken)
	assert.True(t, allocate(c, promised, 20))
	assert.False(t, allocate(c, promised, 1))
}

func TestOwnersAreScopesWithTheirRequestsButNotTheirChildren(t *testing.T) {
	tree := newTree(1000)
	c := newCredit(tree)
	outer := newScope(t, tree.Root, ScopeConfig{Name: "outer"})
	inner := newScope(t, outer, ScopeConfig{Name: "inner"})
	newScope(t, outer, ScopeConfig{Name: "idle"})
	for n, size := range map[*Node]int64{tree.Root: 1, admit(t, tree.Root, 5, 0): 2, outer: 10, admit(t, outer, 300, 0): 20, inner: 100} {
		require.True(t, allocate(c, n, size))
	}
	inner.Count(Host, 7)
	owners := []Owner{{"outer", 30, 1, 300, outer}, {"inner", 100, 0, 0, inner}, {"", 3, 1, 5, tree.Root}}
	assert.Equal(t, owners, tree.Owners(Device, 133, 5))
	assert.Equal(t, owners[:1], tree.Owners(Device, 133, 1))
	assert.Equal(t, []Owner{{"inner", 7, 0, 0, inner}, {"", 2, 0, 0, tree.Root}}, tree.Owners(Host, 9, 5))
}

func TestOwnersAmongManyScopesCatchUpSoon(t *testing.T) {
	const scopes = 10 * maxCandidates
	tree := newTree(1 << 20)
	var nodes []*Node
	for i := range scopes {
		nodes = append(nodes, newScope(t, tree.Root, ScopeConfig{Name: fmt.Sprint(i)}))
		nodes[i].Count(Host, int64(i))
	}
	require.Equal(t, fmt.Sprint(scopes-1), tree.Owners(Host, 0, 1)[0].Name)
	nodes[0].Count(Host, 1000)
	for range scopes / maxCandidates {
		require.NotEmpty(t, tree.Owners(Host, 0, 1))
	}
	assert.Equal(t, "0", tree.Owners(Host, 0, 1)[0].Name)
}

// No reviewer's Tick runs here, so a lost wake-up is a hang.
func TestClientsThatRunAtOnceKeepEveryLimitAndLeaveNothing(t *testing.T) {
	tree := newTree(100)
	limited := newScope(t, tree.Root, ScopeConfig{Limit: 60})
	nodes := []*Node{tree.Root, limited, newScope(t, limited, ScopeConfig{Guarantee: 10})}
	var inPool, inLimited atomic.Int64
	var wg sync.WaitGroup
	for client := range 8 {
		wg.Go(func() {
			r, c := rand.New(rand.NewPCG(uint64(client), 4)), newCredit(tree)
			for range 500 {
				n, bytes := nodes[r.IntN(3)], 2+r.Int64N(45)
				if allocate(c, n, 1) {
					free(c, n, 1)
				}
				tree.Review()
				request, ticket, err := n.Admit(Claim{Bytes: bytes, Source: new(counting)})
				if !assert.NoError(t, err) {
					return
				}
				if ticket != nil {
					tree.Review()
					if r.IntN(8) > 0 {
						<-ticket.Wake
					}
					if request = ticket.Leave(); request == nil {
						continue
					}
				}
				if request.Enlarge(Claim{Bytes: bytes + 3, Source: new(counting)}) == nil {
					bytes += 3
				}
				assert.LessOrEqual(t, inPool.Add(bytes), int64(100))
				if n != tree.Root {
					assert.LessOrEqual(t, inLimited.Add(bytes), int64(60))
				}
				assert.True(t, allocate(c, request, bytes), "a request has all its bytes")
				free(c, request, bytes)
				if n != tree.Root {
					inLimited.Add(-bytes)
				}
				inPool.Add(-bytes)
				assert.NoError(t, request.Reduce(2))
				assert.NoError(t, request.Charge(Cost{Charged: 1}))
				wg.Go(func() {
					request.Refund(Cost{Charged: 1})
					tree.Review()
				})
				request.LeaveEmpty()
			}
		})
	}
	wg.Wait()
	assert.Zero(t, tree.Usage())
	assert.False(t, tree.Review())
	assert.NoError(t, tree.Validate(nodes))
}

func TestHeadroomThatThePoolCannotSpareComesOutOfTheGuarantee(t *testing.T) {
	tree := newTree(100)
	scope := newScope(t, tree.Root, ScopeConfig{Guarantee: 98})
	request := admit(t, scope, 50, 5)
	assert.EqualValues(t, 3, scope.excess.Load())
	assert.EqualValues(t, 45, tree.Root.HeldBack())
	request.LeaveEmpty()
	assert.Zero(t, scope.excess.Load())
	assert.Zero(t, tree.Usage())
}
