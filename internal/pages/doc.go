// Package pages keeps track of physical memory: where it is at home, where else it is
// mapped, and who had it last.
//
// A [Page] is one handle of the driver's, mapped at its home address. A [Table] lists
// pages, and lays out which idle ones to string together for a buffer that no one place
// can hold. A [Range] is the reserved addresses at which they are then mapped a second
// time. [Owners] remembers whose bytes each address may hold.
//
// Which parts of a page are idle, and what work may still touch them, is known to the
// heap, by home address. The heap's locks guard tables and ranges; Owners has its own.
package pages
