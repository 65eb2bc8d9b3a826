package remote

import (
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

func TestSSHCommandLine(t *testing.T) {
	const options = "-T|-o|ServerAliveInterval=15|-o|ServerAliveCountMax=4"
	for _, c := range []struct {
		ssh  SSH
		to   Address
		want string
	}{
		{SSH{}, cp1, "ssh|" + options + "|cp1|sh -c 'id'"},
		{
			SSH{Command: []string{"tsh", "ssh"}, Sudo: true}, Address{Login: "me@fd00::1", Port: "2222"},
			"tsh|ssh|" + options + "|-p|2222|me@fd00::1|sudo -n sh -c 'id'",
		},
	} {
		if got := strings.Join(c.ssh.commandLine(c.to, "id"), "|"); got != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
	if strings.ContainsAny(bootstrap, "'\\\n") {
		t.Error("bootstrap would not come through the quotes around it")
	}
}

func TestClientThatFailsIsQuoted(t *testing.T) {
	client := SSH{Command: []string{"sh", "-c", "echo sudo: a password >&2; echo is required >&2"}}
	_, err := Dialer{Transport: client, Binaries: []string{"unused"}}.Dial(t.Context(), cp1)
	if err == nil || err.Error() != "cannot use cp1: sudo: a password is required" {
		t.Fatalf("got %v", err)
	}
	if got := errs.From(err).Details; !slices.Equal(got, []string{"--sudo needs sudo to work there without a password."}) {
		t.Errorf("the advice is %q", got)
	}
}
