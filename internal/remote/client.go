package remote

import (
	"bytes"
	"io"
	"os/exec"
	"sync"
	"time"
)

// clientStream is the input and output of a program on this machine, such as ssh, that runs a script on another.
type clientStream struct {
	io.Reader
	io.Writer
	hangup func() string
	advice func(said string) string
}

func (s clientStream) Hangup() string            { return s.hangup() }
func (s clientStream) Advice(said string) string { return s.advice(said) }

func startClient(cmd *exec.Cmd, advice func(said string) string) (Stream, error) {
	said := &tail{}
	cmd.Stderr, cmd.WaitDelay = said, time.Second
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	hangup := sync.OnceValue(func() string {
		stdin.Close()
		timer := time.AfterFunc(3*time.Second, func() { _ = cmd.Process.Kill() }) // it may have just exited
		defer timer.Stop()
		_ = cmd.Wait() // what it said tells more than its exit code
		return said.String()
	})
	return clientStream{stdout, stdin, hangup, advice}, nil
}

// tail keeps the end of what a client says.
type tail struct {
	mu  sync.Mutex
	buf []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buf = append(t.buf, p...)
	t.buf = t.buf[max(0, len(t.buf)-2000):]
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(bytes.Join(bytes.Fields(t.buf), []byte(" ")))
}
