// Package sample is generated from a table that uses every feature. Its
// ops_gen.go is the generator's golden file, and its tests run that code.
package sample

//go:generate go run ../../../cmd/opgen ops.yaml
