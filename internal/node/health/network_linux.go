package health

import (
	"context"
	"fmt"
	"net"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// dial takes an IP address, for which Go makes the socket on the calling thread. A socket stays in the network that it
// was made in.
func (n network) dial(ctx context.Context, protocol, address string) (conn net.Conn, err error) {
	theirs, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", n))
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // a thread that cannot come back ends with this goroutine
		var ours *os.File
		if ours, err = os.Open(ownNetwork); err != nil {
			return
		}
		defer ours.Close()
		if err = unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET); err != nil {
			err = fmt.Errorf("the container's network cannot be entered: %w", err)
			return
		}
		conn, err = new(net.Dialer).DialContext(ctx, protocol, address)
		if unix.Setns(int(ours.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
	}()
	<-done
	return conn, err
}
