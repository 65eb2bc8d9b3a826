//go:build !linux

package health

import (
	"context"
	"errors"
	"net"
)

func (network) dial(context.Context, string, string) (net.Conn, error) {
	return nil, errors.ErrUnsupported
}
