// Package jsonout writes the JSON documents that commands print, and holds the conventions that they share.
package jsonout

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"strings"
)

// Write prints one document.
func Write[T any](w io.Writer, value T) error {
	document, err := newPrinter("").print(value)
	if err == nil {
		_, err = io.WriteString(w, document+"\n")
	}
	return err
}

// WriteFilled prints a document in which a list is empty, as if it held some items. The list is the first field with its
// name among those at a depth, where the document's own are at 1.
func WriteFilled[T, Item any](w io.Writer, value T, field string, depth int, items iter.Seq[Item]) error {
	document, err := newPrinter("").print(value)
	if err != nil {
		return err
	}
	margin := strings.Repeat(indent, depth)
	opening := fmt.Sprintf("\n%s%q: [", margin, field)
	before, after, found := strings.Cut(document, opening+"]")
	if !found {
		return fmt.Errorf("the document has no empty list named %s", field)
	}
	out := bufio.NewWriter(w) // it keeps a write error for Flush
	fmt.Fprint(out, before, opening)
	printer, separator, closing := newPrinter(margin+indent), "\n", "]"
	for item := range items {
		text, err := printer.print(item)
		if err != nil {
			return err
		}
		fmt.Fprint(out, separator, margin, indent, text)
		separator, closing = ",\n", "\n"+margin+"]"
	}
	fmt.Fprint(out, closing, after, "\n")
	return out.Flush()
}

const indent = "  "

type printer struct {
	text    strings.Builder
	encoder *json.Encoder
}

// newPrinter starts every line but the first with a margin.
func newPrinter(margin string) *printer {
	p := &printer{}
	p.encoder = json.NewEncoder(&p.text)
	p.encoder.SetEscapeHTML(false)
	p.encoder.SetIndent(margin, indent)
	return p
}

func (p *printer) print(value any) (string, error) {
	p.text.Reset()
	err := p.encoder.Encode(value)
	return escapeControls(strings.TrimSuffix(p.text.String(), "\n")), err
}

// escapeControls escapes the control codes that JSON allows bare: DEL and the C1 range, on which terminals act too.
func escapeControls(document string) string {
	isControl := func(r rune) bool { return r >= 0x7f && r <= 0x9f }
	if !strings.ContainsFunc(document, isControl) {
		return document
	}
	var out strings.Builder
	for _, r := range document {
		if isControl(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// Stream prints a document whose last field is a list that may be too long to hold. head must have a field.
func Stream[Head, Item any](w io.Writer, head Head, field string, produce func(emit func(Item)) error) error {
	out := bufio.NewWriter(w) // it keeps a write error for Flush
	data, err := json.MarshalIndent(head, "", "  ")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s,\n  %q: [", strings.TrimSuffix(escapeControls(string(data)), "\n}"), field)
	separator := "\n    "
	failed := produce(func(item Item) {
		data, problem := json.Marshal(item)
		err = cmp.Or(err, problem)
		fmt.Fprint(out, separator, escapeControls(string(data)))
		separator = ",\n    "
	})
	if err = cmp.Or(failed, err); err != nil {
		return err
	}
	fmt.Fprint(out, "\n  ]\n}\n")
	return out.Flush()
}
