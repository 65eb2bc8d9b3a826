// Package ui prints results for people and for programs. Every string that it is given is escaped, so that no byte
// from a source reaches a terminal as a control code.
package ui

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// width is where prose wraps. Commands never do, so that they can be pasted.
const width = 100

// Page is text on its way out. A write error shows at Flush.
type Page struct {
	out *bufio.Writer
	// terminal, if set, may be holding notes back until the verdict is out.
	terminal *Terminal
}

// NewPage starts a page.
func NewPage(w io.Writer) *Page { return &Page{out: bufio.NewWriter(w)} }

// Flush writes out what is left.
func (p *Page) Flush() error { return p.out.Flush() }

// endVerdict marks the end of what must be read first. The notes that were held back for it come next, so that the
// commands to run are still the last lines on the screen.
func (p *Page) endVerdict() {
	if p.terminal != nil {
		_ = p.out.Flush() // bufio keeps the error for Flush
		p.terminal.ReleaseNotes()
	}
}

func (p *Page) raw(s string) { _, _ = p.out.WriteString(s) } // bufio keeps the error for Flush

// Linef prints one line as it is.
func (p *Page) Linef(format string, args ...any) {
	p.raw(prose.Safe(fmt.Sprintf(format, args...)) + "\n")
}

// Block prints text of several lines.
func (p *Page) Block(s string) { p.raw(prose.SafeBlock(strings.TrimSuffix(s, "\n")) + "\n") }

// Gap prints an empty line.
func (p *Page) Gap() { p.raw("\n") }

// Prose wraps a paragraph, with its later lines under the end of the label.
func (p *Page) Prose(label, paragraph string) {
	indent := utf8.RuneCountInString(label)
	line, length := label, indent
	for word := range strings.SplitSeq(prose.Safe(paragraph), " ") {
		if n := utf8.RuneCountInString(word); length > indent && length+1+n > width {
			p.raw(line + "\n")
			line, length = strings.Repeat(" ", indent)+word, indent+n
		} else if length > indent {
			line, length = line+" "+word, length+1+n
		} else {
			line, length = line+word, length+n
		}
	}
	p.raw(line + "\n")
}

// List prints paragraphs under one label.
func (p *Page) List(label string, items []string) {
	for _, item := range items {
		p.Prose(label, item)
		label = strings.Repeat(" ", len(label))
	}
}

// Commands prints lines to paste under a heading.
func (p *Page) Commands(heading string, commands []string) {
	if len(commands) > 0 {
		p.Prose("", heading)
	}
	for _, command := range commands {
		p.command("  ", command)
	}
}

// command prints a chain on its several lines. A line end inside a word is always escaped, so the split is safe.
func (p *Page) command(indent, command string) {
	for line := range strings.SplitSeq(command, "\n") {
		p.Linef("%s%s", indent, line)
	}
}

// Table prints rows in columns.
func (p *Page) Table(rows [][]string) {
	table := tabwriter.NewWriter(p.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(xslices.Map(row, prose.Safe), "\t"))
	}
	_ = table.Flush() // as for raw
}

// Columns keeps the named columns of a table.
func Columns(rows [][]string, names ...string) [][]string {
	return xslices.Map(rows, func(row []string) []string {
		return xslices.Map(names, func(name string) string { return row[slices.Index(rows[0], name)] })
	})
}

// Row makes a table row.
func Row(cells ...any) []string {
	return xslices.Map(cells, func(cell any) string { return fmt.Sprint(cell) })
}

// Or shows a value that may be unknown.
func Or[T any](value *T) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprint(*value)
}

// Either shows a yes or a no that may be unknown, in the given words.
func Either(value *bool, yes, no string) string {
	switch {
	case value == nil:
		return "-"
	case *value:
		return yes
	}
	return no
}

// position joins two named numbers, such as "index 5, revision 3". It leaves out one that is not known.
func position[A, B any](firstName string, first *A, secondName string, second *B) string {
	var parts []string
	if first != nil {
		parts = append(parts, firstName+" "+Or(first))
	}
	if second != nil {
		parts = append(parts, secondName+" "+Or(second))
	}
	return strings.Join(parts, ", ")
}
