// Package requests reads the request logs of language-model servers, or makes
// one up.
package requests

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

// Request is one row of a log.
type Request struct {
	Time      int64 // of arrival, in microseconds since 1970
	Context   int32 // tokens in the prompt
	Generated int32 // tokens in the answer
}

// Merge returns the requests of all logs by time. Ties keep their order.
func Merge(logs ...[]Request) []Request {
	all := slices.Concat(logs...)
	slices.SortStableFunc(all, func(a, b Request) int { return cmp.Compare(a.Time, b.Time) })
	return all
}

// MakeUp returns n requests with the long-tailed lengths of a chat service.
func MakeUp(seed uint64, n int) []Request {
	random := rand.New(rand.NewPCG(seed, 0))
	tokens := func(median, most float64) int32 {
		return int32(min(math.Ceil(median*math.Exp(random.NormFloat64())), most))
	}
	load := make([]Request, n)
	for i := range load {
		load[i] = Request{Time: int64(i), Context: tokens(900, 14_000), Generated: tokens(100, 2_000)}
	}
	return load
}
