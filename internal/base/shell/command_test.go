package shell_test

import (
	"os/exec"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

func TestFormat(t *testing.T) {
	on := func(c shell.Command) shell.Command {
		c.Login, c.Port = "me@cp1", "2222"
		return c
	}
	const flags = " --ssh-command 'ssh -i key' --sudo --remote-binary arm"
	remote := shell.Remote{SSH: "ssh -i key", Sudo: true, Binaries: []string{"arm"}}
	for _, c := range []struct {
		command shell.Command
		want    string
	}{
		{shell.Comment("then:"), "# then:"},
		{shell.Run("mkdir", "a b").And("mv", "x", "y"), "mkdir 'a b' && mv x y"},
		{on(shell.Run("mkdir", "d").And("mv", "x", "d")), "ssh -i key -p 2222 me@cp1 'sudo mkdir d && sudo mv x d'"},
		{on(shell.Run("rmdir", "a && b")), `ssh -i key -p 2222 me@cp1 'sudo rmdir '\''a && b'\'''`},
		{shell.Rescue("diagnose", "m1"), "etcd-rescue diagnose m1"},
		{shell.Rescue("diagnose", "copies/ssh://cp1"), "etcd-rescue diagnose copies/ssh://cp1"},
		{shell.Rescue("diagnose", "ssh://cp1"), "etcd-rescue diagnose ssh://cp1" + flags},
		{shell.Rescue("diagnose", "ssh://cp1/no--sudo"), "etcd-rescue diagnose ssh://cp1/no--sudo" + flags},
		{shell.Rescue("restore", "m1=ssh://cp1"), "etcd-rescue restore m1=ssh://cp1" + flags},
		{shell.Rescue("apply", "plan.json"), "etcd-rescue apply plan.json" + flags},
		{
			shell.Rescue("export", "ssh://cp1", "--sudo", "--ssh-command=tsh"),
			"etcd-rescue export ssh://cp1 --sudo --ssh-command=tsh --remote-binary arm",
		},
	} {
		if got := remote.Format(c.command); got != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}

func TestAChainStopsAtTheFirstFailure(t *testing.T) {
	chain := shell.Chain(shell.Run("echo", "a"), shell.Comment("then\necho x"), shell.Run("false"), shell.Run("echo", "b"), shell.Comment("end"))
	out, err := exec.Command("sh", "-c", chain.String()).Output()
	if string(out) != "a\n" || err == nil {
		t.Errorf("%s\nprinted %q, and ended with %v", chain, out, err)
	}
}
