// Package pickle reads the plain data in a Python pickle of protocol 2 to 5. It
// refuses whatever would look up, build or call a class or function.
//
// The libraries do not suit untrusted files of this size. gopickle instantiates the
// classes it knows and has no bound on memory, and og-rek loses a list's items when
// it is referred to twice, as a snapshot's stacks are.
package pickle

import (
	"iter"

	"github.com/sluice/sluice/cmd/sluice/internal/chunked"
)

// Kind is a type of value.
type Kind uint8

// The kinds. Other has those whose contents nobody here reads: None, booleans,
// floats, bytes and integers beyond 64 bits.
const (
	Absent Kind = iota
	Other
	Natural  // an integer from 0
	Negative // an integer below 0
	String
	List // also a tuple or set
	Dict
)

// ref is an index of document.objects. Snapshots are mostly references to shared
// frames, so a small one keeps them near their size on disk.
type ref uint32

type object struct {
	kind    Kind
	visited bool
	n       uint64 // an integer's bits, or the index of a string or of items
}

type document struct {
	objects chunked.List[object]
	strings chunked.List[string]
	items   chunked.List[[]ref] // a Dict has keys and values in turn
}

// Value is a reference to an object: two are equal if they are the same object. It
// may contain itself. The zero Value is Absent, and a Value acts as an empty one of
// any kind that it is not.
type Value struct {
	doc *document
	ref ref
}

func (v Value) object() object {
	if v.doc == nil {
		return object{}
	}
	return *v.doc.objects.At(int(v.ref))
}

func (v Value) items(kind Kind) []ref {
	if o := v.object(); o.kind == kind {
		return *v.doc.items.At(int(o.n))
	}
	return nil
}

// Kind returns that of v.
func (v Value) Kind() Kind { return v.object().kind }

// Bits returns an integer, in two's complement if it is Negative.
func (v Value) Bits() (n uint64, ok bool) {
	if o := v.object(); o.kind == Natural || o.kind == Negative {
		return o.n, true
	}
	return 0, false
}

// Text returns a String, which need not be valid UTF-8.
func (v Value) Text() string {
	if o := v.object(); o.kind == String {
		return *v.doc.strings.At(int(o.n))
	}
	return ""
}

// Len counts the items of a List or the entries of a Dict.
func (v Value) Len() int { return len(v.items(List)) + len(v.items(Dict))/2 }

// All yields the items of a List.
func (v Value) All() iter.Seq2[int, Value] {
	return func(yield func(int, Value) bool) {
		for i, item := range v.items(List) {
			if !yield(i, Value{v.doc, item}) {
				return
			}
		}
	}
}

// Get searches a Dict for a key that is not empty, in time linear in its length.
func (v Value) Get(key string) Value {
	items := v.items(Dict)
	for i := len(items) - 2; i >= 0; i -= 2 { // a later entry replaces an earlier
		if (Value{v.doc, items[i]}).Text() == key {
			return Value{v.doc, items[i+1]}
		}
	}
	return Value{}
}

// Visit marks v, and tells whether it was marked before. A few references can pose
// as a vast tree, and this lets a walk notice.
func (v Value) Visit() (again bool) {
	if v.doc == nil {
		return false
	}
	o := v.doc.objects.At(int(v.ref))
	again, o.visited = o.visited, true
	return again
}
