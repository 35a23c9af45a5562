//go:build !cgo

package main

func unbufferCStdout() {}
