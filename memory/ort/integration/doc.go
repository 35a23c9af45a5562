// Package integration tests package ort with the real ONNX Runtime, and holds its
// examples. It is a module of its own so that sluice does not choose a version of
// github.com/yalue/onnxruntime_go for its users.
package integration
