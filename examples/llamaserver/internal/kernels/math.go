package kernels

import "math"

func dot(a, b []float32) (sum float32) {
	b = b[:len(a)]
	for i, v := range a {
		sum += v * b[i]
	}
	return sum
}

func exp(x float32) float32 { return float32(math.Exp(float64(x))) }

func add(out, a, b []float32) {
	for i := range out {
		out[i] = a[i] + b[i]
	}
}

func rmsNorm(out, x, weight []float32, eps float32) {
	scale := float32(1 / math.Sqrt(float64(dot(x, x)/float32(len(x))+eps)))
	for i := range out {
		out[i] = x[i] * scale * weight[i]
	}
}

func matVec(out, matrix, x []float32) {
	for i := range out {
		out[i] = dot(x, matrix[i*len(x):])
	}
}

func swiGLU(out, gate, x []float32) {
	for i, g := range gate {
		out[i] = g / (1 + exp(-g)) * x[i]
	}
}

func rotate(out, x []float32, position, size int64) {
	const base = 10000
	for pair := int64(0); pair < size; pair += 2 {
		s, c := math.Sincos(float64(position) * math.Pow(base, -float64(pair)/float64(size)))
		sin, cos := float32(s), float32(c)
		for i := pair; i < int64(len(x)); i += size {
			out[i], out[i+1] = x[i]*cos-x[i+1]*sin, x[i]*sin+x[i+1]*cos
		}
	}
}

// attend takes a cache of the shape [positions, layers, 2, kv].
func attend(out, query, cache []float32, layer, layers, kv, size int64) {
	dim := int64(len(query))
	for at := int64(0); at < dim; at += size {
		shared := at / size / (dim / kv) // neighbouring heads share their keys and values
		keys := cache[layer*2*kv+shared*size:]
		attendHead(out[at:at+size], query[at:at+size], keys, keys[kv:], int(layers*2*kv))
	}
}

// attendHead finds a key and a value every stride elements. It rescales as the
// highest score rises, and so needs no memory for the scores.
func attendHead(out, query, keys, values []float32, stride int) {
	scale := float32(1 / math.Sqrt(float64(len(query))))
	highest, total := float32(math.Inf(-1)), float32(0)
	clear(out)
	for at := 0; at < len(values); at += stride {
		keep, weight := float32(1), float32(1)
		if score := dot(query, keys[at:]) * scale; score > highest {
			keep, highest = exp(highest-score), score
		} else {
			weight = exp(score - highest)
		}
		total = total*keep + weight
		for i := range out {
			out[i] = out[i]*keep + weight*values[at+i]
		}
	}
	for i := range out {
		out[i] /= total
	}
}

func argMax(x []float32) (best int) {
	for i, v := range x {
		if v > x[best] {
			best = i
		}
	}
	return best
}
