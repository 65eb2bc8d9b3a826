// Package shell quotes and splits words as a POSIX shell does, and describes commands for the operator to run.
package shell

import (
	"errors"
	"regexp"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// wordOrComment matches an escaped line end, a comment or one word, so that a "#" inside a word is never matched alone.
var wordOrComment = regexp.MustCompile(`(?s)\\\n|#[^\n]*|(?:"(?:[^"\\]|\\.)*"?|'[^']*'?|\\.|[^ \t\n])+`)

// withoutComments is needed because shellquote knows of none.
func withoutComments(line string) string {
	return wordOrComment.ReplaceAllStringFunc(line, func(match string) string {
		if match[0] == '#' {
			return ""
		}
		return match
	})
}

// Split splits a line as a shell would, without expanding anything. A quote that is not closed is an error, but the
// words are returned too, with the quote running to the end.
func Split(line string) ([]string, error) {
	line = withoutComments(line)
	words, err := shellquote.Split(line)
	if errors.Is(err, shellquote.UnterminatedEscapeError) { // a backslash at the very end stands for itself
		return shellquote.Split(line + `\`)
	}
	if err == nil {
		return words, nil
	}
	for _, closing := range []string{`'`, `"`, `\"`} {
		if words, err = shellquote.Split(line + closing); err == nil {
			break
		}
	}
	return words, errors.New("a quote is not closed")
}

// Quote makes one shell word. shellquote.Join would not do: it leaves a leading "#" bare, which starts a comment, and
// leaves unprintable bytes as they are.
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
