// Package advice holds the ways out of an incident as values, and spells each out as a sentence and commands.
package advice

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// WayOut is what the operator should do about a problem. Code that needs to know which way it is asks for its type, and
// never reads its words.
type WayOut interface {
	Spell() Steps
}

// Steps is a way out in words. It also serves as the WayOut for advice that only one rule gives.
type Steps struct {
	// Text explains Commands. Either may be empty.
	Text     string
	Commands []shell.Command
}

// Spell returns s, which is in words already.
func (s Steps) Spell() Steps { return s }

// Do is a way out that takes a sentence and any number of commands.
func Do(text string, commands ...shell.Command) Steps { return Steps{text, commands} }

// Run is a way out whose commands need no explanation.
func Run(commands ...shell.Command) Steps { return Steps{Commands: commands} }

// Spell puts a way out into words. Nil, which means that there is nothing to do, gives none.
func Spell(way WayOut) Steps {
	if way == nil {
		return Steps{}
	}
	return way.Spell()
}

// On makes commands run on a source's host.
func On(name string, commands ...shell.Command) []shell.Command {
	a, _ := remote.Parse(name) // a source that was opened has an address that parses
	return a.Commands(commands...)
}

// repeat gives a flag once for each value.
func repeat(flag string, values []string) (args []string) {
	for _, value := range values {
		args = append(args, flag, value)
	}
	return args
}

// Prerequisite is something outside the data that keeps etcd from starting or serving on one member. Its commands are
// whole and harmless, and run before the rest of the cluster's way out. With none, the operator must act first.
type Prerequisite struct{ Steps }
