package remote

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
)

// A call is one frame with Op set, then any data frames, then an end frame. The answer is any data frames, then an end
// frame with the result or the error. A frame with Op set among those is a Question, to which the caller sends an end frame.
type frame struct {
	Op   string
	Data []byte
	End  bool
	Err  *errs.Error
	// Alive frames come between any others, and say only that the caller is still there.
	Alive bool
}

// sshd can take hours to notice a caller that has lost its network, and the agent would hold its locks all that time.
// So the caller speaks up every aliveEvery, and an agent that hears nothing for patience ends.
const (
	aliveEvery = 5 * time.Second
	patience   = time.Minute
)

const chunkSize = 256 << 10

// link is one end of a connection.
type link struct {
	sending sync.Mutex
	out     *bufio.Writer
	encoder *gob.Encoder
	decoder *gob.Decoder
}

func newLink(r io.Reader, w io.Writer) *link {
	out := bufio.NewWriter(w)
	return &link{out: out, encoder: gob.NewEncoder(out), decoder: gob.NewDecoder(r)}
}

// keepAlive runs until the connection is closed.
func (l *link) keepAlive(every time.Duration) {
	for l.send(frame{Alive: true}) == nil {
		time.Sleep(every)
	}
}

func (l *link) send(f frame) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	if err := l.encoder.Encode(f); err != nil {
		return err
	}
	return l.out.Flush()
}

func (l *link) receive() (f frame, err error) {
	err = l.decoder.Decode(&f)
	return f, err
}

// Write sends data frames.
func (l *link) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		n := min(len(rest), chunkSize)
		if err := l.send(frame{Data: rest[:n]}); err != nil {
			return 0, err
		}
		rest = rest[n:]
	}
	return len(p), nil
}

// connection is the calling end. Calls take turns.
type connection struct {
	mu   sync.Mutex
	link *link
	name string
	// hangUp is that of the Stream.
	hangUp func() string
	broken error
	// answers go by the name of the Question.
	answers map[string]func([]byte) ([]byte, error)
}

func (c *connection) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.broken == nil {
		c.broken = errors.New("the connection is closed")
		c.hangUp()
	}
}

func (c *connection) call(ctx context.Context, op string, request []byte, in io.Reader, out io.Writer) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.broken != nil {
		return nil, c.broken
	}
	defer context.AfterFunc(ctx, func() { c.hangUp() })()
	last, err := c.exchange(op, request, in, out)
	if err != nil {
		said := c.hangUp()
		c.broken = errs.New("the connection to %s was lost: %w", c.name, errors.Join(ctx.Err(), err))
		if said != "" {
			c.broken = fmt.Errorf("%w (%s)", c.broken, said)
		}
		return nil, c.broken
	}
	if last.Err != nil {
		last.Err.Cause = "on " + c.name + ": " + last.Err.Cause
		return nil, last.Err
	}
	return last.Data, nil
}

func (c *connection) exchange(op string, request []byte, in io.Reader, out io.Writer) (frame, error) {
	if err := failpoint.Do("call:"+op, c.name, func() error { return c.link.send(frame{Op: op, Data: request}) }); err != nil {
		return frame{}, err
	}
	if in != nil {
		if _, err := io.CopyBuffer(c.link, struct{ io.Reader }{in}, make([]byte, chunkSize)); err != nil {
			return frame{}, err
		}
	}
	if err := c.link.send(frame{End: true}); err != nil {
		return frame{}, err
	}
	for {
		f, err := c.link.receive()
		if err != nil {
			return f, err
		}
		if f.End {
			return f, failpoint.Check("answer:"+op, c.name)
		}
		if f.Op != "" {
			err = c.reply(f)
		} else {
			_, err = out.Write(f.Data)
		}
		if err != nil {
			return f, err
		}
	}
}

// frameReader is a call's input stream.
type frameReader struct {
	frames <-chan frame
	rest   []byte
	err    error
}

func (r *frameReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 && r.err == nil {
		switch f, open := <-r.frames; {
		case !open:
			r.err = io.ErrUnexpectedEOF
		case f.End:
			r.err = io.EOF
		default:
			r.rest = f.Data
		}
	}
	if len(r.rest) == 0 {
		return 0, r.err
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// Serve answers calls until the other side hangs up, which also cancels the call under way, or goes silent. The
// process must end when it returns.
func Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	if _, err := fmt.Fprintln(out, greeting(running.identify())); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l, frames, ended := newLink(in, out), make(chan frame, 4), make(chan error, 1)
	silence := time.NewTimer(patience)
	go func() {
		defer cancel()
		defer close(frames)
		for f, err := l.receive(); err == nil; f, err = l.receive() {
			silence.Stop() // the time that a frame waits for the call under way is not the caller's silence
			if !f.Alive {
				frames <- f
			}
			silence.Reset(patience)
		}
		silence.Stop()
	}()
	go func() { ended <- answer(ctx, l, frames) }()
	select {
	case err := <-ended:
		return err
	case <-silence.C:
		// The call under way may be stuck on the dead link. Ending the process under it is a kill, which the journal allows for.
		return errors.New("the other side has gone silent")
	}
}

func answer(ctx context.Context, l *link, frames <-chan frame) error {
	var held holdings
	defer held.close()
	for call := range frames {
		input, buffered := &frameReader{frames: frames}, bufio.NewWriterSize(l, chunkSize)
		reply := frame{End: true}
		err := fmt.Errorf("this copy of etcd-rescue has no operation %q", call.Op)
		if run := registry[call.Op]; run != nil {
			err = memory.Job(context.WithValue(ctx, callerKey{}, &caller{link: l, input: input}), func(ctx context.Context) (err error) {
				reply.Data, err = run(ctx, &Session{input, buffered, &held}, call.Data)
				return err
			})
		}
		if err != nil {
			reply.Err = errs.From(err)
		}
		_, err = io.Copy(io.Discard, input)
		if err := errors.Join(err, buffered.Flush(), l.send(reply)); err != nil {
			return err
		}
	}
	return nil
}
