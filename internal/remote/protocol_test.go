package remote

import (
	"bytes"
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
)

func TestAgentEndsOnlyWhenItsCallerGoesSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, caller := io.Pipe()
		ended := make(chan error, 1)
		go func() { ended <- Serve(t.Context(), in, io.Discard) }()

		// The link dies without the agent's end of it being closed.
		network, w := io.Pipe()
		go func() { _, _ = io.Copy(caller, network) }()
		go newLink(nil, w).keepAlive(aliveEvery)
		select {
		case err := <-ended:
			t.Fatalf("it left an idle caller: %v", err)
		case <-time.After(time.Hour):
		}
		network.Close()
		select {
		case err := <-ended:
			if err == nil {
				t.Error("it ended as if the caller had hung up")
			}
		case <-time.After(2 * time.Minute):
			t.Error("it waits for ever")
		}
		caller.Close()
	})
}

var upperOp = Define("test-upper", func(_ context.Context, s *Session, name string) (string, error) {
	if name == "refuse" {
		return "", errs.Refusef(errs.InUse, "it is in use").Because("Stop it.")
	}
	data, err := io.ReadAll(s.In)
	if err == nil {
		_, err = s.Out.Write(bytes.ToUpper(data))
	}
	return name, err
})

func TestOperationGivesTheSameAnswersOnEveryHost(t *testing.T) {
	far, err := Dialer{Transport: &fakeHost{}, Binaries: []string{ownFile(t)}}.Dial(t.Context(), cp1)
	if err != nil {
		t.Fatal(err)
	}
	defer far.Close()
	const notUTF8, size = "caf\xe9", 3*chunkSize + 1
	for h, prefix := range map[*Host]string{Local(): "", far: "on cp1: "} {
		// Input that a failed call leaves unread must not reach the next one.
		_, err := upperOp.Stream(t.Context(), h, "refuse", strings.NewReader("unread"), io.Discard)
		if got := errs.From(err); got.Cause != prefix+"it is in use" || got.Code != errs.InUse || len(got.Details) != 1 {
			t.Errorf("the refusal arrives as %#v", got)
		}
		var out strings.Builder
		name, err := upperOp.Stream(t.Context(), h, notUTF8, strings.NewReader(strings.Repeat("a", size)), &out)
		if err != nil || name != notUTF8 || out.String() != strings.Repeat("A", size) {
			t.Errorf("%sgot %q, %d bytes and %v", prefix, name, out.Len(), err)
		}
	}
}
