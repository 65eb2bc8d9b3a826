package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcd-rescue/internal/base/when"
)

// timeFlag adds a flag that takes a TIME.
func timeFlag(cmd *cobra.Command, value *time.Time, name, usage string) {
	cmd.Flags().Var(&timeValue{cmd: cmd, value: value}, name, usage)
}

type timeValue struct {
	cmd   *cobra.Command
	value *time.Time
	typed string
}

func (v *timeValue) String() string { return v.typed }
func (*timeValue) Type() string     { return "time" }

func (v *timeValue) Set(text string) error {
	m, err := when.Parse(text, time.Now())
	if err != nil {
		return err
	}
	if note := m.Note(); note != "" {
		fmt.Fprintln(v.cmd.ErrOrStderr(), note)
	}
	*v.value, v.typed = m.Time, text
	return nil
}

// withValue gives a flag another value in a copy of a command's arguments, so that "90m ago" does not move on.
func withValue(args []string, flag, value string) []string {
	args = slices.Clone(args)
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		if args[i] == flag && i+1 < len(args) {
			args[i+1] = value
		} else if strings.HasPrefix(args[i], flag+"=") {
			args[i] = flag + "=" + value
		}
	}
	return args
}

// boundFlag adds a flag that takes a revision or a TIME, and sets the one that it is given.
func boundFlag(cmd *cobra.Command, revision *int64, at *time.Time, name, usage string) {
	cmd.Flags().Var(boundValue{&timeValue{cmd: cmd, value: at}, revision}, name, usage)
}

type boundValue struct {
	*timeValue
	revision *int64
}

func (boundValue) Type() string { return "revision|time" }

func (v boundValue) Set(text string) error {
	*v.revision, *v.value = 0, time.Time{}
	n, err := strconv.ParseInt(text, 0, 64)
	switch {
	case err == nil:
		*v.revision = n
		return nil
	case errors.Is(err, strconv.ErrRange):
		return errors.New("that is too large for a revision")
	}
	return v.timeValue.Set(text)
}

// durationValue is a flag that takes a length of time, which unlike Go's may be in days.
type durationValue struct{ value *time.Duration }

func (durationValue) String() string { return "" }
func (durationValue) Type() string   { return "duration" }

func (v durationValue) Set(text string) (err error) {
	*v.value, err = when.ParseDuration(text)
	return err
}
