// Package shell quotes and splits words as a POSIX shell does, and describes commands for the operator to run.
package shell

import (
	"errors"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// Split splits a line as a shell would, without expanding anything.
func Split(line string) ([]string, error) {
	var words []string
	var word strings.Builder
	var quote byte
	open := false
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case c == quote:
			quote = 0
		case c == '\\' && quote != '\'' && i+1 < len(line) && (quote == 0 || strings.IndexByte("\"\\$`\n", line[i+1]) >= 0):
			if i++; line[i] != '\n' {
				word.WriteByte(line[i])
				open = true
			}
		case quote != 0:
			word.WriteByte(c)
		case c == '"' || c == '\'':
			quote, open = c, true
		case c == '#' && !open:
			for i < len(line) && line[i] != '\n' {
				i++
			}
		case c == ' ' || c == '\t' || c == '\n':
			if open {
				words, open = append(words, word.String()), false
				word.Reset()
			}
		default:
			word.WriteByte(c)
			open = true
		}
	}
	if open {
		words = append(words, word.String())
	}
	if quote != 0 {
		return words, errors.New("a quote is not closed")
	}
	return words, nil
}

// Quote makes one shell word.
func Quote(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-"
	if word != "" && strings.Trim(word, plain) == "" {
		return word
	}
	// What a page would escape must be in the quotes in which a shell reads the escapes back.
	if prose.Safe(word) != word {
		return "$'" + prose.Safe(strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(word)) + "'"
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// Join joins words into a command that can be pasted.
func Join(words ...string) string { return strings.Join(xslices.Map(words, Quote), " ") }

// NoFlag writes a path so that a command line does not take it for a flag.
func NoFlag(path string) string {
	if strings.HasPrefix(path, "-") {
		return "./" + path
	}
	return path
}
