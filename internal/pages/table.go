package pages

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/backing"
)

// Span is a range of addresses.
type Span = backing.Span

// Page is a handle with its home.
type Page struct {
	Span
	Handle *backing.Handle
	// Segment is the first address of the home's segment. Neighbours in two segments
	// cannot be one block.
	Segment uint64

	ranges []*Range
	alias  bool
}

// Alias returns the page as a table of other addresses sees it. The ranges that map an
// alias are not noted in the original, so they must be unmapped of their own accord.
func (p *Page) Alias(addr, segment uint64) *Page {
	return &Page{Span: Span{Addr: addr, Size: p.Size}, Handle: p.Handle, Segment: segment, alias: true}
}

// Ranges returns those that map the page, valid until one is made or dropped.
func (p *Page) Ranges() []*Range { return p.ranges }

// Handles returns those of pages, in order.
func Handles(pages []*Page) []*backing.Handle {
	handles := make([]*backing.Handle, len(pages))
	for i, p := range pages {
		handles[i] = p.Handle
	}
	return handles
}

// TotalSize sums the sizes of pages.
func TotalSize(pages []*Page) (size int64) {
	for _, p := range pages {
		size += p.Size
	}
	return size
}

// Table is a set of pages. The zero Table is empty.
type Table struct {
	pages []*Page // in address order
}

// index returns that of the first page that starts at addr or above.
func (t *Table) index(addr uint64) int {
	i, _ := slices.BinarySearchFunc(t.pages, addr, func(p *Page, addr uint64) int { return cmp.Compare(p.Addr, addr) })
	return i
}

// Add takes a page whose home no other has.
func (t *Table) Add(p *Page) { t.pages = slices.Insert(t.pages, t.index(p.Addr), p) }

// All returns the pages in address order, valid until the table changes.
func (t *Table) All() []*Page { return t.pages }

// Meeting is All for those that have some address of r.
func (t *Table) Meeting(r Span) []*Page {
	from, to := t.meeting(r)
	return t.pages[from:to]
}

func (t *Table) meeting(r Span) (from, to int) {
	from = t.index(r.Addr)
	if from > 0 && t.pages[from-1].End() > r.Addr {
		from--
	}
	return from, t.index(r.End())
}

// Within is All for those that lie wholly in r.
func (t *Table) Within(r Span) []*Page {
	from, to := t.index(r.Addr), t.index(r.End())
	if to > from && t.pages[to-1].End() > r.End() {
		to--
	}
	return t.pages[from:to]
}

// Remove forgets the pages that have some address of r.
func (t *Table) Remove(r Span) {
	from, to := t.meeting(r)
	t.pages = slices.Delete(t.pages, from, to)
}

// Validate checks the order of the pages, and their links with ranges.
func (t *Table) Validate() error {
	var end uint64
	for _, p := range t.pages {
		if p.Addr < end || p.Size != p.Handle.Size {
			return fmt.Errorf("the page of %d bytes at %#x overlaps another, or has a handle of %d", p.Size, p.Addr, p.Handle.Size)
		}
		end = p.End()
		for _, r := range p.ranges {
			if !slices.Contains(r.pages, p) {
				return fmt.Errorf("the page at %#x lists the range at %#x, which does not map it", p.Addr, r.Addr)
			}
			if err := r.validate(); err != nil {
				return err
			}
		}
	}
	return nil
}
