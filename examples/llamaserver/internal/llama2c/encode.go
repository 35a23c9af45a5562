package llama2c

import (
	"container/heap"
	"strings"
)

// Encode returns Begin and the tokens of text. It starts from single characters
// and keeps joining the two neighbours that make the best-scoring token. A
// character with no token becomes its bytes, or Unknown where those have none.
func (t *Tokenizer) Encode(text string) []Token {
	tokens := []Token{Begin}
	if text == "" {
		return tokens
	}
	// Models are trained with a space before the first word, as before any other.
	for _, word := range t.join(strings.Split(" "+text, "")) {
		if token, ok := t.words[word]; ok {
			tokens = append(tokens, token)
			continue
		}
		for _, b := range []byte(word) {
			tokens = append(tokens, t.bytes[b])
		}
	}
	return tokens
}

// join merges neighbours in place, and leaves "" where one was swallowed. A heap
// keeps a long prompt from costing quadratic time before it can be refused.
func (t *Tokenizer) join(words []string) []string {
	before, after := make([]int, len(words)), make([]int, len(words))
	var queue merges
	offer := func(left, right int) {
		if left < 0 || right == len(words) {
			return
		}
		after[left], before[right] = right, left
		if token, ok := t.words[words[left]+words[right]]; ok {
			heap.Push(&queue, merge{left, right, token, t.scores[token]})
		}
	}
	before[0], after[len(words)-1] = -1, len(words)
	for i := range words {
		offer(i, i+1)
	}
	for len(queue) > 0 {
		m := heap.Pop(&queue).(merge)
		if words[m.left] == "" || after[m.left] != m.right || words[m.left]+words[m.right] != t.pieces[m.token] {
			continue // a better merge took one of the two
		}
		words[m.left], words[m.right], after[m.left] = t.pieces[m.token], "", after[m.right]
		offer(before[m.left], m.left)
		offer(m.left, after[m.left])
	}
	return words
}

type merge struct {
	left, right int
	token       Token
	score       float32
}

// merges is a heap with the best score on top, and of equals the leftmost.
type merges []merge

func (h merges) Len() int      { return len(h) }
func (h merges) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *merges) Push(m any)   { *h = append(*h, m.(merge)) }

func (h merges) Less(i, j int) bool {
	return h[i].score > h[j].score || h[i].score == h[j].score && h[i].left < h[j].left
}

func (h *merges) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
