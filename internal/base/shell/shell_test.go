package shell_test

import (
	"os/exec"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

// A page escapes all that it prints, so a word must come through that too.
func TestQuotedWordSurvivesThePageAndTheShell(t *testing.T) {
	for _, word := range []string{"", "a b", "it's", "$HOME`x`*", `a\x0ab`, "a\nb\n", "caf\xe9a", "\x1b[2J'\\", "a\u00a0b", "日本"} {
		printed := prose.Safe(shell.Quote(word))
		if got, err := exec.Command("bash", "-c", "printf %s "+printed).Output(); err != nil || string(got) != word {
			t.Errorf("%q is printed as %s, which bash reads as %q: %v", word, printed, got, err)
		}
	}
}
