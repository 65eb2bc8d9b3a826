package errs_test

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
)

func TestFrom(t *testing.T) {
	refusal := errs.Refusef(errs.InUse, "etcd is running").Because("Stop it.").Try(shell.Run("systemctl", "stop", "etcd"))
	for _, c := range []struct {
		err  error
		want string
	}{
		{errors.New("it broke"), "failed//it broke//[]"},
		{errs.Usagef("no such flag"), "usage//no such flag//[]"},
		{fmt.Errorf("on cp1: %w", refusal), "refused/in-use/on cp1: etcd is running/Stop it./[systemctl stop etcd]"},
		{fs.ErrPermission, "failed//permission denied/Run this as root or as the files' owner, or add --sudo for an ssh:// address./[]"},
		{errs.New("read: %w", fs.ErrPermission).Because("Mount it."), "failed//read: permission denied/Mount it./[]"},
	} {
		e := errs.From(c.err)
		got := fmt.Sprintf("%s/%s/%s/%s/%v", e.Kind, e.Code, e.Cause, strings.Join(e.Details, " "), e.Next)
		if got != c.want || !errors.Is(e, c.err) {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
		if errs.IsRefusal(c.err) != strings.HasPrefix(c.want, "refused") {
			t.Errorf("%v is a refusal: %v", c.err, errs.IsRefusal(c.err))
		}
	}
}
