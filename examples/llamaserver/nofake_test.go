//go:build !fake || !cgo

package main

var backends = []backend{host}
