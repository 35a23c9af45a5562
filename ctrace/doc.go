// Package ctrace makes a crash in C code show its C frames, with function,
// file and line where the library has them. Import it for that effect alone,
// from a main package:
//
//	import _ "github.com/sluice/sluice/ctrace"
//
// A process can have one traceback hook. If another package, such as cgosymbolizer,
// has installed one already, this package does nothing. No other package of sluice
// that can be imported installs one.
//
// The stack is unwound only on a signal that ends the process. A CPU profile
// records just the interrupted C function, which takes no lock and cannot hang.
// With SLUICE_CTRACE=pc in the environment, a crash does the same.
//
// Files, lines and static functions come from gcc's libbacktrace. The build tag
// nolibbacktrace does without it, and names only exported functions. With
// CGO_ENABLED=0 the package is empty.
package ctrace
