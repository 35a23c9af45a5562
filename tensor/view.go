package tensor

import "slices"

// Rows returns a view of count entries of the first dimension, from start on.
// Work on two views of one tensor is ordered as if on the same bytes.
func (t Tensor) Rows(start, count int64) (Tensor, error) {
	if !t.IsZero() && t.rank > 0 && (start < 0 || count < 0 || count > t.dims[0]-start) {
		return Tensor{}, invalid("%s has no %d rows from row %d on", t.String(), count, start)
	}
	view, size, err := t.withRows(count)
	if err != nil || t.Size() == 0 {
		return view, err
	}
	return view.over(t.buffer.Slice(t.Size()/t.dims[0]*start, size))
}

// Row returns a view of one entry of the first dimension, without that dimension.
func (t Tensor) Row(i int64) (Tensor, error) {
	if !t.IsZero() && t.rank > 0 && (i < 0 || i >= t.dims[0]) {
		return Tensor{}, invalid("%s has no row %d", t.String(), i)
	}
	view, err := t.Rows(i, 1)
	if err != nil {
		return Tensor{}, err
	}
	return view.Reshape(view.dims[1:view.rank]...)
}

// withRows describes t with another first dimension.
func (t Tensor) withRows(rows int64) (Tensor, int64, error) {
	if t.IsZero() {
		return Tensor{}, 0, errZeroTensor
	}
	if t.rank == 0 {
		return Tensor{}, 0, invalid("a scalar has no rows")
	}
	t.dims[0] = rows
	return describe(t.pool, t.dtype, t.dims[:t.rank])
}

// Reshape returns the same elements in another shape. One dimension may be -1,
// for whatever the others leave. The result is freed as t is.
func (t Tensor) Reshape(shape ...int64) (Tensor, error) {
	if t.IsZero() {
		return Tensor{}, errZeroTensor
	}
	var room [MaxRank]int64
	dims := append(Shape(room[:0]), shape...)
	if open := slices.Index(dims, -1); open >= 0 {
		if slices.Contains(dims[open+1:], -1) {
			return Tensor{}, invalid("shape %s leaves more than one dimension open", dims.String())
		}
		dims[open] = 1
		rest, err := dims.Size(t.dtype)
		if err != nil {
			return Tensor{}, err
		}
		if rest == 0 {
			return Tensor{}, invalid("shape %s leaves a dimension open beside a zero, so any length would do", Shape(shape).String())
		}
		dims[open] = t.Size() / rest
	}
	view, size, err := describe(t.pool, t.dtype, dims)
	if err == nil && size != t.Size() {
		err = invalid("%s cannot take the shape %s", t.String(), Shape(shape).String())
	}
	return view.over(t.buffer, err)
}

// Bitcast returns the same bytes as elements of another type. If that is of
// another size, the last dimension changes to suit. The result is freed as t is.
func (t Tensor) Bitcast(dtype DType) (Tensor, error) {
	if t.IsZero() {
		return Tensor{}, errZeroTensor
	}
	dims := t.dims
	if from, to := t.dtype.Size(), dtype.Size(); from != to && to != 0 {
		if t.rank == 0 || t.Dim(-1)*from%to != 0 {
			return Tensor{}, invalid("%s has no last dimension that holds a whole number of %s", t.String(), dtype)
		}
		dims[t.rank-1] = t.Dim(-1) * from / to
	}
	view, size, err := describe(t.pool, dtype, dims[:t.rank])
	if err == nil && size > 0 {
		err = checkAlignment(t.Addr(), dtype)
	}
	return view.over(t.buffer, err)
}
