package remote

import (
	"io"
	"testing"
	"time"
)

func TestParse(t *testing.T) {
	for name, want := range map[string]Address{
		"dir":                       {Path: "dir"},
		"ssh://cp1":                 {Login: "cp1"},
		"ssh://me@cp1:2222/a b/%20": {"me@cp1", "2222", "/a b/%20"},
		"ssh://me@[fd00::1]:22/x:y": {"me@fd00::1", "22", "/x:y"},
		"ssh://[fd00::1]/x@y":       {Login: "fd00::1", Path: "/x@y"},
	} {
		if got, err := Parse(name); err != nil || got != want || got.On(got.Path) != name {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	for _, name := range []string{"ssh:///x", "ssh://cp1:var/lib", "ssh://cp1:70000/x", "ssh://-v/x", "ssh://me@/x"} {
		if got, err := Parse(name); err == nil {
			t.Errorf("%s is taken for %+v", name, got)
		}
	}
}

func TestAgentEndsOnlyWhenItsCallerGoesSilent(t *testing.T) {
	patience = 500 * time.Millisecond
	in, caller := io.Pipe()
	defer caller.Close()
	ended := make(chan error, 1)
	go func() { ended <- Serve(t.Context(), in, io.Discard) }()

	// The link dies without the agent's end of it being closed.
	network, w := io.Pipe()
	go func() { _, _ = io.Copy(caller, network) }()
	go newLink(nil, w).keepAlive(10 * time.Millisecond)
	select {
	case err := <-ended:
		t.Fatalf("it left an idle caller: %v", err)
	case <-time.After(3 * patience):
	}
	network.Close()
	select {
	case <-ended:
	case <-time.After(20 * patience):
		t.Fatal("it waits for ever")
	}
}
