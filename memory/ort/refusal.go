package ort

import (
	"fmt"
	"regexp"
	"strconv"
	"sync"
)

// Only text comes back through ONNX Runtime, so each refusal's text bears a
// number under which its typed cause is kept.
const refusalFormat = "[sluice refusal %d] %v"

var refusalNumber = regexp.MustCompile(`\[sluice refusal (\d+)\]`)

// refusals holds the latest causes, each at its number modulo the length.
var refusals struct {
	sync.Mutex
	count  uint64
	causes [1024]error
}

// remember keeps cause for Explain, and returns the text to throw.
func remember(cause error) string {
	refusals.Lock()
	number := refusals.count
	refusals.count++
	refusals.causes[number%uint64(len(refusals.causes))] = cause
	refusals.Unlock()
	return fmt.Sprintf(refusalFormat, number, cause)
}

func recall(number uint64) error {
	refusals.Lock()
	defer refusals.Unlock()
	kept := uint64(len(refusals.causes))
	if number >= refusals.count || refusals.count-number > kept {
		return nil
	}
	return refusals.causes[number%kept]
}

// Explain takes an error from ONNX Runtime. If an [Allocator] caused it, the
// result has the same text and also matches that cause, such as
// [memory.ErrQuota] or a [*memory.OOMError]. Any other error, and nil, is
// returned as it is.
//
// Runs that fail at the same time each get their own cause. The process keeps
// the latest 1,024.
func Explain(err error) error {
	if err == nil {
		return nil
	}
	match := refusalNumber.FindStringSubmatch(err.Error())
	if match == nil {
		return err
	}
	number, malformed := strconv.ParseUint(match[1], 10, 64)
	if cause := recall(number); malformed == nil && cause != nil {
		return &explained{err, cause}
	}
	return err
}

type explained struct{ failure, cause error }

func (e *explained) Error() string   { return e.failure.Error() }
func (e *explained) Unwrap() []error { return []error{e.failure, e.cause} }
