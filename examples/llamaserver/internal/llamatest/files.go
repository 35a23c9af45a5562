// Package llamatest makes small models for tests, and says what they should
// generate. It shares no code with what it checks.
package llamatest

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Header is a checkpoint's. A negative vocabulary means a separate classifier.
type Header struct{ Dim, Hidden, Layers, Heads, KVHeads, Vocabulary, Context int32 }

// Pieces is the vocabulary of the small models. Later pieces score lower.
var Pieces = []string{
	"<unk>", "<s>", "</s>", "<0x0A>", "<0xC3>", "<0xA9>", "bc", "ab", " a", "aa", " ab",
	" ", "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p", "<", ">", "s", "ñ",
}

// Small has fewer key-value heads than heads, and no two sizes alike.
var Small = Header{Dim: 24, Hidden: 20, Layers: 2, Heads: 4, KVHeads: 2, Vocabulary: -int32(len(Pieces)), Context: 48}

type matrix [][]float64

type layer struct{ norm1, wq, wk, wv, wo, norm2, w1, w2, w3 matrix }

// Model is a checkpoint with random weights.
type Model struct {
	Header Header
	// Checkpoint is its file's contents.
	Checkpoint []byte

	embedding, norm, classifier matrix
	layers                      []layer
}

// Random makes the same model from the same arguments.
func Random(h Header, seed uint64) *Model {
	random := rand.New(rand.NewPCG(seed, 0))
	m := &Model{Header: h, Checkpoint: Encode(h), layers: make([]layer, h.Layers)}
	draw := func(rows, columns int32, mean float64) matrix {
		w := make(matrix, rows)
		for i := range w {
			for range columns {
				v := float32(mean + 2*random.NormFloat64()/math.Sqrt(float64(columns)))
				w[i] = append(w[i], float64(v))
				m.Checkpoint = binary.LittleEndian.AppendUint32(m.Checkpoint, math.Float32bits(v))
			}
		}
		return w
	}
	vocabulary, size := max(h.Vocabulary, -h.Vocabulary), h.Dim/h.Heads
	m.embedding = draw(vocabulary, h.Dim, 0)
	for _, fill := range []func(*layer){
		func(l *layer) { l.norm1 = draw(1, h.Dim, 1) },
		func(l *layer) { l.wq = draw(h.Dim, h.Dim, 0) },
		func(l *layer) { l.wk = draw(h.KVHeads*size, h.Dim, 0) },
		func(l *layer) { l.wv = draw(h.KVHeads*size, h.Dim, 0) },
		func(l *layer) { l.wo = draw(h.Dim, h.Dim, 0) },
		func(l *layer) { l.norm2 = draw(1, h.Dim, 1) },
		func(l *layer) { l.w1 = draw(h.Hidden, h.Dim, 0) },
		func(l *layer) { l.w2 = draw(h.Dim, h.Hidden, 0) },
		func(l *layer) { l.w3 = draw(h.Hidden, h.Dim, 0) },
	} {
		for i := range m.layers {
			fill(&m.layers[i])
		}
	}
	m.norm = draw(1, h.Dim, 1)
	m.Checkpoint = append(m.Checkpoint, make([]byte, 4*h.Context*size)...)
	m.classifier = m.embedding
	if h.Vocabulary < 0 {
		m.classifier = draw(vocabulary, h.Dim, 0)
	}
	return m
}

// Encode returns a file's bytes for v.
func Encode[T Header | int32 | float32](v T) []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, v) // fails only for a type of no fixed size
	return data
}

// Tokenizer returns the contents of a tokenizer's file.
func Tokenizer(pieces []string) []byte {
	file := Encode(int32(8))
	for i, piece := range pieces {
		file = bytes.Join([][]byte{file, Encode(float32(-i)), Encode(int32(len(piece))), []byte(piece)}, nil)
	}
	return file
}

// Write returns the path of a file that lasts as long as the test.
func Write(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.bin")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}
