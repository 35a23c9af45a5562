package tensor

import "math"

// F16 holds the bits of an IEEE 754 half-precision number: an element of type [Float16].
type F16 uint16

// BF16 holds the upper 16 bits of a float32: an element of type [BFloat16].
type BF16 uint16

const (
	f32Sign     = 1 << 31
	f32Infinity = 0xff << 23
	f16Infinity = 0x1f << 10
	f16Quiet    = 1 << 9
	bf16Quiet   = 1 << 6
	// rebias is the difference of the two exponents' biases, at a float32's exponent.
	rebias = (127 - 15) << 23
)

// F16From rounds f to the nearest F16, and ties to even. What is too large becomes infinite.
func F16From(f float32) F16 {
	bits := math.Float32bits(f)
	sign, abs := F16(bits&f32Sign>>16), bits&^f32Sign
	switch {
	case abs > f32Infinity:
		return sign | f16Infinity | f16Quiet | F16(abs>>13&0x3ff)
	case abs < rebias+1<<23: // subnormal, so a multiple of 2^-24
		return sign | F16(math.RoundToEven(math.Abs(float64(f))*0x1p24))
	}
	return sign | F16(min(shiftToEven(abs-rebias, 13), f16Infinity))
}

// Float32 returns h's exact value.
func (h F16) Float32() float32 {
	sign, abs := uint32(h)<<16&f32Sign, uint32(h)&0x7fff
	switch {
	case abs >= f16Infinity:
		return math.Float32frombits(sign | f32Infinity | abs<<13)
	case abs < 1<<10:
		return math.Float32frombits(sign | math.Float32bits(float32(abs)*0x1p-24))
	}
	return math.Float32frombits(sign | (abs<<13 + rebias))
}

// BF16From rounds f to the nearest BF16, and ties to even. What is too large becomes infinite.
func BF16From(f float32) BF16 {
	bits := math.Float32bits(f)
	if bits&^f32Sign > f32Infinity { // rounding could make a NaN infinite
		return BF16(bits>>16) | bf16Quiet
	}
	return BF16(shiftToEven(bits, 16))
}

// Float32 returns b's exact value.
func (b BF16) Float32() float32 { return math.Float32frombits(uint32(b) << 16) }

// shiftToEven drops n bits. A carry out of the fraction rightly raises the exponent.
func shiftToEven(bits uint32, n uint) uint32 {
	return (bits + 1<<(n-1) - 1 + bits>>n&1) >> n
}
