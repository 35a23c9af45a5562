package integration

import (
	"encoding/binary"
	"math"
	"slices"
)

// message is an encoded protocol buffer. The field numbers below are onnx.proto's.
type message []byte

func number(field, value int) message {
	return binary.AppendUvarint(binary.AppendUvarint(nil, uint64(field)<<3), uint64(value))
}

func nested(field int, parts ...message) message {
	body := slices.Concat(parts...)
	head := binary.AppendUvarint(binary.AppendUvarint(nil, uint64(field)<<3|2), uint64(len(body)))
	return append(head, body...)
}

func text(field int, values ...string) (m message) {
	for _, value := range values {
		m = append(m, nested(field, message(value))...)
	}
	return m
}

// The types of a tensor's elements.
const (
	float32Type = 1
	int32Type   = 6
	int64Type   = 7
	float16Type = 10
)

func model(graph ...message) []byte {
	return slices.Concat(number(1, 9), nested(7, text(2, "test"), slices.Concat(graph...)),
		nested(8, number(2, 17)), nested(8, text(1, "com.microsoft"), number(2, 1)))
}

func node(op string, inputs []string, output string, more ...message) message {
	return nested(1, text(1, inputs...), text(2, output), text(4, op), slices.Concat(more...))
}

func attribute(name string, value int) message {
	return nested(5, text(1, name), number(3, value), number(20, 2))
}

func matrix(name string, columns int, values []float32) message {
	var data message
	for _, v := range values {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(v))
	}
	return nested(5, number(1, len(values)/columns), number(1, columns), number(2, float32Type), text(8, name), nested(9, data))
}

// input declares a tensor, in which a dimension of 0 may have any length.
func input(name string, element int, shape ...int) message { return value(11, name, element, shape) }

func output(name string, element int, shape ...int) message { return value(12, name, element, shape) }

func value(field int, name string, element int, shape []int) message {
	var dims message
	for _, length := range shape {
		dim := text(2, "n")
		if length > 0 {
			dim = number(1, length)
		}
		dims = append(dims, nested(1, dim)...)
	}
	return nested(field, text(1, name), nested(2, nested(1, number(1, element), nested(2, dims))))
}
