package remote

import (
	"context"
	"io"
)

// Transport is a way to run a command on another host. All else, from copying the agent there to calling it, is the
// same for every transport.
type Transport interface {
	// Start runs a script with sh on the host of an address. The script is one line, with no single quote or backslash.
	// It goes on running after ctx ends, until Hangup.
	Start(ctx context.Context, a Address, script string) (Stream, error)
}

// Stream is the standard input and output of a script on another host.
type Stream interface {
	io.ReadWriter
	// Hangup closes the script's input, waits a little for it to end, and returns the last of its standard error and the
	// transport's. It can be called again, and from any goroutine, and it ends any Read or Write under way.
	Hangup() (said string)
	// Advice is what the operator can do if the script could not be started and the transport said this, or "".
	Advice(said string) string
}
