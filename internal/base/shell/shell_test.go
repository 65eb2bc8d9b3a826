package shell_test

import (
	"os/exec"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// A page escapes all that it prints, so a word must come through that too.
func TestQuotedWordSurvivesThePageAndTheShell(t *testing.T) {
	for _, word := range []string{"", "#a", "a b", "it's", "$HOME`x`*", `a\x0ab`, "a\nb\n", "caf\xe9a", "\x1b[2J'\\", "a\u00a0b", "日本"} {
		printed := prose.Safe(shell.Quote(word))
		if got, err := exec.Command("bash", "-c", "printf %s "+printed).Output(); err != nil || string(got) != word {
			t.Errorf("%q is printed as %s, which bash reads as %q: %v", word, printed, got, err)
		}
	}
}

func TestSplit(t *testing.T) {
	for _, c := range []struct {
		line     string
		want     []string
		unclosed bool
	}{
		{line: ""},
		{line: ` ssh  -i 'my key' -o "User=a b" ''`, want: []string{"ssh", "-i", "my key", "-o", "User=a b", ""}},
		{line: `a\ b "\$x\n" '\'`, want: []string{"a b", `$x\n`, `\`}},
		{line: "a \\\n  b\\\nc", want: []string{"a", "bc"}},
		{line: "a # don't\nb", want: []string{"a", "b"}},
		{line: `a#b "c #d" \#e f\ #g`, want: []string{"a#b", "c #d", "#e", "f #g"}},
		{line: `C:\`, want: []string{`C:\`}},
		{line: `a "b #c`, want: []string{"a", "b #c"}, unclosed: true},
		{line: `it's here`, want: []string{"its here"}, unclosed: true},
	} {
		if got, err := shell.Split(c.line); !slices.Equal(got, c.want) || (err != nil) != c.unclosed {
			t.Errorf("%q: got %q and %v, want %q", c.line, got, err, c.want)
		}
	}
}
