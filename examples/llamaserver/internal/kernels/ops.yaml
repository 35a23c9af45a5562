ops:
  # One kernel each.

  Embed:
    doc: looks up a token's row of table.
    inputs:
      table: {dtype: float32, shape: [vocabulary, d]}
    attrs: {token: int}
    require: [token >= 0, token < vocabulary]
    outputs:
      out: {dtype: float32, shape: [d]}

  Add:
    doc: adds two vectors.
    inputs:
      a: {dtype: float32, shape: [d]}
      b: {dtype: float32, shape: [d]}
    outputs:
      out: {dtype: float32, shape: [d], alias: [a, b]}

  RMSNorm:
    doc: scales x to a root mean square of one, and multiplies it by weight.
    inputs:
      x: {dtype: float32, shape: [d]}
      weight: {dtype: float32, shape: [d]}
    attrs: {eps: float32}
    require: [d > 0]
    outputs:
      out: {dtype: float32, shape: [d], alias: [x]}

  MatVec:
    doc: multiplies a matrix by a vector.
    inputs:
      matrix: {dtype: float32, shape: [rows, columns]}
      x: {dtype: float32, shape: [columns]}
    outputs:
      out: {dtype: float32, shape: [rows]}

  SwiGLU:
    doc: multiplies x by the SiLU of gate.
    inputs:
      gate: {dtype: float32, shape: [d]}
      x: {dtype: float32, shape: [d]}
    outputs:
      out: {dtype: float32, shape: [d], alias: [gate, x]}

  Rotate:
    doc: encodes a position in each head of x, by turning pairs of its elements.
    inputs:
      x: {dtype: float32, shape: [d]}
    attrs: {position: int, headSize: int}
    require: [headSize > 0, headSize % 2 == 0, d % headSize == 0]
    outputs:
      out: {dtype: float32, shape: [d], alias: [x]}

  Attend:
    doc: averages one layer's cached values, by how well their keys match each head of query.
    inputs:
      query: {dtype: float32, shape: [d]}
      cache: {dtype: float32, shape: [positions, layers, 2, kv]}
    attrs: {layer: int, headSize: int}
    require: [positions > 0, layer >= 0, layer < layers, headSize > 0, kv > 0, kv % headSize == 0, d % kv == 0]
    outputs:
      out: {dtype: float32, shape: [d]}

  ArgMax:
    doc: finds the index of the first largest element.
    inputs:
      x: {dtype: float32, shape: [d]}
    require: [d > 0, d <= 2147483647]
    outputs:
      index: {dtype: int32, shape: [1]}

  # Several steps each.

  Project:
    doc: makes the query, key and value of one position.
    inputs:
      x: {dtype: float32, shape: [d]}
      norm: {dtype: float32, shape: [d]}
      wq: {dtype: float32, shape: [d, d]}
      wk: {dtype: float32, shape: [kv, d]}
      wv: {dtype: float32, shape: [kv, d]}
    attrs: {position: int, headSize: int}
    outputs:
      query: {dtype: float32, shape: [d]}
      key: {dtype: float32, shape: [kv]}
      value: {dtype: float32, shape: [kv]}
    steps:
      - normed = RMSNorm(x, norm, 1e-5)
      - plainQuery = MatVec(wq, normed)
      - query = Rotate(plainQuery, position, headSize)
      - plainKey = MatVec(wk, normed)
      - key = Rotate(plainKey, position, headSize)
      - value = MatVec(wv, normed)

  Attention:
    doc: adds to x what query finds in one layer of the cache.
    inputs:
      x: {dtype: float32, shape: [d]}
      query: {dtype: float32, shape: [d]}
      cache: {dtype: float32, shape: [positions, layers, 2, kv]}
      mix: {dtype: float32, shape: [d, d]}
    attrs: {layer: int, headSize: int}
    outputs:
      out: {dtype: float32, shape: [d], alias: [x]}
    steps:
      - found = Attend(query, cache, layer, headSize)
      - mixed = MatVec(mix, found)
      - out = Add(x, mixed)

  FeedForward:
    doc: adds to x the output of a layer's gated network.
    inputs:
      x: {dtype: float32, shape: [d]}
      norm: {dtype: float32, shape: [d]}
      gate: {dtype: float32, shape: [hidden, d]}
      up: {dtype: float32, shape: [hidden, d]}
      down: {dtype: float32, shape: [d, hidden]}
    outputs:
      out: {dtype: float32, shape: [d], alias: [x]}
    steps:
      - normed = RMSNorm(x, norm, 1e-5)
      - gates = MatVec(gate, normed)
      - wide = MatVec(up, normed)
      - gated = SwiGLU(gates, wide)
      - narrow = MatVec(down, gated)
      - out = Add(x, narrow)

  Predict:
    doc: chooses the likeliest next token.
    inputs:
      x: {dtype: float32, shape: [d]}
      norm: {dtype: float32, shape: [d]}
      classifier: {dtype: float32, shape: [vocabulary, d]}
    outputs:
      token: {dtype: int32, shape: [1]}
    steps:
      - normed = RMSNorm(x, norm, 1e-5)
      - logits = MatVec(classifier, normed)
      - token = ArgMax(logits)
