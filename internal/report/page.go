// Package report prints results for people and for programs. Every string that it is given is escaped, so that no byte
// from a source reaches a terminal as a control code.
package report

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

// width is where prose wraps. Commands never do, so that they can be pasted.
const width = 100

// Page is text on its way out. A write error shows at Flush.
type Page struct{ out *bufio.Writer }

// NewPage starts a page.
func NewPage(w io.Writer) *Page { return &Page{bufio.NewWriter(w)} }

// Flush writes out what is left.
func (p *Page) Flush() error { return p.out.Flush() }

func (p *Page) raw(s string) { _, _ = p.out.WriteString(s) } // bufio keeps the error for Flush

// Linef prints one line as it is.
func (p *Page) Linef(format string, args ...any) {
	p.raw(text.Safe(fmt.Sprintf(format, args...)) + "\n")
}

// Block prints text of several lines.
func (p *Page) Block(s string) { p.raw(text.SafeBlock(strings.TrimSuffix(s, "\n")) + "\n") }

// Gap prints an empty line.
func (p *Page) Gap() { p.raw("\n") }

// Prose wraps a paragraph, with its later lines under the end of the label.
func (p *Page) Prose(label, paragraph string) {
	indent := utf8.RuneCountInString(label)
	line, length := label, indent
	for word := range strings.SplitSeq(text.Safe(paragraph), " ") {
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
		p.Linef("  %s", command)
	}
}

// Table prints rows in columns.
func (p *Page) Table(rows [][]string) {
	table := tabwriter.NewWriter(p.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(text.Map(row, text.Safe), "\t"))
	}
	_ = table.Flush() // as for raw
}

// Columns keeps the named columns of a table.
func Columns(rows [][]string, names ...string) [][]string {
	return text.Map(rows, func(row []string) []string {
		return text.Map(names, func(name string) string { return row[slices.Index(rows[0], name)] })
	})
}

// Row makes a table row.
func Row(cells ...any) []string {
	return text.Map(cells, func(cell any) string { return fmt.Sprint(cell) })
}

// Or shows a value that may be unknown.
func Or[T any](value *T) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprint(*value)
}

// JSON prints one document.
func JSON[T any](w io.Writer, value T) error {
	var buf strings.Builder
	out := json.NewEncoder(&buf)
	out.SetEscapeHTML(false)
	out.SetIndent("", "  ")
	if err := out.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(w, tame(buf.String()))
	return err
}

// tame escapes the control codes that JSON allows bare: DEL and the C1 range, on which terminals act too.
func tame(document string) string {
	wild := func(r rune) bool { return r >= 0x7f && r <= 0x9f }
	if !strings.ContainsFunc(document, wild) {
		return document
	}
	var out strings.Builder
	for _, r := range document {
		if wild(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// Stream prints a document whose last field is a list that may be too long to hold. head must have a field.
func Stream[Head, Item any](w io.Writer, head Head, field string, produce func(emit func(Item)) error) error {
	p := NewPage(w)
	data, err := json.MarshalIndent(head, "", "  ")
	if err != nil {
		return err
	}
	p.raw(fmt.Sprintf("%s,\n  %q: [", strings.TrimSuffix(tame(string(data)), "\n}"), field))
	separator := "\n    "
	failed := produce(func(item Item) {
		data, problem := json.Marshal(item)
		err = cmp.Or(err, problem)
		p.raw(separator + tame(string(data)))
		separator = ",\n    "
	})
	if err = cmp.Or(failed, err); err != nil {
		return err
	}
	p.raw("\n  ]\n}\n")
	return p.Flush()
}

// Error prints a failure: its cause, what follows from it, and what to run.
func Error(w io.Writer, err error) {
	p, failure := NewPage(w), fail.From(err)
	label := "error: "
	if failure.Kind == fail.Refused {
		label = "refused: "
	}
	// The cause stays on one line, for logs and for grep.
	p.Linef("%s%s", label, strings.ReplaceAll(failure.Cause, "\n", "; "))
	p.List("  ", failure.Details)
	p.Commands("Next:", failure.Next)
	_ = p.Flush() // there is nowhere left to report to
}
