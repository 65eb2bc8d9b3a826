// Package text formats numbers, commands and untrusted bytes for people.
package text

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Size prints a byte count in binary units.
func Size(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	value, unit := float64(n)/1024, 0
	for value >= 1024 && unit < 5 {
		value /= 1024
		unit++
	}
	return fmt.Sprintf("%.1f %ciB", value, "KMGTPE"[unit])
}

// Count prints a number with its noun: "1 entry", "2 entries".
func Count(n int, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "ry") || strings.HasSuffix(noun, "py"):
		noun = noun[:len(noun)-1] + "ies"
	case strings.HasSuffix(noun, "s") || strings.HasSuffix(noun, "x"):
		noun += "es"
	default:
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// List joins items as a sentence does, naming at most limit of them.
func List(items []string, limit int) string {
	switch n := len(items); {
	case n > limit:
		return fmt.Sprintf("%s and %d more", strings.Join(items[:limit], ", "), n-limit)
	case n > 1:
		return strings.Join(items[:n-1], ", ") + " and " + items[n-1]
	}
	return strings.Join(items, "")
}

// Map applies f to each item.
func Map[T, U any](items []T, f func(T) U) []U {
	out := make([]U, len(items))
	for i, item := range items {
		out[i] = f(item)
	}
	return out
}

// Safe escapes what a terminal would act on, line breaks included.
func Safe(s string) string { return escape(s, "") }

// SafeBlock is Safe for text of several lines: it keeps line breaks and tabs.
func SafeBlock(s string) string { return escape(s, "\n\t") }

func escape(s, keep string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		if (r == utf8.RuneError && n == 1 || !unicode.IsPrint(r)) && !strings.ContainsRune(keep, r) {
			for _, b := range []byte(s[:n]) {
				fmt.Fprintf(&out, `\x%02x`, b)
			}
		} else {
			out.WriteString(s[:n])
		}
		s = s[n:]
	}
	return out.String()
}

// Quote makes one shell word.
func Quote(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-"
	if word != "" && strings.Trim(word, plain) == "" {
		return word
	}
	// What a page would escape must be in the quotes in which a shell reads the escapes back.
	if Safe(word) != word {
		return "$'" + Safe(strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(word)) + "'"
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// Shell joins words into a command that can be pasted.
func Shell(words ...string) string { return strings.Join(Map(words, Quote), " ") }

// Remote is how the operator reaches other hosts. The command line sets it once, so that advice works when pasted.
var Remote struct {
	// SSH is the client's command line, or empty for ssh.
	SSH      string
	Sudo     bool
	Binaries []string
}

// Rescue is a command line of this tool.
func Rescue(args ...string) string {
	has := func(part string) bool {
		return slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, part) })
	}
	var flags []string
	if Remote.SSH != "" && !has("--ssh-command") {
		flags = append(flags, "--ssh-command", Remote.SSH)
	}
	if Remote.Sudo && !has("--sudo") {
		flags = append(flags, "--sudo")
	}
	for _, binary := range Remote.Binaries {
		if !has("--remote-binary") {
			flags = append(flags, "--remote-binary", binary)
		}
	}
	if !has("ssh://") && !slices.Contains(args, "apply") {
		flags = nil
	}
	return "etcd-rescue " + Shell(slices.Concat(args, flags)...)
}

// If returns a pointer to value, or nil if it is not known. JSON shows nil as null.
func If[T any](known bool, value T) *T {
	if !known {
		return nil
	}
	return &value
}

// Exact returns the bytes of a key that a JSON string cannot hold, for a base64 field beside it, or else nil.
func Exact(key string) []byte {
	if utf8.ValidString(key) {
		return nil
	}
	return []byte(key)
}

// AllExact is Exact for a list: it returns every key if any needs it.
func AllExact(keys []string) [][]byte {
	if !slices.ContainsFunc(keys, func(key string) bool { return !utf8.ValidString(key) }) {
		return nil
	}
	return Map(keys, func(key string) []byte { return []byte(key) })
}

// NoFlag writes a path so that a command line does not take it for a flag.
func NoFlag(path string) string {
	if strings.HasPrefix(path, "-") {
		return "./" + path
	}
	return path
}
