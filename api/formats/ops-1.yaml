version: 1
ops:
  Scale:
    doc: |
      multiplies x by factor, and adds bias to each row.

      It may work in place.
    types:
      T: [float32, bfloat16]
    inputs:
      x: &rows {dtype: T, shape: [batch..., d]}
      bias: {dtype: T, shape: [d], optional: true, doc: zero if it is absent}
    attrs:
      factor: float32
    outputs:
      out: {dtype: T, shape: [batch..., d], alias: [x]}

  SumAndDifference:
    doc: Gives two results.
    types: {T: any}
    inputs: {a: *rows, b: *rows}
    outputs: {sum: *rows, difference: *rows}

  Chain:
    doc: scales x four times, so that at most two temporaries are needed at once.
    inputs:
      x: {dtype: float32, shape: [n]}
      bias: {dtype: float32, shape: [n], optional: true}
    attrs:
      factor: {type: float64, doc: for the last step}
    outputs:
      out: {dtype: float32, shape: [n], alias: [x]}
    steps:
      - first = Scale(x, nil, 2)
      - second = Scale(first, bias, 1)
      - second = Scale(second, nil, -0.5)
      - third = Scale(second, nil, 1e1)
      - out = Scale(third, nil, factor)

  Butterfly:
    doc: replaces the halves of x by their sum and their difference.
    inputs:
      x: {dtype: float32, shape: [n]}
    attrs:
      second: {type: int, doc: which half is the second}
    require: [n % 2 == 0 && n > 0]
    outputs:
      out: {dtype: float32, shape: [n], alias: [x]}
      doubled: {dtype: float32, shape: [n / 2], doc: twice the first half}
    steps:
      - halves = ops.Split(x, 0, list(n/2, n/2))
      - plus, minus = SumAndDifference(halves[1-second], halves[second])
      - doubled, _ = SumAndDifference(plus, minus)
      - out = ops.Concat(list(plus, minus), 0)

  tile:
    types:
      U: [int8, uint8]
      V: any
    inputs:
      weight: {dtype: float32, shape: [heads * size, 2]}
      images: {dtype: float32, shape: [channels(2)..., rest..., each(h), each(w)], list: true}
      masks: {dtype: bool, shape: [rest..., each(h)], list: true, optional: true}
      extra: {dtype: V, shape: [k, k], optional: true}
    attrs: {heads: int, size: int, U: dtype, grid: shape, mode: string, strict: bool}
    require:
      - rank(weight) - 1 != -len(grid)
    outputs:
      tiles: {dtype: U, shape: [max(each(h), min(w)), each(w) + prod(channels)], list: true}
      copies: {dtype: float32, shape: [grid...], list: true, count: heads, alias: [images]}

  callTile:
    inputs:
      weight: {dtype: float32, shape: [6, 2]}
      images: {dtype: float32, shape: [dims...], list: true}
    outputs:
      copies: {dtype: float32, shape: [len(images)], list: true, count: 2}
    steps:
      - _, copies = tile(weight, images, nil, nil, 2, 3, int8, list(len(images)), "call.me", true)
