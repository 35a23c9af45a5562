//go:build cgo

package main

// #include <stdio.h>
import "C"

// unbufferCStdout keeps a plugin's last words: neither os.Exit nor a crash
// flushes C's buffers.
func unbufferCStdout() { C.setvbuf(C.stdout, nil, C._IONBF, 0) }
