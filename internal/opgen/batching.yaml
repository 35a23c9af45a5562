# The ops of package tensor/ops. After a change, run go generate ./tensor/ops.
ops:
  Zeros:
    doc: makes a tensor whose every element is zero.
    attrs:
      dtype: dtype
      shape: shape
    outputs:
      out: {dtype: dtype, shape: [shape...]}

  Copy:
    doc: makes a copy of x.
    types: {T: any}
    inputs:
      x: {dtype: T, shape: [dims...]}
    outputs:
      out: {dtype: T, shape: [dims...], alias: [x]}

  Concat:
    doc: >
      joins tensors along an axis, the only one along which they may differ.
      It takes one copy for each tensor and each index of the axes before that one.
    types: {T: any}
    inputs:
      xs: {dtype: T, shape: [outer(axis)..., each(n), inner...], list: true}
    attrs:
      axis: {type: int, doc: from 0}
    outputs:
      out: {dtype: T, shape: [outer..., sum(n), inner...]}

  Split:
    doc: >
      undoes [Concat], by copying x into parts of the given sizes along an axis.
      Along axis 0, [tensor.Tensor.Rows] gives views instead.
    types: {T: any}
    inputs:
      x: {dtype: T, shape: [outer(axis)..., n, inner...]}
    attrs:
      axis: {type: int, doc: from 0}
      sizes: ints
    require:
      - each(sizes) >= 0
      - sum(sizes) == n
    outputs:
      parts: {dtype: T, shape: [outer..., each(sizes), inner...], list: true}

  PadStack:
    doc: makes a batch of sequences, each padded to the length of the longest.
    types: {T: any}
    inputs:
      xs: {dtype: T, shape: [each(n), inner...], list: true}
      pad: {dtype: T, shape: [], optional: true, doc: zero if it is absent}
    attrs:
      left: {type: bool, doc: pad before each sequence instead of after it}
    outputs:
      out: {dtype: T, shape: [len(xs), max(n), inner...]}

  GatherRows:
    doc: >
      copies the given rows of x, in the given order and as often as they are given.
      It takes one copy for each run of consecutive rows.
    types: {T: any}
    inputs:
      x: {dtype: T, shape: [n, inner...]}
    attrs:
      rows: ints
    require:
      - each(rows) >= 0
      - each(rows) < n
    outputs:
      out: {dtype: T, shape: [len(rows), inner...]}
