package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
)

// Question is what an operation on another host may ask of its caller, which so keeps a secret to itself. The
// operation's input stream ends when it asks.
type Question[Request, Result any] struct {
	// Name tells it from other questions.
	Name string
}

// AnswerWith has this machine answer the question for a host. Call it before any operation runs there.
func (q Question[Request, Result]) AnswerWith(h *Host, answer func(Request) Result) {
	if h.remote == nil {
		return
	}
	h.remote.answers[q.Name] = func(encoded []byte) ([]byte, error) {
		request, err := decode[Request](encoded)
		if err != nil {
			return nil, err
		}
		return encode(answer(request))
	}
}

// Ask puts the question to the caller of the operation that was given ctx.
func (q Question[Request, Result]) Ask(ctx context.Context, request Request) (result Result, err error) {
	c, called := ctx.Value(callerKey{}).(*caller)
	if !called {
		return result, errors.New("there is no caller to ask for " + q.Name)
	}
	encoded, err := encode(request)
	if err == nil {
		encoded, err = c.ask(q.Name, encoded)
	}
	if err != nil {
		return result, err
	}
	return decode[Result](encoded)
}

type callerKey struct{}

// caller is the other end of the call that an agent is serving.
type caller struct {
	mu    sync.Mutex
	link  *link
	input *frameReader
}

func (c *caller) ask(name string, request []byte) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, err := io.Copy(io.Discard, c.input); err != nil { // the caller listens only once it has sent all of that
		return nil, err
	}
	if err := c.link.send(frame{Op: name, Data: request}); err != nil {
		return nil, err
	}
	reply, open := <-c.input.frames
	if !open {
		return nil, io.ErrUnexpectedEOF
	}
	return reply.Data, nil
}

// reply answers a question that has come in the middle of a call.
func (c *connection) reply(question frame) error {
	answer := c.answers[question.Op]
	if answer == nil {
		return fmt.Errorf("it asked for %q, which it was not offered", question.Op)
	}
	data, err := answer(question.Data)
	if err != nil {
		return err
	}
	return c.link.send(frame{End: true, Data: data})
}
