// Package jsonout writes the JSON documents that commands print, and holds the conventions that they share.
package jsonout

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
)

// Write prints one document.
func Write[T any](w io.Writer, value T) error {
	var buf strings.Builder
	out := json.NewEncoder(&buf)
	out.SetEscapeHTML(false)
	out.SetIndent("", "  ")
	if err := out.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(w, escapeControls(buf.String()))
	return err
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
