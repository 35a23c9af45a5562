package integration

import (
	"fmt"
	"math/rand/v2"
)

const (
	width       = 128
	layers      = 3
	weightBytes = layers * width * width * 4
	rowBytes    = width * 4
)

// network is a stack of MatMul and Relu. Its numbers are small integers, so that
// sums are exact in any order.
type network [layers][]float32

func integers(seed uint64, count int) []float32 {
	random, values := rand.New(rand.NewPCG(seed, 0)), make([]float32, count)
	for i := range values {
		values[i] = float32(random.IntN(3) - 1)
	}
	return values
}

func newNetwork(seed uint64) (n network) {
	for i := range n {
		n[i] = integers(seed*layers+uint64(i), width*width)
	}
	return n
}

func (n network) onnx() []byte {
	graph, from := []message{input("x", float32Type, 0, width), output("y", float32Type, 0, width)}, "x"
	for i, weights := range n {
		w, product, to := fmt.Sprint("w", i), fmt.Sprint("p", i), fmt.Sprint("h", i)
		if i == layers-1 {
			to = "y"
		}
		graph = append(graph, matrix(w, width, weights), node("MatMul", []string{from, w}, product), node("Relu", []string{product}, to))
		from = to
	}
	return model(graph...)
}

// apply is the network in plain Go.
func (n network) apply(x []float32) []float32 {
	for _, weights := range n {
		y := make([]float32, len(x))
		for i, v := range x {
			row := y[i/width*width:][:width]
			for j, w := range weights[i%width*width:][:width] {
				row[j] += v * w
			}
		}
		for i := range y {
			y[i] = max(y[i], 0)
		}
		x = y
	}
	return x
}
